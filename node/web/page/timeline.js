// A job's tasks over time, one band for each site.
import { h, s } from "./dom.js";
import { axis, empty, hue, legend, rules, scale, site, timeTicks } from "./parts.js";
import { clock, count, duration, number } from "./words.js";

function bars(line, x, open) {
  const lanes = Math.max(...line.bars.map((b) => b.lane)) + 1, pitch = Math.min(160 / lanes, 16), height = Math.max(lanes * pitch, 32);
  const top = (height - lanes * pitch) / 2;
  return [height, line.bars.map((b) => s("rect", {
    class: "bar " + (b.state === "done" ? "" : b.state), x: x(b.from_s), width: x(b.to_s - b.from_s), y: top + b.lane * pitch, height: pitch * 0.85, onclick: () => open(b.number),
  }, s("title", {}, `${b.name}: ${b.state}, ${duration(b.to_s - b.from_s)}`)))];
}

function area(line, peak) {
  const n = line.busy.length, outline = line.busy.map((busy, i) => `V${(1 - busy / peak).toFixed(4)}H${i + 1}`).join("");
  return [80, s("svg", { viewBox: `0 0 ${n} 1`, preserveAspectRatio: "none" }, s("path", { class: "area", d: `M0 1${outline}V1Z` }),
    line.failed.map((failed, i) => failed > 0 && s("rect", { class: "failed", x: i, width: 1, y: 0.88, height: 0.12 }, s("title", {}, number(failed) + " failed"))))];
}

// timeline calls open with the number of a task that is clicked.
export function timeline({ start, length_s, sites }, open) {
  if (sites.length === 0) return empty("No task has started.");
  const x = scale(0, length_s), times = timeTicks(0, length_s), peak = Math.max(...sites.flatMap((line) => line.busy ?? []), 1e-9);
  const has = (state) => sites.some((line) => line.bars?.some((b) => b.state === state) || line[state]?.some(Boolean));
  return [
    sites.map((line) => {
      const [height, shapes] = line.bars ? bars(line, x, open) : area(line, peak);
      return h("div", { class: "band " + hue(line.site) },
        h("div", {}, site(line.site), h("small", {}, count(line.tasks, "task"))),
        s("svg", { class: "plot", height, role: "img", "aria-label": `${count(line.tasks, "task")} at ${line.site}` }, rules(times, x), shapes));
    }),
    h("div", { class: "band" }, h("div", {}), axis(times, x, duration)),
    h("div", { class: "foot row" },
      h("span", {}, `From ${clock(start)}. `, sites[0].bars ? "Each bar is a task; pick one for its output." : `The height is how many tasks ran at once, at most ${number(+peak.toPrecision(peak < 100 ? 2 : 6))}.`),
      legend(has("running") && ["running", "running"], has("failed") && ["failed", "failed"], has("cancelled") && ["cancelled", "cancelled"])),
  ];
}
