// An attempt's transcript, and its tool calls beside those of the baseline.

function transcript(events) {
  return el("ol.transcript", events.map(eventLine));
}

function eventLine(event) {
  if (typeof event === "number") return el("li.faint", `${figure(event)} more`);
  const { kind, note: remark, text, call } = event;
  if (kind === "turn") return el("li.turn", `Turn ${remark}`);
  const line = call
    ? el("span.called", `${remark}. `, called(call, call.args, call.result))
    : el("span.said", kind === "error" && el("span.state", "error"),
        remark && el("span.faint", `[${remark}] `), text);
  const head = [el("span.who", kind === "error" ? "model" : kind), line];
  return el("li", call || text
    ? el("details", el("summary", head), call ? callDetails(call) : code(text))
    : el("p", head));
}

const called = (call, args, result) => [
  call.state && el("span.state", call.state),
  call.pinned && el("span.state.pinned", "pinned"),
  el("b", call.tool), "(", args, ")", result?.length > 0 && [" → ", result]];

const callDetails = (call) => [
  call.args && [note("Arguments"), code(call.allArgs ?? call.args)],
  note(call.failed ? "Error" : "Result"), code(call.allResult ?? call.result) || note("None.")];

function toolCalls(before, now) {
  if (!now.calls) return null;
  if (!now.calls.length && !before?.calls?.length) return part("Tool calls", note("None."));
  const end = (call) => (call.start ?? 0) + (call.seconds ?? 0);
  const spanOf = (attempt) => Math.max(attempt.seconds ?? 0, ...attempt.calls.map(end));
  const deeds = (attempt) => attempt.calls.map((call) => call.does);
  const runs = before?.calls ? align(deeds(before), deeds(now)) : [];
  if (runs.every((run) => run.same)) return part("Tool calls", timeline("", now, spanOf(now), []));
  const span = Math.max(spanOf(before), spanOf(now));
  const [gone, added] = changedCalls(runs, before.calls, now.calls);
  return part("Tool calls", el("div.pair",
    timeline("− Before", before, span, gone), timeline("+ After", now, span, added)));
}

/** For each call of each side: nothing if both made it, or how to show what is different. */
function changedCalls(runs, before, now) {
  const gone = [], added = [];
  for (const run of runs) {
    const old = before.slice(gone.length, gone.length + run.old.length);
    const fresh = now.slice(added.length, added.length + run.now.length);
    const show = (calls, others, mark) => calls.map((call, at) => {
      if (run.same) return null;
      const twins = [others[at], ...others];
      const twin = twins.find((other) => other?.asks === call.asks);
      if (twin) return { mark, args: call.args, result: marked(call.result, twin.result) };
      return { mark, args: marked(call.args, twins.find((other) => other?.tool === call.tool)?.args) };
    });
    gone.push(...show(old, fresh, "gone"));
    added.push(...show(fresh, old, "added"));
  }
  return [gone, added];
}

function timeline(title, attempt, span, changes) {
  const { calls, earlierCalls = 0, moreCalls, seconds } = attempt;
  const rows = calls.map((call, index) => {
    const { mark, args = call.args, result } = changes[index] ?? {};
    const bar = el("i");
    bar.style.left = `min(${(100 * call.start) / span}%, 100% - 3px)`;
    bar.style.width = `${(100 * (call.seconds ?? 0)) / span}%`;
    // A baseline's transcript has no times.
    const timed = call.start !== undefined && seconds > 0;
    const row = el("details",
      el("summary",
        el("span.step", { gone: "−", added: "+" }[mark] ?? String(earlierCalls + index + 1)),
        el("span.called", called(call, args, result)),
        timed && el("span.track", { title: `began at ${duration(call.start)}` }, bar),
        timed && el("span.took", duration(call.seconds ?? 0))),
      callDetails(call));
    return el(mark ? `li.${mark}` : "li", row);
  });
  return el("div.timeline",
    title && el("div.side", title, seconds && el("span", duration(seconds))),
    el("ol",
      earlierCalls && el("li.faint", `after ${figure(earlierCalls)} calls that did not change`),
      rows,
      !rows.length && el("li.faint", "None."),
      moreCalls && el("li.faint", `and ${figure(moreCalls)} more`)));
}
