// One case in full: why it passed or failed, what the agent answered and did, and its history.

const OUTCOMES = { p: "passed", f: "failed", e: "error", s: "skipped", "-": "absent" };
const ELSEWHERE = "left out to keep the page small; results.jsonl holds";

const part = (title, ...children) => el("section", el("h4", title), children);
const note = (text) => el("p.faint", text);
const code = (text) => text && el("pre", { tabindex: 0 }, text);

/** Show each item. A list that was cut short ends with the number of items left out. */
const some = (items, show) =>
  items.map((item, index) =>
    typeof item === "number" ? el("li.faint", `and ${figure(item)} more`) : show(item, index));

function describeCase(item, evidence, index) {
  const facts = [`agent ${item.agent}`, `area ${item.area}`, ...item.facts];
  const head = el("header",
    el("h3", el("a", { href: item.link, title: "Link to this case" }, item.id)),
    item.kinds.map((kind) => el("span.badge", sign(kind), index.kinds[kind].label)),
    el("p.about", facts.map((fact) => el("span", fact))));
  const { now, before, checks = [], turns, attempts, detail, input, thinking } = evidence ?? {};
  const explained = checks.some(({ name, message }) => item.reason === `${name}: ${message}`);
  return [
    head,
    item.reason && !explained && el("p.reason", item.reason),
    evidence?.leftOut && note(`The answer was ${ELSEWHERE} it.`),
    input && part(item.inputHidden ? "Bug report, which the agent did not see" : "Input", code(input)),
    checks.length > 0 && part("Checks", checkList(checks)),
    now && answers(item, evidence),
    thinking && part("Thinking, which is not graded", code(thinking)),
    (now?.findings?.length > 0 || before?.findings?.length > 0) &&
      part("Findings", compared(before && listed(before.findings), listed(now.findings))),
    turns && part("Turns", el("ol.turns", some(turns, ([asked, said]) =>
      el("li", asked && el("p", asked), code(said) || note("No text."))))),
    evidence?.transcript && part("Transcript", transcript(evidence.transcript)),
    now && toolCalls(before, now),
    detail && part("Standard error or traceback", code(detail)),
    attempts && part("Attempts", el("ol.checks", some(attempts, ([outcome, seed, reason], at) =>
      el("li", el("p", sign(outcome, outcome), el("b", `${at + 1}, ${seed}`), reason))))),
    pastRuns(item, index.runs),
  ];
}

const listed = (findings) => (findings?.length ? findings : "");

function checkList(checks) {
  const passed = checks.filter((check) => check.outcome === "passed");
  const rows = some(checks.filter((check) => !passed.includes(check)), (check) => {
    const { name, outcome, message, expected, actual, detail } = check;
    const values = expected && actual
      ? diff("Expected", expected, "Actual", actual)
      : [expected && [note("Expected"), code(expected)], actual && [note("Actual"), code(actual)]];
    const line = [sign(outcome, outcome), el("b", name), message];
    return el("li", expected || actual || detail
      ? el("details", el("summary", line), values, code(detail))
      : el("p", line));
  });
  const names = passed.map((check) => check.name).join(", ");
  return el("ul.checks", rows, names && el("li", el("p", sign("passed", "passed"), names)));
}

function compared(old, now) {
  if (typeof old === "string" && old !== now) return diff("Before", old, "After", now);
  return code(now) || note("Empty.");
}

function answers(item, { now, before, beforeLeftOut }) {
  const old = before?.answered ? before.answer ?? "" : undefined, answer = now.answer ?? "";
  const compare = item.was && item.was !== "skipped";
  if (!now.answered) {
    return part("Answer", note("The agent gave none."), old && [note("Before:"), code(old)]);
  }
  if (!answer && !old && now.findings !== undefined) return null;
  let remark = old === answer && "No difference from the baseline's run.";
  if (beforeLeftOut) remark = `The earlier answer was ${ELSEWHERE} it in the baseline's run.`;
  else if (compare && !before && item.was !== item.now) {
    remark = "There is no earlier answer to compare, because the run that saved the baseline was not found. Keep that run's folder in results/.";
  }
  return part("Answer", compared(old, answer), remark && note(remark));
}

function transcript(events) {
  return el("ol.transcript", events.map((event) => {
    if (typeof event === "number") return el("li.faint", `${figure(event)} more`);
    const { kind, note: remark, text, call } = event;
    if (kind === "turn") return el("li.turn", `Turn ${remark}`);
    const line = call
      ? [`${remark}. `, called(call), call.result && ` → ${call.result}`]
      : [kind === "error" && el("span.state", "error"), remark && el("span.faint", `[${remark}] `), text];
    const head = [el("span.who", kind === "error" ? "model" : kind), el("span.called", line)];
    return el("li", call || text
      ? el("details", el("summary", head), call ? callDetails(call) : code(text))
      : el("p", head));
  }));
}

const called = (call) => [
  call.state && el("span.state", call.state),
  call.pinned && el("span.state.pinned", "pinned"),
  el("b", call.tool), `(${call.args ?? ""})`];

const callDetails = (call) => [
  call.args && [note("Arguments"), code(call.args)],
  note(call.failed ? "Error" : "Result"), code(call.result) || note("None.")];

function toolCalls(before, now) {
  if (!now.calls) return null;
  if (!now.calls.length && !before?.calls?.length) return part("Tool calls", note("None."));
  const end = (call) => (call.start ?? 0) + (call.seconds ?? 0);
  const spanOf = (attempt) => Math.max(attempt.seconds, ...attempt.calls.map(end));
  const names = (attempt) => attempt.calls.map((call) => `${call.tool}(${call.args})`);
  const runs = before?.calls ? align(names(before), names(now)) : [];
  if (runs.every((run) => run.same)) return part("Tool calls", timeline("", now, spanOf(now), []));
  const span = Math.max(spanOf(before), spanOf(now));
  const marks = (key, mark) => runs.flatMap((run) => run[key].map(() => (run.same ? "" : mark)));
  return part("Tool calls", el("div.pair",
    timeline("− Before", before, span, marks("old", "gone")),
    timeline("+ After", now, span, marks("now", "added"))));
}

function timeline(title, attempt, span, marks) {
  const rows = attempt.calls.map((call, index) => {
    const bar = el("i");
    bar.style.left = `min(${(100 * call.start) / span}%, 100% - 3px)`;
    bar.style.width = `${(100 * (call.seconds ?? 0)) / span}%`;
    const timed = call.start !== undefined && span > 0;
    const row = el("details",
      el("summary",
        el("span.step", { gone: "−", added: "+" }[marks[index]] ?? String(index + 1)),
        el("span.called", called(call)),
        timed && el("span.track", { title: `began at ${duration(call.start)}` }, bar),
        timed && el("span.took", duration(call.seconds ?? 0))),
      callDetails(call));
    return el(marks[index] ? `li.${marks[index]}` : "li", row);
  });
  return el("div.timeline",
    title && el("div.side", title, el("span", duration(attempt.seconds))),
    el("ol", rows,
      !rows.length && el("li.faint", "None."),
      attempt.moreCalls && el("li.faint", `and ${figure(attempt.moreCalls)} more`)));
}

function pastRuns(item, runs) {
  if (!runs.length) return null;
  const outcomes = [...[...item.history].map((letter) => OUTCOMES[letter]), item.now ?? "absent"];
  const ran = outcomes.filter((outcome) => outcome !== "absent" && outcome !== "skipped");
  const passed = ran.filter((outcome) => outcome === "passed").length;
  return part("History", el("p.history",
    outcomes.map((outcome, index) =>
      sign(outcome, `${runs[index] ?? "This run"}: ${outcome === "absent" ? "not run" : outcome}`)),
    el("span.faint", `Passed ${passed} of ${ran.length}. The oldest run is first, and this one last.`)));
}
