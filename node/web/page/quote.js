// A quote: the time and cost frontier, from which a plan is picked, and the bids behind it.
import { h, s } from "./dom.js";
import { axis, badge, card, empty, hue, meter, muted, note, rules, scale, shares, site, table, ticks, timeTicks } from "./parts.js";
import { credits, duration, number, sum } from "./words.js";

export const usualPlan = (quote, name = "balanced") => Math.max(quote.plans.findIndex((p) => p.names.includes(name)), 0);

// wishFor holds the node to the cost that the user saw, since rows move as bids change. A beaten plan has only its name.
export function wishFor(quote, row) {
  const plan = quote.plans[row];
  return plan.beaten && plan.names.length ? { plan: plan.names[0] } : { plan: String(row + 1), plan_cost: plan.cost };
}

const planText = (p) => `ends in ${duration(p.finish_in_s)}, for ${credits(p.cost)} credits`;

function range(values) {
  const low = Math.min(...values), high = Math.max(...values), margin = (high - low) * 0.14 || high * 0.2 || 1;
  return [low - margin, high + margin];
}

// Each name has a side of its own, as their points may lie close together.
function labelPlace(name, x) {
  if (name !== "balanced") return { "text-anchor": "middle", dy: name === "fastest" ? -17 : 25 };
  return parseFloat(x) > 50 ? { "text-anchor": "end", dx: -16, dy: 4 } : { dx: 16, dy: 0 };
}

function frontier(plans, picked, pick) {
  const [soon, late] = range(plans.map((p) => p.finish_in_s)), [cheap, dear] = range(plans.map((p) => p.cost));
  const x = scale(soon, late), y = scale(dear, cheap), best = plans.filter((p) => !p.beaten), times = timeTicks(Math.max(soon, 0), late, 5);
  const point = (p, i) => {
    const name = p.names.find((n) => ["fastest", "balanced", "cheapest"].includes(n)), at = { cx: x(p.finish_in_s), cy: y(p.cost) };
    return s("g", { class: "point" + (p.beaten ? " beaten" : "") + (i === picked ? " picked" : ""), "data-plan": p.names.join(" "),
      tabindex: 0, role: "button", onclick: () => pick(i), onkeydown: (event) => void (event.key === "Enter" && pick(i)) },
      s("title", {}, `${p.names.join(", ") || "Plan " + (i + 1)}: ${planText(p)}`),
      s("circle", { class: "halo", r: 13, ...at }), s("circle", { r: 5.5, ...at }),
      name && s("text", { x: at.cx, y: at.cy, ...labelPlace(name, at.cx) }, name));
  };
  return h("div", { class: "chart frontier" },
    h("small", { class: "unit" }, "Cost in credits"),
    s("svg", { class: "plot", height: 260, role: "group", "aria-label": "The plans by time and cost" },
      rules(times, x),
      ticks(Math.max(cheap, 0), dear, 6).map((v) => [
        s("line", { class: "rule", x1: 0, x2: "100%", y1: y(v), y2: y(v) }), s("text", { class: "side", x: -8, y: y(v) }, v.toLocaleString("en", { maximumSignificantDigits: 6 }))]),
      best.slice(1).map((p, i) => s("line", { class: "edge", x1: x(best[i].finish_in_s), y1: y(best[i].cost), x2: x(p.finish_in_s), y2: y(p.cost) })),
      // Beaten plans lie beneath those of the frontier.
      plans.map((p, i) => p.beaten && point(p, i)), plans.map((p, i) => !p.beaten && point(p, i))),
    axis(times, x, duration), h("small", { class: "unit across" }, "Time to the end"));
}

const split = ({ tasks }) => meter(Object.entries(tasks).map(([name, n]) => [hue(name), n]), sum(Object.values(tasks)),
  Object.entries(tasks).map(([name, n]) => `${name} ${number(n)}`).join(", "));

// plansCard shows action, which follows the picked plan, beneath the plans. A plan with no name is listed once it is picked.
export function plansCard(quote, picked, pick, action) {
  const plan = quote.plans[picked], listed = quote.plans.map((p, row) => ({ ...p, row })).filter((p) => p.names.length > 0 || p.row === picked);
  const columns = [
    ["Plan", (p) => h("label", { class: "choice" }, h("input", { type: "radio", name: "plan", checked: p.row === picked, onchange: () => pick(p.row) }),
      h("span", {}, p.names[0] ?? muted("plan " + (p.row + 1)), p.beaten && [" ", badge("skipped", "beaten")], p.names.length > 1 && h("small", {}, "also " + p.names.slice(1).join(", ")))), "lead"],
    ["Ends in", (p) => duration(p.finish_in_s), "num"],
    ["Cost", (p) => credits(p.cost), "num"],
    ["Sites", split, "split"],
  ];
  return card("plans", "Plans", quote.plans.length > 1 && muted("Pick any point"),
    (quote.remarks ?? []).map((remark) => note("warn", remark)),
    quote.bids.some((b) => b.guessed) && note("info", "the time of a task is a guess; give an estimate if you know it"),
    quote.plans.length === 0 ? empty(quote.bids.length || !quote.refusals.length ? "There is no plan." : "There is no plan, because no site bids.") : [
      h("div", { class: "beside" }, frontier(quote.plans, picked, pick),
        table(columns, listed, (p) => ({ class: "pickable" + (p.row === picked ? " picked" : ""), onclick: () => pick(p.row) }))),
      h("div", { class: "verdict" },
        h("div", { id: "picked" }, h("b", {}, plan.names[0] ?? "plan " + (picked + 1)), " ", planText(plan), shares(plan.tasks)), action)]);
}

const bidColumns = [
  ["Site", (b) => [site(b.site), h("small", {}, [b.subcontracted && "subcontracted", b.deadline && "deadline " + b.deadline].filter(Boolean).join(" · "))], "lead"],
  ["Slots", (b) => number(b.slots), "num"],
  ["Starts", (b) => (b.start_in_s >= 0.05 ? "in " + duration(b.start_in_s) : "now"), "num"],
  ["Task time", (b) => duration(b.task_s) + (b.guessed ? "?" : ""), "num"],
  ["Price", (b) => credits(b.price), "num"],
  ["Task cost", (b) => credits(b.task_cost), "num"],
];

export const bidsCard = (quote) => quote.bids.length + quote.refusals.length > 0 && card("bids", "Bids", [],
  quote.bids.length > 0 && table(bidColumns, quote.bids),
  quote.refusals.map((r) => h("p", { class: "foot" }, site(r.site), " refuses: ", r.reason)));
