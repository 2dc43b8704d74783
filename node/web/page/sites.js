import { h } from "./dom.js";
import { badge, card, empty, figures, grid, heading, hue, meter, muted, note, site, table } from "./parts.js";
import { clock, count, credits, number, percent, sentence, sum } from "./words.js";

const heard = (p) => p.report_age_s != null;
const sells = (p) => heard(p) && p.cpus > 0;

function load(p) {
  if (!sells(p)) return muted(!heard(p) ? "no report yet" : p.lrm === "none" ? "only submits" : "no cores");
  const used = Math.max(p.cpus - p.free_cpus, 0), text = `${number(used)} of ${count(p.cpus, "core")} busy`;
  return [meter([[p.state === "alive" ? hue(p.name) : "skipped", used]], p.cpus, text), h("small", {}, text, p.gpus > 0 && ` · ${count(p.gpus, "GPU")}`)];
}

const warnings = (p) => [
  p.trouble, p.availability < 0.99 && p.risk, p.downtime && `down from ${clock(p.downtime.from)} until ${clock(p.downtime.until)}`,
].filter(Boolean);

const columns = [
  ["Site", (p) => [site(p.name), h("small", {}, [p.self && "this site", p.lrm !== "none" && p.lrm, p.owner !== grid.node.owner && "owned by " + p.owner].filter(Boolean).join(" · "))], "lead"],
  ["State", (p) => (p.trouble && p.state === "alive" ? badge("suspect", "takes no work") : badge(p.state)), "corner"],
  ["Load", (p) => [load(p), warnings(p).map((text) => h("small", { class: "trouble" }, sentence(text)))], "wide"],
  ["Queued", (p) => (sells(p) ? number(p.queued) : "–"), "num"],
  ["Price", (p) => (!sells(p) ? "–" : p.price ? credits(p.price) : "free"), "num"],
  ["Availability", (p) => (heard(p) ? percent(p.availability) : "–"), "num"],
];

export const sitesPage = () => ({
  title: "Sites",
  draw() {
    const { node, peers } = grid, alive = peers.filter((p) => p.state === "alive"), all = (field) => number(sum(alive.map((p) => p[field])));
    return [
      heading("Sites"),
      (node.faults ?? []).map((fault) => note("warn", fault)),
      figures(["Sites alive", alive.length, "of " + peers.length], ["Cores", all("cpus")], ["Free cores", all("free_cpus")], ["Queued", all("queued")]),
      card("sites", "", [], table(columns, peers),
        h("p", { class: "foot" }, "Prices are in credits per core-hour. Availability is the chance that a site sees a task through.")),
      peers.length === 1 && empty("This site is alone. ", h("code", {}, "souk invite"), " lets another join."),
    ];
  },
});
