"use strict";
// Only the rows in sight are in the document. All text goes in through textContent.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const ROW = 24, GUTTER = 96, LINKS_SHOWN = 200;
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

let shown = [], laneX = new Map(), chosen;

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

function concerns(row, object) {
  const about = (other) => other.object === object;
  return about(row) || (row.kind === "reconcile" && (row.causes.some(about) || (row.parts ?? []).some(about)));
}

function contains(row, words) {
  row.searched ??= JSON.stringify([row.notes, row.fields, row.created]).concat(row.text, " ", data.lanes[row.lane].name).toLowerCase();
  return words.every((word) => row.searched.includes(word));
}

function filter() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean), object = byId("object").value;
  const minor = byId("minor").checked || words.length > 0;
  shown = [];
  for (const row of data.rows) {
    const wanted = (minor || !row.minor) && (!object || concerns(row, object)) && (!words.length || contains(row, words));
    row.index = wanted ? shown.push(row) - 1 : undefined;
  }
  byId("count").textContent = `${shown.length} of ${data.rows.length} rows`;
  byId("sheet").style.height = `${shown.length * ROW}px`;
  placeLanes();
  scroller.scrollTop = (chosen?.index ?? 0) * ROW - scroller.clientHeight / 2;
  draw();
}

function placeLanes() {
  const order = ["test", "operator", "proxy", "system"];
  const lanes = unique(shown.map((row) => row.lane)).sort((a, b) => order.indexOf(data.lanes[a].role) - order.indexOf(data.lanes[b].role) || a - b);
  const width = Math.min(170, (scroller.clientWidth * 0.5) / lanes.length);
  // Names that would overlap are stacked like stairs.
  const levels = Math.min(lanes.length, Math.ceil(190 / width));
  laneX = new Map(lanes.map((lane, i) => [lane, GUTTER + i * width]));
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
    const line = element("div", `row ${row.kind} ${data.lanes[row.lane].role}`, row.text.slice(0, 400).replaceAll(longNamespace, " "));
    for (const [name, on] of [["minor", row.minor], ["bad", row.bad], ["linked", linked.has(row)]]) line.classList.toggle(name, Boolean(on));
    Object.assign(line, { role: "option", ariaSelected: row === chosen, onclick: () => choose(row) });
    Object.assign(line.style, { top: `${row.index * ROW}px`, paddingLeft: `${laneX.get(row.lane)}px` });
    line.append(element("span", "time", `${(row.ms / 1000).toFixed(3)} s`));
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
  const out = [element("h2", "", row.text), element("div", "", data.lanes[row.lane].name)];
  const links = (title, rows) => {
    if (!rows?.length) return;
    out.push(element("h3", "", title), ...rows.slice(0, LINKS_SHOWN).map((other) => {
      const lane = other.lane === row.lane ? "" : `${data.lanes[other.lane].name}: `;
      return Object.assign(element("button", other.bad ? "link bad" : "link", lane + other.text), { onclick: () => choose(other) });
    }));
    if (rows.length > LINKS_SHOWN) out.push(element("div", "", `and ${rows.length - LINKS_SHOWN} more`));
  };
  const value = (v) => (v === null ? "(none)" : JSON.stringify(v, null, 1));
  if (row.fields) {
    const table = element("table", "");
    for (const [path, before, after] of row.fields) {
      table.insertRow().append(Object.assign(element("td", "", path), { colSpan: 2 }));
      table.insertRow().append(element("td", "before", `\u2212 ${value(before)}`), element("td", "after", `+ ${value(after)}`));
    }
    out.push(element("h3", "", "Changed fields"), table);
  }
  if (row.kind === "reconcile") {
    links("Triggers", row.causes);
    links("Caused by", causesOf(row));
    for (const [kind, title] of [["read", "Reads"], ["write", "Writes"], ["log", "Log lines"], ["result", "Result"]]) {
      links(title, row.parts?.filter((part) => part.kind === kind));
    }
  } else {
    links(row.in ? "Part of" : "Caused by", causesOf(row));
    links("Reconciles that it caused", effectsOf(row));
    if (row.kind === "write") links("Its events", row.effects);
    if (row.changes && !row.effects) out.push(element("h3", "", "Its events"), element("div", "", "No controller's handler was told of it."));
  }
  for (const [name, text] of row.notes ?? []) out.push(element("h3", "", name[0].toUpperCase() + name.slice(1)), element("pre", "", text));
  if (row.created) out.push(element("h3", "", "The object"), element("pre", "", value(row.created)));
  byId("detail").replaceChildren(...out);
}

function choose(row) {
  if (!row) return;
  chosen = row;
  if (row.index === undefined) {
    byId("search").value = byId("object").value = "";
    byId("minor").checked ||= Boolean(row.minor);
    filter();
  }
  const top = row.index * ROW;
  scroller.scrollTop = Math.min(top, Math.max(scroller.scrollTop, top + ROW - scroller.clientHeight));
  scroller.focus();
  describe(row);
  draw();
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches("select, [type=search]");
  if (typing && event.key === "Enter") choose(shown[0]);
  if (typing || event.ctrlKey || event.metaKey || event.altKey) return;
  const page = Math.floor(scroller.clientHeight / ROW);
  const move = (by) => () => choose(shown[Math.max(0, Math.min(shown.length - 1, (chosen?.index ?? -1) + by))]);
  const action = {
    ArrowDown: move(1), j: move(1), ArrowUp: move(-1), k: move(-1), PageDown: move(page), PageUp: move(-page), Home: move(-Infinity), End: move(Infinity),
    ArrowLeft: () => chosen && choose(causesOf(chosen).at(-1)), ArrowRight: () => chosen && choose(effectsOf(chosen)[0]),
    "/": () => byId("search").focus(),
  }[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

document.title = byId("title").textContent = data.title;
byId("text").textContent = data.text;
byId("story").hidden = !data.text;
for (const object of unique(data.rows.filter((row) => row.kind === "write").map((row) => row.object)).sort()) byId("object").add(new Option(object, object));
for (const id of ["search", "object", "minor"]) byId(id).addEventListener("input", filter);
scroller.addEventListener("scroll", draw);
new ResizeObserver(() => { placeLanes(); draw(); }).observe(byId("chart"));
chosen = bySeq.get(data.focus) ?? data.rows.findLast((row) => !row.minor);
filter();
choose(chosen);
