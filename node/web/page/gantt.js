// This site's cores over time.
import { h, s } from "./dom.js";
import { get } from "./node.js";
import { axis, card, empty, grid, heading, jobLink, legend, muted, rules, scale, site, table, tabs, ticks, timeTicks } from "./parts.js";
import { clock, count, duration, number, sentence } from "./words.js";

const windows = [["fit", "Fit"], ["600", "10m"], ["3600", "1h"], ["28800", "8h"], ["172800", "2d"]];

// A job of another owner's site cannot be opened from here.
const openable = (id) => grid.peers.some((p) => p.name === id.replace(/-\d+$/, "") && p.owner === grid.node.owner);

function describe(b) {
  const what = { tasks: `${b.job || "Souk"}: ${count(b.tasks ?? 0, "task")}`, allocation: "An allocation of Souk's", other: "Another job" }[b.kind];
  const when = b.waiting ? (b.from_s > 0 ? `expected in ${duration(b.from_s)}` : "about to start") : "running";
  return `${what}, ${when}, ${b.endless ? "with no known end" : `ending in ${duration(b.to_s)}`}`;
}

const nowLine = (x) => s("line", { class: "now", x1: x(0), x2: x(0), y1: -4, y2: "100%" });
const relative = (v) => (v ? (v < 0 ? "−" : "+") + duration(Math.abs(v)) : "now");

function chart({ name, cpus, blocks }, before, ahead) {
  const x = scale(-before, ahead), width = scale(0, before + ahead), times = timeTicks(-before, ahead);
  const height = Math.min(Math.max(cpus * 28, 84), 320), pitch = height / cpus;
  const block = (b) => {
    const from = Math.max(b.from_s, -before), to = b.endless ? ahead : Math.min(b.to_s, ahead), tall = b.cpus * pitch;
    const kind = b.job ? "hue" + (b.job.replace(/.*-/, "") % 8) : b.kind;
    // Of the pieces of one booking the tallest has the label, or as much of it as there is room for.
    const pieces = b.job ? blocks.filter((other) => other.job === b.job && other.from_s === b.from_s && other.to_s === b.to_s) : [];
    const room = (((to - Math.max(from, 0)) / (before + ahead)) * (Math.min(innerWidth, 1160) - 120) - 8) / 7.5;
    const named = tall >= 18 && pieces.sort((p, q) => q.cpus - p.cpus)[0] === b && room > b.job.length;
    const detail = named && `${number(b.tasks)} ${b.waiting ? "waiting" : "running"}`;
    return to > from && s("svg", { class: `block ${kind}` + (b.waiting ? " waiting" : ""), x: x(from), width: width(to - from), y: height - b.core * pitch - tall, height: tall },
      s("rect", { width: "100%", height: "100%", rx: tall > 8 ? 4 : 0 }, s("title", {}, describe(b))),
      named && s("text", { x: scale(from, to)(Math.max(from, 0)), dx: 7, y: Math.min(tall / 2, 14) }, b.job, room > b.job.length + detail.length && s("tspan", { dx: 6 }, detail)));
  };
  return h("div", { class: "chart" }, h("small", { class: "unit" }, grid.node.lrm === "local" ? "Cores" : `Cores of the partition ${name}`),
    s("svg", { class: "plot", height, role: "img", "aria-label": `The ${count(cpus, "core")} of ${name} over time` },
      rules(times, x),
      ticks(0, cpus, 5).filter(Number.isInteger).map((v) => s("text", { class: "side", x: -8, y: height - v * pitch }, number(v))),
      blocks.map(block), nowLine(x)),
    axis(times, x, relative));
}

// booked returns the reservations of this site's cores, with their times counted from now.
function booked(reservations, here, now) {
  const from = (time) => (new Date(time) - new Date(now)) / 1000;
  return reservations.filter((r) => r.start && r.state !== "ended").flatMap((r) =>
    r.parts.filter((part) => part.site === here).map(({ cpus }) => ({ ...r, cpus, from_s: from(r.start), to_s: from(r.end) })));
}

// A reservation names no cores and no partition, so each has a row of its own on the same axis.
function reservationChart(reservations, before, ahead) {
  const x = scale(-before, ahead), width = scale(0, before + ahead), times = timeTicks(-before, ahead), pitch = 44;
  const when = (r) => (innerWidth >= 720 ? `${r.state}, ${clock(r.start)} to ${clock(r.end)}` : r.from_s > 0 ? "in " + duration(r.from_s) : r.state);
  return h("div", { class: "chart", id: "reservations" }, h("small", { class: "unit" }, "Reservations"),
    s("svg", { class: "plot", height: reservations.length * pitch, role: "img", "aria-label": "The reservations over time" }, rules(times, x),
      reservations.map((r, i) => {
        const from = Math.min(Math.max(r.from_s, -before), ahead), to = Math.min(Math.max(r.to_s, from), ahead);
        return s("svg", { class: "block reserved" + (r.state === "active" ? "" : " waiting"), y: i * pitch, height: pitch },
          s("text", { x: x(0), dx: 7, y: 9 }, `${r.id}: ${count(r.cpus, "core")}`, s("tspan", { dx: 6 }, when(r))),
          s("rect", { x: x(from), width: width(to - from), y: 19, height: 20, rx: 4 }));
      }), nowLine(x)),
    axis(times, x, relative));
}

const columns = [
  ["Job", (c) => (openable(c.job) ? jobLink(c.job) : h("span", { class: "id" }, c.job)), "lead"],
  ["Buyer", (c) => site(c.buyer), "corner"],
  ["Cores a task", (c) => number(c.cpus), "num"],
  ["Running", (c) => number(c.running), "num"],
  ["Waiting", (c) => number(c.waiting), "num"],
  ["Why", (c) => c.why && muted(sentence(c.why)), "full"],
];

export function ganttPage(frame) {
  let gantt, reservations, span = "fit";
  const choose = (value) => {
    span = value;
    frame.draw();
  };
  return {
    title: "Gantt",
    ticking: () => true,
    async load() {
      // Only the operator sees all that the site has sold.
      const node = grid.node ?? (await get("node")), [now, listed] = await Promise.all([get("gantt"), get("reservations?sold=" + !node.user)]);
      [gantt, reservations] = [now, booked(listed, node.name, now.now)];
    },
    draw() {
      const partitions = gantt.partitions.filter((p) => p.cpus > 0), blocks = partitions.flatMap((p) => p.blocks), has = (kind) => blocks.some((b) => b.kind === kind);
      const known = blocks.filter((b) => !b.endless), tasks = known.filter((b) => b.kind === "tasks");
      const ahead = +span || Math.max(...[...(tasks.length ? tasks : known), ...reservations].map((b) => b.to_s * 1.08), 30);
      return [
        heading("Gantt chart of " + grid.node.name, tabs(windows, span, choose)),
        card("gantt", "", [], partitions.length === 0 ? empty(grid.node.lrm === "none" ? "This site only submits, and runs nothing." : "The batch system has not answered yet.") : [
          partitions.map((p) => chart(p, ahead / 8, ahead)),
          reservations.length > 0 && reservationChart(reservations, ahead / 8, ahead),
          h("div", { class: "foot row" },
            h("span", {}, "What waits is booked in order of arrival, so its times are a forecast.", gantt.omitted > 0 && ` ${number(gantt.omitted)} more are left out.`),
            legend(["hue0", "running"], ["hue0 waiting", "waiting"], has("allocation") && ["allocation", "Souk's allocations"], has("other") && ["other", "other jobs"]))]),
        partitions.length > 0 && card("contracts", "Work at this site", [], gantt.contracts.length ? table(columns, gantt.contracts) : empty(`No task ${grid.node.user ? "of yours " : ""}runs or waits here.`)),
      ];
    },
  };
}
