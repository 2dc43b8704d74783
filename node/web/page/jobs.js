import { h } from "./dom.js";
import { get } from "./node.js";
import { badge, button, card, empty, ended, heading, jobLink, progress, table, tabs, total } from "./parts.js";
import { clock, credits, duration, number } from "./words.js";

const filters = {
  all: () => true,
  active: (j) => !ended(j.state),
  failed: (j) => j.state === "failed",
};

const columns = [
  ["Job", (j) => [jobLink(j.job), " ", h("span", { class: "name" }, j.name), j.user && h("small", {}, j.user)], "lead"],
  ["State", (j) => (j.asks || j.proposals ? badge("proposed", "needs you") : badge(j.state)), "corner"],
  ["Progress", (j) => [progress(j.counts), h("small", {}, `${number(j.counts.done)} of ${number(total(j.counts))} done`,
    j.counts.failed > 0 && ` · ${number(j.counts.failed)} failed`, j.eta_s != null && ` · about ${duration(j.eta_s)} left`)], "wide"],
  ["Cost", (j) => credits(j.cost), "num"],
  ["Submitted", (j) => clock(j.submitted), "num"],
];

export function jobsPage(frame) {
  let jobs, limit = 100, filter = "all";
  const more = () => {
    limit *= 3;
    frame.refresh(true);
  };
  const choose = (value) => {
    filter = value;
    frame.draw();
  };
  return {
    title: "Jobs",
    follows: (event) => event.job,
    async load() {
      jobs = await get("jobs?limit=" + limit);
    },
    draw() {
      const shown = jobs.filter(filters[filter]);
      return [
        heading("Jobs", tabs([["all", "All"], ["active", "Active"], ["failed", "Failed"]], filter, choose), h("a", { class: "button primary", href: "#/submit" }, "New job")),
        card("jobs", "", [],
          shown.length ? table(columns, shown) : empty(jobs.length ? `None of the newest ${number(jobs.length)} is ${filter}.` : "There are no jobs yet."),
          jobs.length >= limit && limit < 2000 && h("p", { class: "foot" }, button("Show older jobs", more))),
      ];
    },
  };
}
