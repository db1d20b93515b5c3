"use strict";
// Only the rows in sight are in the document. All text goes in through textContent.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROW = 24, LINKS_SHOWN = 200;
const scroller = byId("scroller");

const bySeq = new Map();
for (const row of data.rows) {
  for (const seq of [row.seq, ...(row.changes ?? [])]) bySeq.set(seq, row);
}
for (const row of data.rows) {
  row.causes = (row.causes ?? []).map((seq) => bySeq.get(seq)).filter(Boolean);
  row.causes.forEach((cause) => (cause.effects ??= []).push(row));
  row.in = bySeq.get(row.in);
  if (row.in) (row.in.parts ??= []).push(row);
}

// A test's own namespace has a long name, which would fill every row. The details have it.
const longNamespace = data.rows.findLast((row) => row.lane === 0 && row.kind === "write")?.object?.match(/ \S{8,}?\//)?.[0] ?? " ";

let shown = [], words = [], laneX = new Map(), chosen;
// The rows that Right has left, so that Left can go back the same way.
let trail = [];

// Between a write and a reconcile lies an event, and between two reconciles a result.
const unique = (rows) => [...new Set(rows)];
function causesOf(row) {
  if (row.kind !== "reconcile") return row.in ? [row.in] : row.causes;
  return unique(row.causes.flatMap((trigger) => (trigger.in ? [trigger.in] : trigger.causes)));
}
function effectsOf(row) {
  const direct = row.kind === "reconcile" ? (row.parts ?? []).filter((part) => part.kind !== "log" && part.kind !== "read") : row.effects ?? [];
  return unique(direct.flatMap((next) => (next.kind === "event" || next.kind === "result" ? next.effects ?? [] : [next])));
}

function element(tag, className, text) {
  return Object.assign(document.createElement(tag), { className, textContent: text ?? "" });
}

// marked is element, with the words of the search marked.
function marked(tag, className, text) {
  if (!words.length) return element(tag, className, text);
  const pattern = new RegExp(`(${words.map((word) => word.replace(/[^\w]/g, "\\$&")).join("|")})`, "i");
  const out = element(tag, className);
  out.append(...text.split(pattern).map((part, i) => (i % 2 ? element("mark", "", part) : part)));
  return out;
}

function concerns(row, object) {
  const about = (other) => other.object === object;
  return about(row) || (row.kind === "reconcile" && (row.causes.some(about) || (row.parts ?? []).some(about)));
}

const show = (value) => (value === null ? "(none)" : JSON.stringify(value, (_, part) => part ?? undefined, 1));
const hasWords = (text) => words.every((word) => text.includes(word));
const rowText = (row) => row.text.slice(0, 400).replaceAll(longNamespace, " ");

// The search looks only at what the row or its details show.
function matches(row) {
  row.searched ??= [
    row.text, ...(row.notes ?? []).map(([, text]) => text), row.created ? show(row.created) : "",
    ...(row.fields ?? []).flatMap(([path, before, after]) => [path, show(before), show(after)]),
  ].join("\n").toLowerCase();
  return hasWords(row.searched);
}

// filter lists the rows that the bar asks for. A row that a link has led to is listed too, so that the filter can stay.
function filter(also) {
  const object = byId("object").value;
  words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = data.rows.filter((row) => (!object || concerns(row, object)) && (!words.length || matches(row)));
  const major = found.filter((row) => !row.minor);
  const wanted = new Set(byId("minor").checked || words.length || !major.length ? found : major);
  shown = [];
  for (const row of data.rows) {
    row.outside = !wanted.has(row);
    row.index = !row.outside || row === also ? shown.push(row) - 1 : undefined;
  }
  byId("count").textContent = `${wanted.size} of ${data.rows.length} rows`;
  byId("nothing").textContent = shown.length ? "" : data.rows.length ? "No row matches the search and the filter." : "Nothing was recorded.";
  byId("sheet").style.height = `${shown.length * ROW}px`;
  placeLanes();
  scroller.scrollTop = (chosen?.index ?? 0) * ROW - scroller.clientHeight / 2;
  draw();
}

function placeLanes() {
  const order = ["test", "operator", "proxy", "system"];
  const lanes = unique(shown.map((row) => row.lane)).sort((a, b) => order.indexOf(data.lanes[a].role) - order.indexOf(data.lanes[b].role) || a - b);
  const narrow = matchMedia("(max-width: 700px)").matches, gutter = narrow ? 30 : 96;
  const width = Math.min(narrow ? 14 : 170, (scroller.clientWidth * 0.35) / lanes.length);
  // Names that would overlap are stacked like stairs.
  const levels = Math.min(lanes.length, Math.ceil(190 / width));
  laneX = new Map(lanes.map((lane, i) => [lane, gutter + i * width]));
  byId("lanes").style.height = `${levels * 18 + 6}px`;
  byId("lanes").replaceChildren(...lanes.map((lane, i) => {
    const head = element("div", data.lanes[lane].role);
    head.append(element("span", "", data.lanes[lane].name));
    Object.assign(head.style, { left: `${laneX.get(lane) - 1}px`, height: `${(levels - (i % levels)) * 18 + 2}px` });
    return head;
  }));
}

function draw() {
  const first = Math.max(0, Math.floor(scroller.scrollTop / ROW) - 5);
  const inSight = shown.slice(first, first + Math.ceil(scroller.clientHeight / ROW) + 10);
  const causes = chosen ? causesOf(chosen) : [], effects = chosen ? effectsOf(chosen) : [];
  const linked = new Set([...causes, ...effects]);
  byId("rows").replaceChildren(...inSight.map((row) => {
    const line = element("div", `row ${row.kind} ${data.lanes[row.lane].role}`);
    for (const [name, on] of [["minor", row.minor], ["bad", row.bad], ["outside", row.outside], ["linked", linked.has(row)]]) {
      line.classList.toggle(name, Boolean(on));
    }
    Object.assign(line, { role: "option", ariaSelected: row === chosen, onclick: () => choose(row) });
    Object.assign(line.style, { top: `${row.index * ROW}px`, paddingLeft: `${laneX.get(row.lane)}px` });
    const remark = row.outside ? "not in the filter" : hasWords(`${rowText(row)} ${row.source ?? ""}`.toLowerCase()) ? "" : "matches in its details";
    line.append(
      element("span", "time", `${(row.ms / 1000).toFixed(3)} s`), marked("span", "text", rowText(row)),
      marked("span", "aside", [remark, row.source].filter(Boolean).join(", ")),
    );
    return line;
  }));

  const drawing = byId("drawing"), height = inSight.length * ROW;
  const x = (row) => laneX.get(row.lane), y = (row) => Math.max(-ROW, Math.min(height + ROW, (row.index - first + 0.5) * ROW));
  const isShown = (row) => row.index !== undefined;
  const stroke = (className, d) => {
    const path = drawing.appendChild(document.createElementNS(drawing.namespaceURI, "path"));
    path.setAttribute("class", className);
    path.setAttribute("d", d);
  };
  Object.assign(drawing.style, { top: `${first * ROW}px`, height: `${height}px` });
  drawing.replaceChildren();
  for (const [lane, at] of laneX) stroke(`lane ${data.lanes[lane].role}`, `M${at} 0V${height}`);
  for (const reconcile of unique(inSight.map((row) => row.in ?? row)).filter((row) => row.parts && isShown(row))) {
    stroke(`span ${data.lanes[reconcile.lane].role}`, `M${x(reconcile)} ${y(reconcile)}V${y(reconcile.parts.findLast(isShown) ?? reconcile)}`);
  }
  for (const [from, to] of [...causes.map((cause) => [cause, chosen]), ...effects.map((effect) => [chosen, effect])].slice(0, LINKS_SHOWN)) {
    if (!isShown(from) || !isShown(to) || to.in === from) continue;
    const bend = Math.min(x(from), x(to)) - 26;
    stroke("arrow", `M${x(from) - 5} ${y(from)}C${bend} ${y(from)} ${bend} ${y(to)} ${x(to) - 7} ${y(to)}m-5 -4l5 4l-5 4`);
  }
}

function describe(row) {
  const out = [marked("h2", "", row.text), element("div", "", [data.lanes[row.lane].name, row.source].filter(Boolean).join(", at "))];
  const links = (title, rows) => {
    if (!rows?.length) return;
    out.push(element("h3", "", title), ...rows.slice(0, LINKS_SHOWN).map((other) => {
      const lane = other.lane === row.lane ? "" : `${data.lanes[other.lane].name}: `;
      return Object.assign(element("button", other.bad ? "link bad" : "link", lane + other.text), { onclick: () => follow(other) });
    }));
    if (rows.length > LINKS_SHOWN) out.push(element("div", "", `and ${rows.length - LINKS_SHOWN} more`));
  };
  if (row.kind === "reconcile") {
    links("Triggers", row.causes);
    links("Caused by", causesOf(row));
    for (const [kind, title] of [["result", "Result"], ["write", "Writes"], ["read", "Reads"], ["log", "Log lines"]]) {
      links(title, row.parts?.filter((part) => part.kind === kind));
    }
  } else {
    links(row.in ? "Part of" : "Caused by", causesOf(row));
    links("Reconciles that it caused", effectsOf(row));
    if (row.kind === "write") links("Its events", row.effects);
    if (row.changes && !row.effects && data.showsEvents) {
      out.push(element("h3", "", "Its events"), element("div", "", "No controller's handler was told of it."));
    }
  }
  if (row.fields) {
    const table = element("table", "");
    for (const [path, before, after] of row.fields) {
      table.insertRow().append(Object.assign(marked("td", "", path), { colSpan: 2 }));
      table.insertRow().append(marked("td", "before", `\u2212 ${show(before)}`), marked("td", "after", `+ ${show(after)}`));
    }
    out.push(element("h3", "", `Changed fields (${row.fields.length})`), table);
  }
  for (const [name, text] of row.notes ?? []) out.push(element("h3", "", name[0].toUpperCase() + name.slice(1)), marked("pre", "", text));
  if (row.created) out.push(element("h3", "", "The object"), marked("pre", "", show(row.created)));
  byId("detail").replaceChildren(...out);
  byId("detail").scrollTop = 0;
}

// The address has the chosen row and the filter, so that Back, a reload and a copied link all show the same.
function address() {
  const state = { row: chosen?.seq, search: byId("search").value, object: byId("object").value, minor: byId("minor").checked };
  return `#${new URLSearchParams(Object.entries(state).filter(([, value]) => value))}`;
}

// Browsers refuse a hundred changes of the address in a row, which a held key would make.
let pendingAddress;
function noteAddress() {
  clearTimeout(pendingAddress);
  pendingAddress = setTimeout(() => history.replaceState(null, "", address()), 300);
}

function obeyAddress() {
  const state = new URLSearchParams(location.hash.slice(1));
  byId("search").value = state.get("search") ?? "";
  byId("object").value = state.get("object") ?? "";
  if (byId("object").selectedIndex < 0) byId("object").value = "";
  byId("minor").checked = state.has("minor");
  chosen = bySeq.get(Number(state.get("row"))) ?? bySeq.get(data.focus) ?? data.rows.findLast((row) => !row.minor);
  filter(chosen);
  choose(chosen);
}

function choose(row, wayBack = []) {
  if (!row) return;
  [chosen, trail] = [row, wayBack];
  if (row.index === undefined) filter(row);
  const top = row.index * ROW;
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + ROW - scroller.clientHeight));
  scroller.focus({ preventScroll: true });
  byId("hint").textContent = "";
  describe(row);
  draw();
  noteAddress();
}

// follow is choose for a link, from which Back returns.
function follow(row) {
  history.replaceState(null, "", address());
  choose(row);
  history.pushState(null, "", address());
  byId("chart").scrollIntoView({ block: "nearest" });
}

// toEffect prefers an effect that leads further. From a write that caused nothing, it goes on with the reconcile's next write.
function toEffect() {
  const later = chosen.in ? effectsOf(chosen.in).filter((row) => row.seq > chosen.seq) : [];
  const effects = effectsOf(chosen).length ? effectsOf(chosen) : later;
  const next = effects.find((row) => effectsOf(row).length) ?? effects[0];
  if (next) choose(next, [...trail, chosen]);
  else byId("hint").textContent = "This row has no known effect.";
}

function toCause() {
  const previous = trail.at(-1) ?? causesOf(chosen).at(-1);
  if (previous) choose(previous, trail.slice(0, -1));
  else byId("hint").textContent = "This row has no known cause.";
}

function keyActions(target) {
  const leave = { Escape: () => scroller.focus() };
  if (target.matches("select")) return leave;
  if (target.matches("[type=search]")) return { ...leave, Enter: () => choose(shown[0]) };
  const search = { "/": () => { byId("search").focus(); byId("search").select(); } };
  // In the panels, the other keys scroll as they do anywhere.
  if (target.closest("#detail, #story, #failure")) return { ...leave, ...search };
  const page = Math.floor(scroller.clientHeight / ROW);
  const move = (by) => () => choose(shown[Math.max(0, Math.min(shown.length - 1, (chosen?.index ?? -1) + by))]);
  return {
    ...search, ArrowDown: move(1), j: move(1), ArrowUp: move(-1), k: move(-1), PageDown: move(page), PageUp: move(-page),
    Home: move(-Infinity), End: move(Infinity), ArrowLeft: () => chosen && toCause(), ArrowRight: () => chosen && toEffect(),
  };
}

function tellStory() {
  const lines = (data.text ?? []).map((text, i) => {
    const line = element("div", /^\S.*:$/.test(text) && i > 0 ? "heading" : ""), row = bySeq.get(data.links?.[i]);
    line.style.setProperty("--depth", text.length - text.trimStart().length);
    const onclick = (event) => { event.preventDefault(); follow(row); };
    line.append(row ? Object.assign(element("a", "", text.trim()), { href: `#row=${row.seq}`, onclick }) : text.trim());
    return line;
  });
  byId("story").hidden = !lines.length;
  byId("headline").append(...(lines[0]?.childNodes ?? []));
  byId("text").append(...lines.slice(1));
}

document.addEventListener("keydown", (event) => {
  const action = !event.ctrlKey && !event.metaKey && !event.altKey && keyActions(event.target)[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

document.title = byId("title").textContent = data.title;
Object.assign(byId("back"), { href: data.back, hidden: !data.back });
Object.assign(byId("failure"), { textContent: data.failure, hidden: !data.failure });
tellStory();
for (const object of unique(data.rows.filter((row) => row.kind === "write").map((row) => row.object)).sort()) byId("object").add(new Option(object, object));
for (const id of ["search", "object", "minor"]) {
  byId(id).addEventListener("input", () => {
    filter();
    if (chosen) describe(chosen);
    noteAddress();
  });
}
scroller.addEventListener("scroll", draw);
new ResizeObserver(() => { placeLanes(); draw(); }).observe(byId("chart"));
addEventListener("popstate", obeyAddress);
obeyAddress();
