// Two texts side by side, with the lines and words that differ marked.

const MOST_COMPARISONS = 4e6;
const CONTEXT_LINES = 3;

/** Runs of {same, old, now} that turn one list into the other, by a longest common subsequence. */
function align(old, now) {
  const runs = [];
  const add = (same, before, after) => {
    if (!before.length && !after.length) return;
    if (runs.at(-1)?.same !== same) runs.push({ same, old: [], now: [] });
    runs.at(-1).old.push(...before);
    runs.at(-1).now.push(...after);
  };
  const shorter = Math.min(old.length, now.length);
  let head = 0, tail = 0;
  while (head < shorter && old[head] === now[head]) head++;
  while (head + tail < shorter && old.at(-1 - tail) === now.at(-1 - tail)) tail++;
  const a = old.slice(head, old.length - tail), b = now.slice(head, now.length - tail);
  add(true, old.slice(0, head), now.slice(0, head));
  let i = 0, j = 0;
  if (a.length * b.length <= MOST_COMPARISONS) {
    const common = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
    for (let x = a.length - 1; x >= 0; x--) {
      for (let y = b.length - 1; y >= 0; y--) {
        common[x][y] =
          a[x] === b[y] ? common[x + 1][y + 1] + 1 : Math.max(common[x + 1][y], common[x][y + 1]);
      }
    }
    while (i < a.length && j < b.length) {
      if (a[i] === b[j]) add(true, [a[i++]], [b[j++]]);
      else if (common[i + 1][j] >= common[i][j + 1]) add(false, [a[i++]], []);
      else add(false, [], [b[j++]]);
    }
  }
  add(false, a.slice(i), b.slice(j));
  add(true, old.slice(old.length - tail), now.slice(now.length - tail));
  return runs;
}

/** The text, with a mark on the words that the other text does not have there. */
function marked(text = "", other = "") {
  const words = (line) => line.match(/[\p{L}\p{N}_]+|\s+|./gsu) ?? [];
  const runs = align(words(text), words(other));
  // Where the texts share nothing but spaces, marking words would only be noise.
  const related = runs.some((run) => run.same && run.old.join("").trim());
  return runs.filter((run) => run.old.length).map(({ same, old }) =>
    same || !related ? old.join("") : el("mark", old.join("")));
}

function changedLines(old, now) {
  const side = (tag, line, other) =>
    line === undefined ? el("div.line.blank") : el(`${tag}.line`, marked(line, other));
  return [side("del", old, now), side("ins", now, old)];
}

function sameLines(lines, first, last) {
  const pair = (line) => [el("div.line.twin", line), el("div.line", line)];
  const from = first ? 0 : CONTEXT_LINES, to = lines.length - (last ? 0 : CONTEXT_LINES);
  if (to - from < 8) return lines.flatMap(pair);
  const unfold = button(".unfold", () => unfold.replaceWith(...lines.slice(from, to).flatMap(pair)),
    `Show ${figure(to - from)} unchanged lines`);
  return [...lines.slice(0, from).flatMap(pair), unfold, ...lines.slice(to).flatMap(pair)];
}

/** A diff that was made with the page: each line is its mark, then its same and changed parts. */
function hunk(lines) {
  const kinds = { " ": "same", "-": "old", "+": "new", "@": "place" };
  return lines.length > 0 && el("pre.hunk", { tabindex: 0 }, lines.map(([mark, ...parts]) =>
    el(`span.${kinds[mark]}`, mark === "@" ? "@@ " : `${mark} `,
      parts.map((text, at) => (at % 2 && text ? el("mark", text) : text)), "\n")));
}

function diff(oldName, old, nowName, now) {
  const lines = (text) => (text ? text.split("\n") : []);
  const rows = align(lines(old), lines(now)).map((run, number, runs) =>
    run.same
      ? sameLines(run.old, number === 0, number === runs.length - 1)
      : Array.from({ length: Math.max(run.old.length, run.now.length) }, (_, line) =>
          changedLines(run.old[line], run.now[line])));
  return el("div.diff", { tabindex: 0 },
    el("div.side", `− ${oldName}`), el("div.side", `+ ${nowName}`), rows);
}
