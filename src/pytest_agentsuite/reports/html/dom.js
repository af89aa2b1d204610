// Elements are made only here, and strings become text nodes: nothing is ever parsed as HTML.

const byId = (id) => document.getElementById(id);

/** el("p.note", {title: "…"}, child, …). Attributes are optional, and empty children are dropped. */
function el(selector, ...children) {
  const [name, ...classes] = selector.split(".");
  const node = document.createElement(name);
  if (classes.length) node.className = classes.join(" ");
  if (children[0]?.constructor === Object) {
    for (const [key, value] of Object.entries(children.shift())) node.setAttribute(key, value);
  }
  return fill(node, children);
}

function fill(node, children) {
  node.replaceChildren();
  for (const child of children.flat(Infinity)) if (child) node.append(child);
  return node;
}

function button(selector, action, ...children) {
  const node = el(`button${selector}`, ...children);
  node.addEventListener("click", action);
  return node;
}

/** [key, items] for each key, in the order of first use. */
function groups(items, keyOf) {
  const found = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(item);
  }
  return [...found];
}

const figure = (number) => number.toLocaleString("en-US");

function duration(seconds) {
  if (seconds < 0.001) return "<1 ms";
  return seconds < 0.9995 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`;
}

// Each state has a sign of its own, so that colour never carries a meaning alone.
const SIGNS = {
  regressed: "↓", failed: "✕", unverified: "?", error: "?", missing: "∅", "new-failing": "!",
  quarantined: "Q", unstable: "~", fixed: "↑", "new-passing": "+", edited: "≠", failing: "×",
  passing: "✓", passed: "✓", skipped: "–", absent: "·", replayed: "↻", missed: "»",
};

/** The sign of a state. Pass a label if no word beside the sign names the state. */
function sign(state, label) {
  const named = label ? { role: "img", "aria-label": label, title: label } : { "aria-hidden": true };
  return el(`span.sign.${state}`, named, SIGNS[state]);
}
