import { h } from "./dom.js";
import { get, list } from "./node.js";
import { badge, card, empty, figures, grid, heading, site, table, tabs } from "./parts.js";
import { clock, credits, duration, exactly, number, sum } from "./words.js";

const maxRows = 50, periods = [[1, "Day"], [7, "Week"], [30, "Month"]];

const amount = (field) => (b) => (b[field] ? exactly(b[field]) : "–");

const balanceColumns = [
  ["Site", (b) => [site(b.peer), b.owner !== grid.node.owner && h("small", {}, "owned by " + b.owner)], "lead"],
  ["Bought", amount("bought"), "num"],
  ["Sold", amount("sold"), "num"],
  ["It owes", (b) => [amount("owes")(b), b.disputed > 0 && h("small", { class: "trouble" }, exactly(b.disputed) + " disputed")], "num"],
  ["We owe", amount("owed"), "num"],
];

const entryColumns = [
  ["Job", (e) => [h("span", { class: "id" }, e.job), h("small", { class: "clip", title: e.command.join(" ") }, e.user && e.user + ": ", e.command.join(" "))], "lead"],
  ["Side", (e) => badge(e.side), "corner"],
  ["With", (e) => [site(e.peer), e.run_as && h("small", {}, "ran as " + e.run_as)]],
  ["Attempts", (e) => number(e.attempts), "num minor"],
  ["Task time", (e) => duration(e.seconds), "num"],
  ["Charge", (e) => exactly(e.charge), "num"],
  ["Changed", (e) => clock(e.at), "num minor"],
];

export function ledgerPage(frame) {
  let balances, entries, days = 1;
  const choose = (value) => {
    days = value;
    frame.refresh(true);
  };
  return {
    title: "Ledger",
    follows: (event) => event.job || event.peers,
    async load() {
      [balances, entries] = await Promise.all([get("balances"), list("ledger?since=" + new Date(Date.now() - days * 864e5).toISOString())]);
      entries.sort((a, b) => Date.parse(b.at) - Date.parse(a.at));
    },
    draw() {
      const all = (field) => credits(sum(balances.map((b) => b[field])));
      return [
        heading("Ledger"),
        figures(["Credits bought", all("bought")], ["Credits sold", all("sold")], ["Partners owe", all("owes")], ["We owe", all("owed")]),
        card("balances", "Balances", [], balances.length ? table(balanceColumns, balances) : empty("Nothing has been bought or sold yet.")),
        card("entries", "Contracts", tabs(periods, days, choose),
          entries.length ? table(entryColumns, entries.slice(0, maxRows)) : empty("None has changed in that time."),
          entries.length > maxRows && h("p", { class: "foot" }, `The newest ${maxRows} of ${number(entries.length)}; `, h("code", {}, "souk ledger --csv"), " lists them all.")),
      ];
    },
  };
}
