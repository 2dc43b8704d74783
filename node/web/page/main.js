// The frame around the pages, and the loop that keeps them live.
//
// A page is a function of the frame and its address's parts. It returns {title, draw} and perhaps load, which fetches what
// draw needs; follows, which says whether an event calls for another load; and ticking, which says whether time alone does.
import { h, patch } from "./dom.js";
import { events, setKey } from "./node.js";
import { paced, pause } from "./pace.js";
import { button, card, empty, grid, note } from "./parts.js";
import { sum } from "./words.js";
import { advicePage } from "./advice.js";
import { ganttPage } from "./gantt.js";
import { jobPage } from "./job.js";
import { jobsPage } from "./jobs.js";
import { ledgerPage } from "./ledger.js";
import { policyPage } from "./policy.js";
import { sitesPage } from "./sites.js";
import { submitPage } from "./submit.js";

const pages = new Map([
  ["sites", ["Sites", sitesPage]],
  ["jobs", ["Jobs", (frame, id) => (id ? jobPage(frame, id) : jobsPage(frame))]],
  ["submit", ["Submit", submitPage]],
  ["advice", ["Advice", advicePage]],
  ["gantt", ["Gantt", ganttPage]],
  ["policy", ["Policy", policyPage]],
  ["ledger", ["Ledger", ledgerPage]],
]);

// waiting counts, by job, the advice that waits for an answer.
const waiting = new Map();
const proposed = () => sum([...waiting.values()]);

let link = "connecting", frame, stream;

class Frame {
  faults = new Map();
  refresh = this.loader(async () => {
    await this.page.load?.();
    this.loaded = true;
  });

  constructor(section, parts) {
    this.section = section;
    this.page = pages.get(section)[1](this, ...parts);
    this.loaded = !this.page.load;
  }

  draw() {
    if (this === frame) draw();
  }

  // loader returns a paced function that loads and draws, while this is the page in view.
  loader(load) {
    return paced(async () => {
      if (this !== frame) return;
      try {
        await load();
        this.faults.delete(load);
      } catch (error) {
        if (!error.away) this.faults.set(load, error.message);
      }
      this.draw();
    });
  }

  // act does what the user asked for, one thing at a time, and shows why if that fails.
  async act(action) {
    if (this.busy) return;
    [this.busy, this.refusal] = [true, ""];
    this.draw();
    try {
      await action();
    } catch (error) {
      this.refusal = error.status === 0 ? "the node went away, and may have done what was asked; look before you try again" : error.message;
    }
    this.busy = false;
    this.draw();
    this.refresh(true);
  }
}

function locked() {
  const enter = (event) => {
    event.preventDefault();
    setKey(event.target.elements.key.value.trim().replace(/.*#key=/, ""));
    listen();
  };
  return h("main", { id: "locked" }, card("key", "This tab needs your key", [],
    h("p", {}, "Run ", h("code", {}, "souk web"), " where the node is, and open the address that it prints, or paste it here."),
    h("form", { class: "row", onsubmit: enter },
      h("input", { name: "key", type: "password", autocomplete: "off", required: true, "aria-label": "Address or key", placeholder: "Address or key" }),
      h("button", { class: "primary" }, "Open"))));
}

function content() {
  const dismiss = () => {
    frame.refusal = "";
    draw();
  };
  return h("main", { id: "page" + location.hash, "aria-busy": String(!!frame.busy) },
    h("div", { class: "notes" },
      link === "away" && note("warn", "the node does not answer. This is the last that was known; the page goes on when it is back."),
      [...new Set(frame.faults.values())].map((fault) => note("bad", fault))),
    frame.loaded && grid.node ? frame.page.draw() : frame.faults.size === 0 && link !== "away" && empty("Loading…"),
    frame.refusal && h("div", { class: "toast" }, note("bad", frame.refusal, button("Close", dismiss))));
}

function draw() {
  const { node } = grid, open = link !== "locked";
  document.title = [open && frame.page.title, node?.name, "Souk"].filter(Boolean).join(" · ");
  patch(document.getElementById("app"), h("div", { id: "app" },
    h("header", {},
      h("a", { class: "brand", href: "#/sites" }, h("img", { src: "icon.svg", alt: "" }), "Souk"),
      h("nav", {}, open && [...pages].map(([section, [title]]) => h("a", { href: "#/" + section, "aria-current": section === frame.section && "page" },
        title, section === "advice" && waiting.size > 0 && h("span", { class: "count" }, proposed())))),
      h("span", { class: "link " + link }, node && h("b", {}, (node.user ? node.user + " at " : "") + node.name), h("span", { id: "link" }, link))),
    open ? content() : locked()));
}

// listen follows the event stream while the tab is in view: a browser has few connections for one host.
async function listen() {
  stream?.abort();
  const { signal } = (stream = new AbortController());
  while (!signal.aborted && !document.hidden) {
    let fresh = true, next = "away";
    try {
      for await (const burst of events(signal)) {
        const before = proposed();
        if (fresh) {
          waiting.clear();
          frame.faults.delete(listen);
        }
        for (const event of burst) {
          Object.assign(grid, event.node && { node: event.node }, event.peers && { peers: event.peers });
          if (event.job?.proposals) waiting.set(event.job.job, event.job.proposals.length);
          else waiting.delete(event.job?.job);
        }
        if (fresh || burst.some((event) => frame.page.follows?.(event))) frame.refresh();
        if (fresh || proposed() !== before || burst.some((event) => !event.job)) {
          [link, fresh] = ["live", false];
          draw();
        }
      }
    } catch (error) {
      if (error.locked) next = "locked";
      else if (error.status === 429) frame.faults.set(listen, error.message);
    }
    if (signal.aborted) return;
    link = next;
    draw();
    if (link === "locked") return;
    await pause(1000);
  }
}

function route() {
  const key = /^#key=(\w+)/.exec(location.hash)?.[1];
  if (key) {
    setKey(key);
    history.replaceState(null, "", "#/sites");
  }
  const [section, ...parts] = location.hash.slice(2).split("/");
  frame = new Frame(pages.has(section) ? section : "sites", parts.map((part) => new URLSearchParams("p=" + part).get("p")));
  draw();
  scrollTo(0, 0);
  frame.refresh();
  if (key || !stream) listen();
}

addEventListener("hashchange", route);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", listen);
setInterval(() => link === "live" && !document.hidden && frame.page.ticking?.() && frame.refresh(), 1000);
route();
