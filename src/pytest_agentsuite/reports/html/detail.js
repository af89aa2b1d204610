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
    copyLink(item),
    el("p.about", facts.map((fact) => el("span", fact))));
  const { now, before, checks = [], turns, attempts, detail, input, thinking, miss } = evidence;
  const { steps = [], remark, edits = [], explained, isGoal, repairs, isLog } = evidence;
  const inputTitle = isGoal ? "The user's goal, which the agent did not see"
    : item.inputHidden ? "Bug report, which the agent did not see" : "Input";
  const texts = edits.map((number) => copyOf(`edit-${number}`)).filter(Boolean);
  for (const card of texts) card.open = false;
  return [
    head,
    item.reason && !explained && el("p.reason", item.reason),
    item.blame && cause(item.blame),
    miss && part("Why it was not replayed", code(miss)),
    evidence.leftOut && note(`The answer was ${ELSEWHERE} it.`),
    input && (isGoal || !turns) && part(inputTitle, code(input)),
    checks.length > 0 && part("Checks", checkList(checks)),
    repairs && part("What the agent changed", repairs.map(repair)),
    (steps.length > 0 || remark) && part(before ? "Where the runs part" : "Before",
      steps.map(([words, lines]) => el("div.parting", el("p", words), hunk(lines))),
      remark && el("p.remark", remark)),
    turns && part("Conversation", conversation(turns)),
    now?.state && part("Changes of state", before?.state && before.state !== now.state
      ? diff("Before", before.state, "After", now.state) : code(now.state)),
    now && !turns && !isLog && !(repairs && !now.answer && !before?.answer) && answers(evidence),
    thinking && part("Thinking, which is not graded", code(thinking)),
    (now?.findings?.length > 0 || before?.findings?.length > 0) &&
      part("Findings", compared(before && listed(before.findings), listed(now.findings))),
    evidence.transcript && part("Transcript", transcript(evidence.transcript)),
    now && (!(turns || repairs || isLog) || now.calls?.length > 0 || (repairs && before?.calls?.length > 0)) &&
      toolCalls(before, now),
    detail && part(isLog ? "Log" : "Standard error or traceback", code(detail)),
    evidence.kept && part("Kept workspaces", code(evidence.kept)),
    texts.length > 0 && part("What changed for this case", texts),
    attempts && part("Attempts", el("ol.checks", some(attempts, ([outcome, seed, reason], at) =>
      el("li", el("p", sign(outcome, outcome), el("b", `${at + 1}, ${seed}`), reason))))),
    pastRuns(item, index.runs),
  ];
}

/** A diff is in the page once, above the cases. Very many are cut short, so it may be absent. */
function copyOf(id) {
  const copy = byId(id)?.cloneNode(true);
  copy?.removeAttribute("id");
  return copy;
}

function cause({ cause: number, part: place, evidence }) {
  const lines = copyOf(`cause-${number}`)?.querySelector(".hunk");
  return el(lines ? "section.cause" : "section",
    el("h4", lines ? `Cause: ${place}` : `Blame: ${place}`), lines, el("p.remark", evidence));
}

function repair({ title, words, notes = [], lines, log, open }) {
  return el("details.card.repair", open ? { open: "" } : {},
    el("summary", el("b", title), " ", el("span.faint", words)),
    notes.map((text) => el("p", text)),
    hunk(lines),
    log && [note("The log of verify"), el("pre.log", { tabindex: 0 }, log)]);
}

const listed = (findings) => (findings?.length ? findings : "");

const scored = ({ name, score }) => (score ? `${name} (score ${score})` : name);

// A long conversation may pass the same check in every turn.
const MOST_NAMED = 12;
const bare = ({ name, kind }) => kind ?? name;
const times = ([name, own]) => (own.length > 1 ? `${name} (${figure(own.length)} times)` : scored(own[0]));

function checkList(checks) {
  const passed = checks.filter((check) => check.outcome === "passed");
  const rows = some(checks.filter((check) => !passed.includes(check)), (check) => {
    const { outcome, message, expected, actual, comparable, detail } = check;
    const short = [expected, actual].every((text = "") => text.length < 200 && !text.includes("\n"));
    const value = (title, text) => text && [el("dt", title), el("dd", short ? el("code", text) : code(text))];
    const values = comparable && expected && actual && !short
      ? diff("Expected", expected, "Actual", actual)
      : (expected || actual) && el("dl.values", value("Expected", expected), value("Actual", actual));
    const line = [sign(outcome, outcome), el("b", scored(check)), message];
    return el("li", detail ? el("details", el("summary", line), code(detail)) : el("p", line), values);
  });
  const names = (passed.length > MOST_NAMED ? groups(passed, bare).map(times) : passed.map(scored)).join(", ");
  return el("ul.checks", rows, names && el("li", el("p", sign("passed", "passed"), names)));
}

function compared(old, now) {
  if (typeof old === "string" && old !== now) return diff("Before", old, "After", now);
  return code(now) || note("Empty.");
}

function answers({ now, before, beforeLeftOut }) {
  const old = before?.answered ? before.answer ?? "" : undefined, answer = now.answer ?? "";
  if (!now.answered) {
    return part("Answer", note("The agent gave none."), old && [note("Before:"), code(old)]);
  }
  if (!answer && !old && now.findings !== undefined) return null;
  const remark = beforeLeftOut
    ? "The earlier answer was left out to keep the page small."
    : old === answer && "The same as in the baseline.";
  return part("Answer", compared(old, answer), remark && note(remark));
}

/** A row for each day. A touch screen has no hover, so each run's time is written out. */
function pastRuns(item, runs) {
  if (runs.length < 2) return null;
  const outcomes = [...[...item.history].map((letter) => OUTCOMES[letter]), item.now ?? "absent"];
  const ran = outcomes.filter((outcome) => outcome !== "absent" && outcome !== "skipped");
  const passed = ran.filter((outcome) => outcome === "passed").length;
  const days = groups(runs.map((run, at) => ({ ...run, outcome: outcomes[at] })), (run) => run.day);
  const cell = ({ outcome, time, role }) => el("span.run",
    sign(outcome, outcome === "absent" ? "not run" : outcome), time, role && el("b", role));
  return part(`History: passed ${passed} of ${ran.length} (times in UTC)`, el("dl.history", days.map(([day, own]) =>
    [el("dt", day), el("dd", own.map(cell))])));
}

/** Browsers refuse the clipboard on plain HTTP and in frames. Then the link is shown, selected. */
function copyLink(item) {
  const link = new URL(item.link, location.href).href;
  const status = el("span", { "aria-live": "polite" });
  const copy = button(".more", async () => {
    let copied = await navigator.clipboard?.writeText(link).then(() => true, () => false);
    if (!copied) {
      const field = el("input", { readonly: "", value: link, "aria-label": "Link to this case" });
      fill(status, [field]);
      field.focus();
      field.select();
      copied = document.execCommand("copy");
    }
    if (copied) {
      fill(status, ["Copied"]);
      copy.focus();
    }
  }, "Copy link");
  return el("span.copy", status, copy);
}
