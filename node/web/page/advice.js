import { h } from "./dom.js";
import { get, send } from "./node.js";
import { badge, button, card, empty, heading, jobLink, muted, site, table } from "./parts.js";
import { clock, count, credits, duration, sentence } from "./words.js";

// waiting is the ids of the advice that waits for an answer.
export const waiting = new Set();

const time = ({ time_change_s: change }) => (change ? `${duration(Math.abs(change))} ${change < 0 ? "sooner" : "later"}` : "no sooner");
const cost = ({ cost_change: change }) => (change ? `${credits(Math.abs(change))} credits ${change < 0 ? "less" : "more"}` : "the same");
const sites = (names) => [names].flat().map((name, i) => [i > 0 && ", ", site(name)]);
const move = (a) => [count(a.tasks, "task"), a.from?.length > 0 && [" from ", sites(a.from)], a.to?.length > 0 && [" to ", sites(a.to)]];

export function adviceCard(frame, a) {
  const answer = (verb, text, kind) =>
    button(text, () => frame.act(() => send("POST", `advice/${encodeURIComponent(a.id)}/${verb}`)), { name: verb, class: kind, disabled: frame.busy });
  const effect = (change, verb, text) => h("span", { class: "effect " + (change < 0 ? "gain" : change > 0 ? "loss" : "") }, verb, h("b", {}, text));
  // The id keeps a button from coming to stand for other advice under the user's finger.
  return h("section", { class: "card advice", id: "advice-" + a.id },
    h("div", {}, h("h2", {}, jobLink(a.job), ": move ", move(a)), h("p", { class: "muted" }, sentence(a.reason || a.cause)),
      h("div", { class: "row" }, effect(a.time_change_s, "Ends ", time(a)), effect(a.cost_change, "Costs ", cost(a)))),
    h("div", { class: "row" }, answer("deny", "Deny"), answer("accept", "Accept", "primary")));
}

const columns = [
  ["Job", (a) => jobLink(a.job), "lead"],
  ["State", (a) => badge(a.state), "corner"],
  ["Move", (a) => [move(a), h("small", {}, sentence(a.reason || a.cause))], "full"],
  ["Ends", time, "num"],
  ["Costs", cost, "num"],
  ["Given", (a) => clock(a.at), "num"],
];

export function advicePage(frame) {
  let all;
  return {
    title: "Advice",
    follows: (event) => event.advice,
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
