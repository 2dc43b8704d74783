import { adviceCard } from "./advice.js";
import { h } from "./dom.js";
import { graph } from "./graph.js";
import { get, jobPath, list, send } from "./node.js";
import { output } from "./output.js";
import { badge, button, card, empty, ended, figures, heading, legend, muted, note, progress, remarks, site, states, table, tabs, total } from "./parts.js";
import { bidsCard, plansCard, usualPlan, wishFor } from "./quote.js";
import { timeline } from "./timeline.js";
import { between, clock, credits, duration, number, sentence } from "./words.js";

const pageSize = 10;

const siteColumns = [
  ["Site", (n) => site(n.site), "lead"],
  ["Done", (n) => number(n.done), "num"],
  ["Running", (n) => number(n.running), "num"],
  ["Waiting", (n) => number(n.waiting), "num"],
  ["Why", (n) => muted(sentence(n.why)), "full"],
];

// tasks is a page of a job's tasks, of one step and one state if those are chosen.
function tasks(frame, job, out) {
  let rows, step = "", state = "", starts = [0];
  const change = (how) => (value) => {
    how(value);
    frame.refresh(true);
  };
  const narrow = (how) => change((value) => {
    how(value);
    starts = [0];
  });
  const columns = [
    ["Task", (t) => button(t.name, null, { class: "quiet id" }), "lead"],
    ["State", (t) => badge(t.state), "corner"],
    ["Site", (t) => (t.site ? site(t.site) : "–")],
    ["Started", (t) => (t.started ? clock(t.started) : "–"), "num"],
    ["Took", (t) => (t.started ? duration(between(t.started, t.ended)) : "–"), "num"],
    ["Attempt", (t) => t.attempt, "num minor"],
    ["Exit", (t) => t.exit_code ?? "–", "num minor"],
  ];
  const chooseStep = narrow((name) => (step = name));
  return {
    get step() { return step; },
    chooseStep,
    async load() {
      rows = await list(`${jobPath(step ? `${job}.${step}` : job)}/tasks?from=${starts.at(-1)}&count=${pageSize + 1}&state=${state}`);
    },
    draw: (counts) => card("tasks", step ? "Tasks of " + step : "Tasks",
      [step && button("All steps", () => chooseStep(""), { class: "quiet" }),
        tabs([["", "All"], ...states.filter((s) => counts[s] || s === state).map((s) => [s, sentence(s + " ")])], state, narrow((value) => (state = value)))],
      rows.length === 0 ? empty("There is none.")
        : table(columns, rows.slice(0, pageSize), (t) => ({ class: "pickable" + (t.number === out.number ? " picked" : ""), onclick: () => out.open(t.number) })),
      (starts.length > 1 || rows.length > pageSize) && h("div", { class: "foot row" },
        button("Previous", change(() => starts.pop()), { class: "last", disabled: starts.length === 1 }),
        button("Next", change(() => starts.at(-1) < rows[pageSize].number && starts.push(rows[pageSize].number)), { id: "next", disabled: rows.length <= pageSize }))),
  };
}

// replanning offers new plans for the tasks that have not started.
function replanning(frame, job) {
  let quote, picked, budget = "";
  const pick = (row) => {
    picked = row;
    frame.draw();
  };
  async function follow(wishes) {
    if (budget.trim() && !/^\s*\d+(\.\d+)?\s*$/.test(budget)) throw new Error("the budget must be a number of credits, such as 3.6");
    await send("POST", jobPath(job) + "/replan", { ...wishes, ...(budget.trim() && { budget: +budget }) });
    quote = null;
  }
  async function ask() {
    quote = await get(jobPath(job) + "/quote");
    picked = usualPlan(quote);
  }
  return {
    ask: () => frame.act(ask),
    draw: (status) => quote && !ended(status.state) && [
      plansCard(quote, picked, pick, h("div", { class: "row" },
        button("Leave it", () => frame.act(() => (quote = null))),
        button("Follow this plan", () => frame.act(() => follow(wishFor(quote, picked))), { id: "follow", class: "primary", disabled: frame.busy }))),
      status.budget != null && card("budget", "", [], h("div", { class: "row" },
        h("label", { class: "choice" }, "Budget", h("input", { inputmode: "decimal", placeholder: credits(status.budget), value: budget, oninput: (event) => (budget = event.target.value) })),
        button("Change the budget", () => frame.act(() => follow({})), { disabled: frame.busy }))),
      bidsCard(quote),
    ],
  };
}

export function jobPage(frame, id) {
  const path = jobPath(id), out = output(frame, id), rows = tasks(frame, id, out), replan = replanning(frame, id);
  let status, why, times, steps, surveyed;

  // These read every task, so they keep a pace of their own, and the rest of the page does not wait for them.
  const survey = frame.loader(async () => {
    const { workflow, revision, state } = status, version = ended(state) && state + revision;
    if (version && version === surveyed) return;
    [times, steps] = await Promise.all([get(path + "/timeline"), workflow && list(path + "/steps")]);
    surveyed = version;
  });

  const verb = (name, text, question) => button(text, () => (!question || confirm(question)) && frame.act(() => send("POST", `${path}/${name}`)),
    { id: name, class: question && "danger", disabled: frame.busy });

  const remove = () => confirm(`Remove ${id}${status.unfetched ? ", and its files, which have not been fetched" : ""}?`) && frame.act(async () => {
    await send("DELETE", `${path}?force=${status.unfetched}`);
    location.hash = "#/jobs";
  });

  const tools = ({ state, counts }) => (ended(state)
    ? [state !== "done" && verb("retry", "Retry"), button("Remove", remove, { id: "remove", class: "danger", disabled: frame.busy })]
    : state !== "cancelling" && [
      counts.pending > 0 && button("Change plan", replan.ask, { id: "replan", class: status.asks && "primary", disabled: frame.busy }),
      state === "suspended" ? verb("continue", "Continue") : verb("suspend", "Suspend"), verb("cancel", "Cancel", `Cancel ${id}?`)]);

  return {
    title: id,
    follows: (event) => event.job?.job === (status?.job ?? id),
    ticking: () => status && !ended(status.state),
    async load() {
      status = await get(path);
      survey();
      [why] = await Promise.all([get(path + "/explanation"), rows.load(), out.load(status.counts)]);
    },
    draw() {
      const { counts } = status;
      return [
        heading([h("span", { class: "id" }, status.job), " ", h("span", { class: "name", id: "name" }, status.name), " ", h("span", { id: "state" }, badge(status.state))], tools(status)),
        h("div", { class: "notes" },
          note(status.asks ? "warn" : "info", status.waits && "it waits: " + status.waits), [status.remark, ...(remarks.get(id) ?? [])].map((remark) => note("warn", remark)),
          (status.proposals ?? []).map((a) => adviceCard(frame, a)), replan.draw(status)),
        figures(
          ["Tasks done", number(counts.done), "of " + number(total(counts))],
          ["Cost in credits", credits(status.cost), status.budget != null && "of " + credits(status.budget)],
          [status.ended ? "Took" : "So far", duration(between(status.submitted, status.ended))],
          status.ended ? ["Exit code", String(status.exit_code)] : ["Time left", status.eta_s == null ? "–" : duration(status.eta_s)]),
        card("timeline", "Timeline", legend(...states.filter((s) => counts[s]).map((s) => [s, `${number(counts[s])} ${s}`])), progress(counts), times ? timeline(times, out.open) : empty("Loading…")),
        steps?.length > 0 && card("graph", "Workflow", muted("Pick a step for its tasks"), graph(steps, rows.step, rows.chooseStep)),
        total(counts) > 1 && rows.draw(counts),
        out.draw(),
        card("why", "Why it is where it is", muted(/^\d+$/.test(why.plan) ? "Follows a picked plan" : "Follows the plan " + why.plan),
          h("p", {}, why.summary, " ", why.forecast, status.unfetched && [" ", h("code", {}, "souk get " + status.job), " fetches its files."]),
          why.sites.length > 0 && table(siteColumns, why.sites)),
      ];
    },
  };
}
