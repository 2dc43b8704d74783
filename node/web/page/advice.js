import { h } from "./dom.js";
import { get, send } from "./node.js";
import { badge, button, card, empty, heading, jobLink, muted, site, table } from "./parts.js";
import { clock, count, credits, duration, sentence } from "./words.js";

const time = ({ time_change_s: change }) => (change ? `${duration(Math.abs(change))} ${change < 0 ? "sooner" : "later"}` : "no sooner");
const cost = ({ cost_change: change }) => (change ? `${credits(Math.abs(change))} credits ${change < 0 ? "less" : "more"}` : "the same");

// A site's name keeps its small letter.
const reason = (a) => ([a.from, a.to].includes(a.reason.split(" ")[0]) ? a.reason : sentence(a.reason));

function change(a) {
  if (!a.from && !a.to) return a.budget ? `Raise the budget to ${credits(a.budget)} credits` : "Plan again";
  return ["Move ", count(a.tasks, "task"), a.from && [" from ", site(a.from)], a.to && [" to ", site(a.to)], a.budget && `, with a budget of ${credits(a.budget)}`];
}

export function adviceCard(frame, a) {
  const answer = (verb, text, kind) =>
    button(text, () => frame.act(() => send("POST", `advice/${encodeURIComponent(a.id)}/${verb}`)), { name: verb, class: kind, disabled: frame.busy });
  const effect = (sign, verb, text) => h("span", { class: "effect " + (sign < 0 ? "gain" : sign > 0 ? "loss" : "") }, verb, h("b", {}, text));
  // The id keeps a button from coming to stand for other advice under the user's finger.
  return h("section", { class: "card advice", id: "advice-" + a.id },
    h("div", {}, h("h2", {}, jobLink(a.job), " ", change(a)), h("p", { class: "muted" }, reason(a)),
      h("div", { class: "row" }, effect(a.time_change_s, "Ends ", time(a)), effect(a.cost_change, "Costs ", cost(a)),
        a.running > 0 && effect(1, "Stops ", count(a.running, "running task")))),
    h("div", { class: "row" }, answer("deny", "Deny"), answer("accept", "Accept", "primary")));
}

const columns = [
  ["Job", (a) => jobLink(a.job), "lead"],
  ["State", (a) => badge(a.state), "corner"],
  ["Advice", (a) => [change(a), h("small", {}, reason(a))], "full"],
  ["Ends", time, "num"],
  ["Costs", cost, "num"],
  ["Given", (a) => clock(a.at), "num"],
];

export function advicePage(frame) {
  const advised = new Map();
  let all;
  return {
    title: "Advice",
    follows({ job }) {
      if (!job?.advised || advised.get(job.job) === job.advised) return false;
      advised.set(job.job, job.advised);
      return true;
    },
    async load() {
      all = (await get("advice")).sort((a, b) => new Date(b.at) - new Date(a.at));
    },
    draw() {
      const open = all.filter((a) => a.state === "proposed"), past = all.filter((a) => a.state !== "proposed");
      return [
        heading("Advice"),
        open.length ? open.map((a) => adviceCard(frame, a))
          : card("none", "", [], empty("Nothing waits for your answer. Advice comes when a running job could do better than its plan allows.")),
        past.length > 0 && card("past", "Earlier", past.length > 100 && muted("The newest 100"), table(columns, past.slice(0, 100))),
      ];
    },
  };
}
