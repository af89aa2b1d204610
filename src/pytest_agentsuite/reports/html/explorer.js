// The grid, the list and their filters. Only a part of a large run is ever drawn.

const LIST_STEP = 100;
const AREA_STEP = 12;
const MOST_CELLS = 100;

const index = JSON.parse(byId("index").textContent);
const { cases } = index;
const distinct = (values) => [...new Set(values)];
const agents = distinct(cases.map((item) => item.agent)).sort();
const areas = distinct(cases.map((item) => item.area)).sort();
const rowKey = (area, agent) => JSON.stringify([area, agent]);
const scores = new Map(index.scores.map(([area, agent, score]) => [rowKey(area, agent), score]));
const linkTo = (id, agent) => `#${new URLSearchParams({ case: id, agent })}`;
cases.forEach((item, number) => Object.assign(item, { number, link: linkTo(item.id, item.agent) }));

const view = { kind: "", shown: cases, open: null, first: 0, last: LIST_STEP, areas: AREA_STEP };
let evidence;
const evidenceOf = (item) => (evidence ??= JSON.parse(byId("evidence").textContent))[item.number];

function searchable(item) {
  const { input, now } = evidenceOf(item);
  const tools = now?.calls?.map((call) => call.tool) ?? [];
  const texts = [`${item.id}[${item.agent}]`, item.area, item.reason, item.facts[0], input, now?.answer];
  return (item.text ??= [...texts, now?.findings, ...tools].join("\n").toLowerCase());
}

/** 0 for the case's exact id, and more the less its id has to do with what was typed. */
function distanceFrom(typed, item) {
  const id = item.id.toLowerCase(), text = typed.toLowerCase();
  const whole = `${id}[${item.agent.toLowerCase()}]`;
  const tests = [item.id === typed, id === text || whole === text, id.startsWith(text), id.includes(text)];
  return [...tests, true].indexOf(true);
}

function applyFilters() {
  const typed = byId("search").value.trim(), words = typed.toLowerCase().split(/\s+/);
  const agent = agents[byId("agent").selectedIndex - 1];
  const area = areas[byId("area").selectedIndex - 1];
  const found = cases.filter((item) =>
    (agent ?? item.agent) === item.agent &&
    (area ?? item.area) === item.area &&
    (!typed || words.every((word) => searchable(item).includes(word))));
  view.shown = found.filter((item) => !view.kind || item.kinds.includes(view.kind));
  if (typed) {
    const ranks = groups(view.shown, (item) => distanceFrom(typed, item));
    view.shown = ranks.sort(([a], [b]) => a - b).flatMap(([, alike]) => alike);
  }
  Object.assign(view, { first: 0, last: LIST_STEP, areas: AREA_STEP });
  for (const chip of byId("kinds").children) {
    const { kind } = chip.dataset, count = found.filter((item) => item.kinds.includes(kind)).length;
    chip.setAttribute("aria-pressed", kind === view.kind);
    chip.classList.toggle("none", !count);
    chip.lastChild.textContent = figure(count);
  }
  const all = `${figure(cases.length)} ${cases.length === 1 ? "result" : "results"}`;
  byId("found").textContent =
    view.shown.length === cases.length ? all : `${figure(view.shown.length)} of ${all}`;
  drawGrid();
  drawList();
}

/** The open case stays open if it still matches, but a search opens its best match. */
function filter(event) {
  applyFilters();
  const searched = event?.target === byId("search") && byId("search").value.trim();
  choose(!searched && view.shown.includes(view.open) ? view.open : view.shown[0]);
}

function clearFilters() {
  view.kind = byId("search").value = "";
  byId("agent").selectedIndex = byId("area").selectedIndex = 0;
}

function showAll() {
  clearFilters();
  filter();
}

const label = (item) => {
  const kinds = item.kinds.map((kind) => index.kinds[kind].label.toLowerCase()).join(", ");
  return `${item.id}${agents.length > 1 ? ` [${item.agent}]` : ""}: ${kinds}`;
};
const stateOf = (item) => (item.kinds[0] === "passing" || item.kinds[0] === "passed") &&
  item.kinds.includes("unstable") ? "unstable" : item.kinds[0];

function anchor(selector, item, attributes, ...children) {
  const link = { href: item.link, "data-number": item.number, tabindex: -1 };
  return el(`a.${selector}`, { ...link, ...attributes }, children);
}

function drawGrid() {
  const isBad = ([, [worst]]) => index.kinds[worst.kinds[0]].tone === "bad";
  const byArea = groups(view.shown.toSorted((a, b) => a.number - b.number), (item) => item.area).sort((a, b) =>
    isBad(b) - isBad(a) || b[1].length - a[1].length || (a[0] < b[0] ? -1 : 1));
  const more = byArea.length - view.areas;
  byId("grid").hidden = !byArea.length;
  fill(byId("grid"), [
    byArea.slice(0, view.areas).map(([area, items]) =>
      el("div.area", el("b", area), groups(items, (item) => item.agent)
        .sort(([a], [b]) => (a < b ? -1 : 1))
        .map(([agent, own]) => gridRow(area, agent, own)))),
    more > 0 && button(".more", () => {
      view.areas += 4 * AREA_STEP;
      drawGrid();
      mark();
    }, `${figure(more)} more areas`),
  ]);
}

function cells(items, most) {
  const shown = items.slice(0, most).map((item) => {
    const named = { title: label(item), "aria-label": label(item) };
    return anchor(`sign.${stateOf(item)}`, item, named, SIGNS[stateOf(item)]);
  });
  if (items.length <= most) return shown;
  const more = button(".more", () => {
    const next = cells(items.slice(most), 5 * MOST_CELLS);
    more.replaceWith(...next);
    next[0].focus();
  }, `${figure(items.length - most)} more`);
  return [...shown, more];
}

function gridRow(area, agent, items) {
  // Sorted by id, so that all agents' results for one case are in the same column.
  if (agents.length > 1) items.sort((a, b) => (a.id < b.id ? -1 : 1));
  // A long row shows a few of each kind: its first hundred alone would look all bad.
  const drawn = items.length <= MOST_CELLS
    ? cells(items, MOST_CELLS)
    : groups(items.sort((a, b) => a.number - b.number), stateOf)
        .map(([, alike]) => el("div.cells", cells(alike, 3)));
  const [before, now] = scores.get(rowKey(area, agent)) ?? [];
  return el("div.row",
    el("span.faint", agents.length > 1 && agent), el("div.cells", drawn),
    el("span.score", before && el("span.was", `${before} → `), now));
}

function drawList() {
  const { shown, first, last } = view;
  const more = (count, change) => count > 0 && button(".more", () => {
    Object.assign(view, change);
    drawList();
    mark();
    byId("list").querySelector(`[data-number="${shown[change.last ? last : first - 1].number}"]`).focus();
  }, `${figure(count)} more`);
  fill(byId("list"), [
    more(first, { first: Math.max(0, first - LIST_STEP) }),
    shown.slice(first, last).map((item) =>
      anchor("entry", item, { "aria-label": label(item) },
        sign(stateOf(item)),
        el("b", item.id),
        el("small", [agents.length > 1 && item.agent, item.reason].filter(Boolean).join(" · ")))),
    more(shown.length - last, { last: last + LIST_STEP }),
  ]);
}

/** Mark the open case. The grid and the list are one stop each for the Tab key. */
function mark() {
  for (const holder of [byId("grid"), byId("list")]) {
    for (const node of holder.querySelectorAll("a[tabindex='0']")) {
      node.removeAttribute("aria-current");
      node.tabIndex = -1;
    }
    const current = holder.querySelector(`[data-number="${view.open?.number}"]`);
    current?.setAttribute("aria-current", true);
    (current ?? holder.querySelector("a"))?.setAttribute("tabindex", 0);
  }
}

function openCase(item, problem) {
  view.open = item;
  const at = view.shown.indexOf(item), list = byId("list");
  if (item && (at < view.first || at >= view.last)) {
    view.first = Math.max(0, at - LIST_STEP / 2);
    view.last = view.first + LIST_STEP;
    drawList();
  }
  mark();
  const entry = list.querySelector("[aria-current]");
  if (entry) {
    const lowest = entry.offsetTop + entry.offsetHeight - list.clientHeight;
    list.scrollTop = Math.min(Math.max(list.scrollTop, lowest), entry.offsetTop);
  }
  fill(byId("detail"), item
    ? describeCase(item, evidenceOf(item), index)
    : [note(problem ?? (cases.length ? "No case matches." : "This run holds no results.")),
       cases.length > 0 && button(".more", showAll, "Show all")]);
}

function reveal() {
  const { top } = byId("detail").getBoundingClientRect();
  if (top < 0 || top > innerHeight - 200) byId("detail").scrollIntoView();
}

function follow() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const id = wanted.get("case"), agent = wanted.get("agent");
  if (id === null) return openCase(view.shown[0]);
  const item = cases.find((one) => one.id === id && (agent ?? one.agent) === one.agent);
  if (item && !view.shown.includes(item)) {
    clearFilters();
    applyFilters();
  }
  openCase(item, `This run has no case "${id}"${agent ? ` for the agent "${agent}"` : ""}.`);
  reveal();
}

/** Open the case and name it in the address, but add nothing to the browser's history. */
function choose(item) {
  openCase(item);
  const address = location.href.split("#")[0] + (item?.link ?? "");
  if (address !== location.href) history.replaceState(null, "", address);
}

function step(item, holder) {
  if (!item) return;
  choose(item);
  holder.querySelector("[aria-current]")?.focus({ preventScroll: holder === byId("list") });
}

function neighbour(cell, key) {
  const all = [...byId("grid").querySelectorAll("a")];
  const sideways = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (sideways) return all[all.indexOf(cell) + sideways];
  const from = cell.getBoundingClientRect(), way = key === "ArrowDown" ? 1 : -1;
  const distance = (other) => {
    const to = other.getBoundingClientRect(), ahead = way * (to.top - from.top);
    return ahead > 1 ? ahead + 4 * Math.abs(to.left - from.left) : Infinity;
  };
  return all.reduce((best, other) => (distance(other) < distance(best) ? other : best), cell);
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const inList = target.matches("#list a");
  const onward = { j: 1, k: -1, ArrowDown: inList && 1, ArrowUp: inList && -1 }[key];
  if (key === "Escape") {
    showAll();
    if (target === byId("search")) target.blur();
  } else if (target === byId("search") && key === "Enter") {
    step(view.open, byId("list"));
  } else if (target.matches("input, select")) {
    return;
  } else if (key === "/") {
    byId("search").focus();
  } else if (onward) {
    step(view.shown[view.shown.indexOf(view.open) + onward], byId("list"));
    if (!inList) reveal();
  } else if (target.matches("#grid a") && key.startsWith("Arrow")) {
    step(cases[neighbour(target, key)?.dataset.number], byId("grid"));
  } else {
    return;
  }
  event.preventDefault();
}

function drawFilters() {
  const used = new Set(cases.flatMap((item) => item.kinds));
  fill(byId("kinds"), Object.keys(index.kinds).filter((kind) => used.has(kind)).map((kind) =>
    button(".badge", () => {
      view.kind = view.kind === kind ? "" : kind;
      filter();
    }, { "data-kind": kind }, sign(kind), index.kinds[kind].label, el("span.faint"))));
  for (const [name, values] of [["agent", agents], ["area", areas]]) {
    fill(byId(name), [`All ${name}s`, ...values].map((value) => el("option", value)));
    byId(name).hidden = values.length < 2;
    byId(name).addEventListener("change", filter);
  }
  byId("search").addEventListener("input", filter);
}

function drawTheme(dark) {
  byId("theme").textContent = dark ? "Light theme" : "Dark theme";
  byId("theme").onclick = () => {
    document.documentElement.dataset.theme = dark ? "light" : "dark";
    drawTheme(!dark);
  };
}

byId("plain").remove();
byId("explorer").hidden = byId("theme").hidden = false;
drawTheme(matchMedia("(prefers-color-scheme: dark)").matches);
const shortRows = groups(cases, (item) => rowKey(item.area, item.agent)).every(([, row]) => row.length <= 12);
byId("grid").classList.toggle("blocks", agents.length > 1 && shortRows);
drawFilters();
applyFilters();
follow();
addEventListener("hashchange", follow);
addEventListener("keydown", onKey);
addEventListener("click", (event) => {
  // The address may name this case already, and then the click changes nothing by itself.
  if (event.target.closest("a")?.hash === location.hash) follow();
});
