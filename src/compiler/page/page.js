// Draws the reports that page.c puts before this script. Names from the model only ever become text.
"use strict";

const MOST_BOXES = 100; // at one level of the graph; more are folded into runs
const FIRST_ROWS = 6;
const BOX = { width: 190, height: 46, gapX: 16, gapY: 20, margin: 30 };
const COLOURS = { cpu: "#3b82d6", reference: "#d9662b", runtime: "#8a929e" };
const PLUGIN_COLOURS = ["#2a9d6f", "#a263c9", "#c9a227"];

const byId = (id) => document.getElementById(id);
const report = (name) => JSON.parse(byId(`${name}-data`)?.textContent ?? "null");
const explain = report("explain");
const bench = report("bench");
const noise = report("compare")?.float;
const memory = report("memory")?.memory;
const notRun = `The model did not run here: ${report("failure")?.message}`;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element[name] = value;
    else element.setAttribute(name, value);
  }
  for (const child of children.flat()) element.append(child);
  return element;
}

const html = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const note = (text) => html("p", {}, text);
const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const figure = (n, digits) => n?.toFixed(digits) ?? "";
const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function bytes(n) {
  const power = Math.min(3, Math.floor(Math.log2(n || 1) / 10));
  return `${+(n / 1024 ** power).toPrecision(3)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(keyOf(item))) groups.set(keyOf(item), []);
    groups.get(keyOf(item)).push(item);
  }
  return groups;
}

// ---- The nodes, folded by module ----

const nodes = explain.partitions
  .flatMap(({ backend, nodes }) => nodes.map((node) => ({ ...node, backend })))
  .sort((a, b) => a.id - b.id);
const backends = [...groupBy(nodes, (node) => node.backend)];
const plugins = backends.map(([name]) => name).filter((name) => !Object.hasOwn(COLOURS, name));
const colour = (name) => PLUGIN_COLOURS[plugins.indexOf(name) % PLUGIN_COLOURS.length] ?? COLOURS[name];
const named = groupBy(nodes, (node) => node.node);
const refusals = groupBy(explain.refusals, (row) => row.node);
for (const layer of bench?.layers ?? []) {
  const node = named.get(layer.node)?.[0];
  if (node) node.ms = (node.ms ?? 0) + layer.ms;
}

// A box is one node, or a fold of the boxes in `inside`.
function folded(name, inside) {
  const fold = { name, inside, nodes: inside.flatMap((box) => box.nodes) };
  for (const box of inside) box.parent = fold;
  return fold;
}

function boxesOf(members, depth) {
  const groups = groupBy(members, (node) => (node.module && node.module.split(".")[depth]) || node);
  let boxes = [...groups].map(([key, group]) => {
    if (group.length === 1) {
      const name = group[0].module.split(".").slice(depth).join(".") || group[0].node;
      return (group[0].box = { name, nodes: group });
    }
    const inside = boxesOf(group, depth + 1);
    return inside.length > 1 ? folded(key, inside) : Object.assign(inside[0], { name: `${key}.${inside[0].name}` });
  });
  while (boxes.length > MOST_BOXES) {
    const runs = groupBy(boxes.entries(), ([index]) => Math.floor(index / MOST_BOXES));
    boxes = [...runs.values()].map((run) =>
      folded(`${run[0][1].name} to ${run.at(-1)[1].name}`, run.map(([, box]) => box)),
    );
  }
  return boxes;
}

const root = folded(explain.method, boxesOf(nodes, 0));

// ---- The graph, one level at a time ----

// Each box lies below those that it reads. A module that is called twice also has edges that go up.
function arrange(boxes) {
  const owner = new Map(boxes.flatMap((box) => box.nodes.map((node) => [node.id, box])));
  const rows = [];
  const places = new Map();
  const edges = [];
  for (const box of boxes) {
    const sources = new Set(box.nodes.flatMap((node) => node.reads.map((id) => owner.get(id))));
    let row = 0;
    for (const source of sources) {
      if (!source || source === box) continue;
      edges.push([source, box]);
      if (places.has(source)) row = Math.max(row, places.get(source).row + 1);
    }
    places.set(box, { row, column: (rows[row] ??= []).push(box) - 1 });
  }
  const stepX = BOX.width + BOX.gapX;
  const widest = Math.max(1, ...rows.map((row) => row.length));
  for (const place of places.values()) {
    place.x = BOX.margin + (place.column + (widest - rows[place.row].length) / 2) * stepX;
    place.y = BOX.gapY + place.row * (BOX.height + BOX.gapY);
  }
  const width = 2 * BOX.margin + widest * stepX - BOX.gapX;
  return { places, edges, width, height: BOX.gapY + rows.length * (BOX.height + BOX.gapY) };
}

function drawEdge(from, to) {
  if (to.row === from.row + 1) {
    const [x, y, end] = [from.x + BOX.width / 2, from.y + BOX.height, to.x + BOX.width / 2];
    return svg("path", { d: `M${x} ${y}C${x} ${to.y} ${end} ${y} ${end} ${to.y}` });
  }
  const [x, end] = [from.x + BOX.width, to.x + BOX.width];
  const [y, endY] = [from.y + BOX.height / 2, to.y + BOX.height / 2];
  const side = Math.max(x, end) + BOX.margin;
  return svg("path", { d: `M${x} ${y}C${side} ${y} ${side} ${endY} ${end} ${endY}` });
}

function drawBox(box, { x, y }, chosen) {
  const ms = box.nodes.reduce((sum, node) => sum + (node.ms ?? 0), 0);
  const what = box.inside ? count(box.nodes.length, "node") : `${box.nodes[0].quantized ?? ""} ${box.nodes[0].core}`;
  let left = 0;
  const shares = [...groupBy(box.nodes, (node) => node.backend)].map(([backend, own]) => {
    const width = (BOX.width * own.length) / box.nodes.length;
    return svg("rect", { x: (left += width) - width, y: BOX.height - 6, width, height: 6, fill: colour(backend) });
  });
  return svg(
    "g",
    {
      class: `${box.inside ? "fold" : "node"} ${box === chosen ? "chosen" : ""}`,
      transform: `translate(${x} ${y})`,
      tabindex: 0,
      role: "button",
      onclick: () => show(box),
      onkeydown: (event) => void (event.key === "Enter" && show(box)),
    },
    svg("title", {}, box.name),
    svg("rect", { class: "box", width: BOX.width, height: BOX.height, rx: 3 }),
    shares,
    svg("text", { class: "name", x: 8, y: 16 }, shorten(box.name, 24), box.inside ? " ▸" : ""),
    svg("text", { class: "about", x: 8, y: 32 }, what, ms ? `, ${ms.toPrecision(2)} ms` : ""),
  );
}

function describe(node) {
  return [
    note(`${node.op} in ${node.module || node.node} (${node.source})`),
    note(`${node.core} on ${node.backend}, giving ${node.dtype ?? "nothing"} ${node.shape ?? ""}`),
    ...(refusals.get(node.node) ?? []).map((row) => note(`${row.backend} refused it: ${row.reason}`)),
  ];
}

function show(box) {
  const fold = box.inside ? box : box.parent;
  const path = [fold.name];
  for (let above = fold.parent; above; above = above.parent)
    path.unshift(html("button", { onclick: () => show(above) }, above.name), " / ");
  byId("path").replaceChildren(...path);

  const { places, edges, width, height } = arrange(fold.inside);
  const lines = edges.map(([from, to]) => drawEdge(places.get(from), places.get(to)));
  const boxes = fold.inside.map((own) => drawBox(own, places.get(own), box));
  byId("graph").replaceChildren(svg("svg", { width, height }, lines, boxes));
  const { x, y } = places.get(box) ?? { x: (width - BOX.width) / 2, y: 0 };
  byId("graph").scrollTo(x + (BOX.width - byId("graph").clientWidth) / 2, y - 200);
  byId("details").replaceChildren(...(box.inside ? [] : describe(box.nodes[0])));
}

function reveal(row) {
  const node = named.get(row.node)?.[0];
  if (!node) return;
  show(node.box);
  byId("path").scrollIntoView({ block: "nearest" });
}

// ---- Tables ----

const text = (title, key) => ({ title, cell: (row) => row[key] });
const number = (title, key, digits) => ({ title, cell: (row) => figure(row[key], digits), kind: "number" });
const layer = { title: "layer", cell: (row) => html("button", { onclick: () => reveal(row) }, row.module || row.node) };

function drawTable(id, all, columns, otherwise, most = FIRST_ROWS) {
  const wanted = byId("filter").value.toLowerCase();
  const rows = all?.filter((row) =>
    Object.values(row).some((value) => typeof value === "string" && value.toLowerCase().includes(wanted)),
  );
  if (!rows?.length) return byId(id).replaceChildren(note(all?.length ? "Nothing matches." : otherwise));
  const line = (tag, cell) => html("tr", {}, columns.map((column) => html(tag, { class: column.kind ?? "" }, cell(column))));
  const lines = rows.slice(0, most).map((row) => line("td", (column) => column.cell(row)));
  byId(id).replaceChildren(html("table", {}, line("th", (column) => column.title), lines));
  const more = () => drawTable(id, all, columns, otherwise, most * 10);
  if (rows.length > most) byId(id).append(html("button", { onclick: more }, `Show more of ${count(rows.length, "row")}`));
}

const slowest = bench?.layers.slice().sort((a, b) => b.ms - a.ms);

function drawTables() {
  drawTable(
    "refusals",
    explain.refusals,
    [layer, text("operator", "op"), text("source", "source"), text("backend", "backend"), text("reason", "reason")],
    "None.",
  );
  drawTable(
    "times",
    slowest,
    [layer, text("backend", "backend"), text("kernel", "kernel"), number("ms", "ms", 3), number("%", "percent", 1), number("% of peak", "peak_percent", 0)],
    notRun,
  );
  drawTable(
    "noise",
    noise?.layers,
    [layer, text("operator", "op"), number("own SNR, dB", "own_snr_db", 1), number("accumulated SNR, dB", "accumulated_snr_db", 1)],
    noise ? "No layer differs from the float model." : "For a quantized model, give real inputs and --float MODEL.pt2.",
  );
}

// ---- The memory plan ----

function drawMemory() {
  if (!memory) return byId("memory").append(note(notRun));
  const places = memory.tensors.map((row) =>
    svg(
      "rect",
      {
        x: (100 * row.first) / memory.steps,
        y: (100 * row.offset) / memory.arena_bytes,
        width: (100 * (row.last - row.first + 1)) / memory.steps,
        height: (100 * row.bytes) / memory.arena_bytes,
        onclick: () => reveal(row),
      },
      svg("title", {}, `${row.module || row.node}: ${row.shape}, ${bytes(row.bytes)}`),
    ),
  );
  byId("memory").append(
    note(`One arena of ${bytes(memory.arena_bytes)} on the host holds ${count(places.length, "tensor")} and the kernels' scratch. Time runs to the right, and addresses down.`),
    svg("svg", { class: "frame", viewBox: "0 0 100 100", preserveAspectRatio: "none" }, places),
  );
}

function drawSummary() {
  const size = (low, high) => (low === high ? low : `${low}..${high ?? ""}`);
  const tensor = (t) => `${t.name} ${t.dtype} [${t.min_shape.map((low, i) => size(low, t.max_shape[i])).join(", ")}]`;
  const list = (tensors) => shorten(tensors.map(tensor).join(", "), 200);
  const keys = backends.map(([name, own]) =>
    html("span", { class: "key" }, html("i", { style: `background: ${colour(name)}` }), `${name}: ${count(own.length, "node")}`),
  );
  const time = bench ? `; ${bench.median_ms.toPrecision(3)} ms a run` : "";
  fill(byId("summary"), {}, [
    note(`${list(explain.inputs)} → ${list(explain.outputs)}`),
    html("div", {}, keys, count(explain.partitions.length, "partition"), time),
    explain.notices.map(note),
  ]);
}

drawSummary();
show(root);
drawTables();
drawMemory();
byId("filter").oninput = drawTables;
