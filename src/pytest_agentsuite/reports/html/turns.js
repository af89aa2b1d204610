// A conversation, turn by turn. For a case that changed, the baseline's is beside it.

function conversation(rows) {
  const sides = rows.some((row) => row.before);
  const stretches = [];
  for (const row of rows) {
    if (row.folded && stretches.at(-1)?.[0].folded) stretches.at(-1).push(row);
    else stretches.push([row]);
  }
  return el(sides ? "div.talk.sides" : "div.talk",
    sides && el("div.round.heads", el("div.side", "− Before"), el("div.side", "+ After")),
    stretches.map((own) => (own[0].folded && own.length > 1 ? foldedTurns(own) : own.map(round))));
}

function foldedTurns(rows) {
  const unfold = button(".unfold", () => unfold.replaceWith(...rows.map(round)),
    `Show ${figure(rows.length)} more turns`);
  return unfold;
}

function round(row) {
  if (typeof row === "string") return el("p.turn", `${row}; see results.jsonl`);
  const { title, before, now, fork } = row;
  const sameInput = before?.[0]?.text === now[0]?.text;
  const side = (name, events, others) => el(`ol.transcript.${name}`,
    { "data-side": name === "earlier" ? "− Before" : "+ After" },
    events.map((event) => spoken(event, others, sameInput)));
  return el(fork ? "div.round.fork" : "div.round",
    el("p.turn", title, fork && el("b", "They part here")),
    before && side("earlier", before, now), side("later", now, before));
}

/** An answer is marked where it differs from that among the other side's events. */
function spoken(event, others, sameInput) {
  const { kind, note: remark, text } = event;
  if (kind === "end") return el("li.ending", el("p", remark));
  if (kind === "check") return el("li.missed-check", el("p", el("span.who", el("span.state", remark)), el("span.words", text)));
  if (kind !== "user" && kind !== "agent") {
    const line = eventLine(event);
    if (event.alone) line.className = "differs";
    return line;
  }
  const twin = others?.find((other) => other.kind === kind);
  // Where the user said something else, marking the answers' words would only be noise.
  const comparable = kind === "agent" && twin && sameInput;
  return el(`li.${kind}`, el("p", el("span.who", kind),
    el("span.words", remark && el("span.faint", `[${remark}] `), comparable ? marked(text, twin.text) : text)));
}
