// What several pages are built from.
import { h, s } from "./dom.js";
import { number, sentence, sum } from "./words.js";

// grid is what the event stream last said.
export const grid = { node: null, peers: [] };

// remarks has what the node said of each job that was submitted from this tab.
export const remarks = new Map();

const hues = 8;

function hueOf(name) {
  return [...name].reduce((hash, c) => (hash * 31 + c.codePointAt(0)) % 9973, 0) % hues;
}

// hue is the class that colours a site, the same on every page.
export function hue(site) {
  const place = grid.peers.map((p) => p.name).sort().indexOf(site);
  return "hue" + (place < 0 ? hueOf(site) : place % hues);
}

export const site = (name) => h("span", { class: "site " + hue(name) }, name);
export const badge = (state, text = state) => h("span", { class: "badge " + state }, text);
export const jobLink = (id) => h("a", { class: "id", href: "#/jobs/" + encodeURIComponent(id) }, id);
export const note = (kind, text, ...more) => !!text && h("div", { class: "note " + kind, role: kind === "bad" ? "alert" : "status" }, h("span", {}, sentence(text)), more);
export const empty = (...text) => h("p", { class: "empty" }, text);
export const muted = (...text) => h("span", { class: "muted" }, text);
export const button = (text, onclick, attributes) => h("button", { type: "button", onclick, ...attributes }, text);
export const heading = (title, ...tools) => h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "tools" }, tools));

export const card = (id, title, tools, ...content) =>
  h("section", { class: "card", id }, title && h("div", { class: "heading" }, h("h2", {}, title), h("div", { class: "tools" }, tools)), content);

// figures takes [label, value, detail] for each.
export const figures = (...all) => h("dl", { class: "figures" }, all.filter(Boolean).map(([label, value, detail]) =>
  h("div", {}, h("dt", {}, label), h("dd", {}, value, detail && h("small", {}, detail)))));

// tabs takes [value, label] for each choice.
export const tabs = (choices, chosen, choose) => h("div", { class: "tabs", role: "group" }, choices.map(([value, label]) =>
  button(label, () => choose(value), { "aria-pressed": String(value === chosen), name: value })));

// table takes [title, cell, class] for each column. On a phone each row becomes a block whose cells carry their titles.
export function table(columns, rows, attributes = () => ({})) {
  return h("table", {},
    h("thead", {}, h("tr", {}, columns.map(([title, , kind]) => h("th", { class: kind, scope: "col" }, title)))),
    h("tbody", {}, rows.map((row, i) => h("tr", attributes(row, i),
      columns.map(([title, cell, kind]) => h("td", { class: kind, "data-title": title }, cell(row, i)))))));
}

// meter takes [class, amount] for each part of a whole.
export function meter(parts, whole, label) {
  let before = 0;
  return s("svg", { class: "meter", role: "img", "aria-label": label }, s("title", {}, label), parts.filter(([, n]) => n > 0).map(([kind, n]) =>
    s("rect", { class: kind, x: (((before += n) - n) / whole) * 100 + "%", width: (n / whole) * 100 + "%", height: "100%" })));
}

export const states = ["done", "failed", "unknown", "cancelled", "skipped", "running", "suspended", "pending"];
export const total = (counts) => sum(Object.values(counts));
export const ended = (state) => !["pending", "running", "cancelling", "suspended"].includes(state);

export const progress = (counts) => meter(states.map((state) => [state, counts[state]]), total(counts),
  states.filter((state) => counts[state]).map((state) => `${number(counts[state])} ${state}`).join(", "));

export const shares = (tasks) => h("span", { class: "shares" }, Object.entries(tasks).map(([name, n]) => h("span", {}, site(name), " ", muted(number(n)))));

// ticks returns round values from low to high, about so many of them.
export function ticks(low, high, about, steps = []) {
  const least = (high - low) / about, power = 10 ** Math.floor(Math.log10(least));
  const step = (least > 1 && steps.find((x) => x >= least)) || [1, 2, 5, 10].map((x) => x * power).find((x) => x >= least);
  const out = [];
  for (let i = Math.ceil(low / step); i * step <= high && out.length <= about; i++) out.push(+(i * step).toPrecision(12) + 0);
  return out;
}

const timeSteps = [2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
export const timeTicks = (low, high, about = innerWidth < 720 ? 5 : 10) => ticks(low, high, about, timeSteps);

// scale places a value in a chart. Charts are drawn in percentages, so they fit any width and their text keeps its size.
export const scale = (low, high) => (value) => +(((value - low) / (high - low)) * 100).toFixed(3) + "%";

export const rules = (values, x) => values.map((v) => s("line", { class: "rule", x1: x(v), x2: x(v), y1: 0, y2: "100%" }));
export const axis = (values, x, label) => s("svg", { class: "axis", "aria-hidden": "true" }, values.map((v) => s("text", { x: x(v), y: 14 }, label(v))));
export const legend = (...keys) => h("div", { class: "legend" }, keys.filter(Boolean).map(([kind, text]) => h("span", { class: kind }, text)));
