// A workflow's steps, each placed after all that it needs: from left to right, or on a phone in one column.
import { h, s } from "./dom.js";
import { empty, states, total } from "./parts.js";
import { number, sum } from "./words.js";

const maxSteps = 300, height = 46, pitch = height + 10;

function layers(steps) {
  const byName = new Map(steps.map((step) => [step.name, step])), depths = new Map(), out = [];
  const needs = (step) => (step.needs ?? []).map((need) => byName.get(need.step)).filter(Boolean);
  const depth = (step) => depths.get(step) ?? depths.set(step, Math.max(-1, ...needs(step).map(depth)) + 1).get(step);
  for (const step of steps) (out[depth(step)] ??= []).push(step);
  // A step lies near those that it needs, so that few lines cross.
  const places = new Map(), pull = (step) => sum(needs(step).map((need) => places.get(need))) / (needs(step).length || 1);
  for (const layer of out) layer.sort((a, b) => pull(a) - pull(b)).forEach((step, i) => places.set(step, i - layer.length / 2));
  return out;
}

// A layout says where each step is, and how a line runs from one to the left edge of another.
function rows(layers) {
  const width = 148, gap = 56, broadest = Math.max(...layers.map((layer) => layer.length));
  return {
    width,
    at: new Map(layers.flatMap((layer, x) => layer.map((step, y) => [step.name, [x * (width + gap) + 2, (y + (broadest - layer.length) / 2) * pitch + 2]]))),
    size: { width: layers.length * (width + gap) - gap + 4, height: broadest * pitch },
    curve: ([ax, ay], [bx, by]) => `M${ax + width} ${ay + height / 2}C${ax + width + 28} ${ay + height / 2} ${bx - 32} ${by + height / 2} ${bx - 3} ${by + height / 2}`,
  };
}

function column(layers) {
  const width = 210, margin = 80, steps = layers.flat();
  return {
    width,
    at: new Map(steps.map((step, y) => [step.name, [margin, y * pitch + 2]])),
    size: { width: margin + width + 2, height: steps.length * pitch },
    curve([, ay], [, by]) {
      const out = Math.max(margin - 26 - (by - ay) / 7, -20);
      return `M${margin} ${ay + height - 12}C${out} ${ay + height - 12} ${out} ${by + 12} ${margin - 3} ${by + 12}`;
    },
  };
}

// graph calls choose with the name of a step that is clicked.
export function graph(steps, chosen, choose) {
  if (steps.length > maxSteps) return empty(`Its ${number(steps.length)} steps are too many to draw; `, h("code", {}, "souk status"), " lists them.");
  const { at, width, size, curve } = (innerWidth < 720 ? column : rows)(layers(steps)), room = Math.floor((width - 20) / 7.5);
  const line = (need, step) => s("path", { class: "need", d: curve(at.get(need.step), at.get(step.name)) + "m-4 -4l5 4 -5 4" },
    s("title", {}, `${step.name} needs ${need.step}${need.each ? ", task by task" : ""}${need.when ? ", when " + need.when : ""}`));
  const box = (step) => {
    const tasks = total(step.counts), pick = () => choose(step.name === chosen ? "" : step.name);
    let before = 0;
    return s("g", {
      class: `step ${step.state}` + (step.name === chosen ? " picked" : ""), transform: `translate(${at.get(step.name)})`, tabindex: 0, role: "button",
      "data-step": step.name, onclick: pick, onkeydown: (event) => void (event.key === "Enter" && pick()),
    },
    s("title", {}, `${step.name}: ${step.state}`), s("rect", { class: "box", width, height, rx: 7 }),
    s("text", { x: 10, y: 17 }, step.name.length > room ? "…" + step.name.slice(1 - room) : step.name),
    s("text", { class: "small", x: 10, y: 32 }, step.state, tasks > 1 && ` · ${number(step.counts.done)}/${number(tasks)}`),
    states.map((state) => {
      const part = (step.counts[state] / tasks) * (width - 20);
      return part > 0 && s("rect", { class: "part " + state, x: 10 + (before += part) - part, y: 37, width: part, height: 3 });
    }));
  };
  return h("div", { class: "pan" }, s("svg", { class: "graph", ...size },
    steps.map((step) => (step.needs ?? []).filter((need) => at.has(need.step)).map((need) => line(need, step))), steps.map(box)));
}
