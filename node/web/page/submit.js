import { h } from "./dom.js";
import { get, send, upload } from "./node.js";
import { button, card, heading, muted, note, remarks } from "./parts.js";
import { bidsCard, plansCard, usualPlan, wishFor } from "./quote.js";
import { bytes } from "./words.js";

// A file is read whole to be summed.
const maxFile = 256e6, maxText = 4e6;

// The form is kept while the user looks at other pages.
const form = { name: "", text: "", files: [], usual: {}, more: [] };

const usual = [
  ["name", "Name", "fit"], ["array", "Tasks", "1-100"], ["cpus", "Cores each", "1"],
  ["time", "Time limit", "1h30m"], ["estimate", "Estimate", "70s"], ["budget", "Budget", "credits"],
];

// These need the user's folder, or are settled by picking a plan.
const unoffered = ["send", "send-each", "via", "plan", ...usual.map(([name]) => name)];

// localTime is the present in RFC 3339 with this browser's offset, by which "22:00" is read.
function localTime() {
  const offset = -new Date().getTimezoneOffset(), clock = new Date(Math.abs(offset) * 60000).toISOString().slice(11, 16);
  return new Date(Date.now() + offset * 60000).toISOString().replace("Z", (offset < 0 ? "-" : "+") + clock);
}

export function submitPage(frame) {
  let options, offer, edits = 0;

  // Plans are for the job as it was when they were asked for.
  const edit = (change) => (event) => {
    change(event.target);
    offer = null;
    edits++;
    frame.draw();
  };

  const chosen = (take) => (event) => {
    const files = [...event.target.files];
    event.target.value = "";
    frame.act(async () => {
      for (const file of files) await take(file);
      offer = null;
    });
  };

  async function open(file) {
    if (file.size > maxText) throw new Error(`${file.name} is over ${bytes(maxText)}; submit it from the command line`);
    [form.name, form.text] = [file.name, await file.text()];
  }

  async function attach(file) {
    if (file.size > maxFile) throw new Error(`${file.name} is over ${bytes(maxFile)}; send it from the command line`);
    form.files = [...form.files.filter((f) => f.name !== file.name), file];
  }

  async function ask() {
    const asked = edits, files = [];
    const settings = [...Object.entries(form.usual).map(([name, value]) => ({ name, value: value.trim() })), ...form.more].filter((o) => o.value);
    for (const file of form.files) files.push(await upload(file));
    const reading = await send("POST", "specs", { name: form.name, text: form.text, files, options: settings, now: localTime() });
    const quote = await send("POST", "quotes", reading.spec);
    if (asked !== edits) return;
    offer = { ...reading, quote, picked: usualPlan(quote, reading.spec.plan) };
    frame.draw();
    document.getElementById("plans")?.scrollIntoView({ block: "nearest" });
  }

  async function submit() {
    const sent = await send("POST", "jobs", { ...offer.spec, ...wishFor(offer.quote, offer.picked) });
    remarks.set(sent.job, sent.remarks);
    location.hash = "#/jobs/" + encodeURIComponent(sent.job);
  }

  const picker = (text, name, take, multiple) => h("label", { class: "button" }, text, h("input", { type: "file", class: "hidden", name, multiple, onchange: chosen(take) }));
  const plain = { spellcheck: "false", autocapitalize: "off", autocomplete: "off" };

  function extra(setting) {
    const option = options.find((o) => o.name === setting.name);
    return h("div", { class: "option" },
      h("label", {}, h("code", {}, "--" + option.name),
        option.arg && h("input", { ...plain, name: option.name, placeholder: option.arg, value: setting.value, oninput: edit((input) => (setting.value = input.value)) })),
      muted(option.help), button("Remove", edit(() => form.more.splice(form.more.indexOf(setting), 1)), { class: "quiet" }));
  }

  const add = (select) => form.more.push({ name: select.value, value: options.find((o) => o.name === select.value).arg ? "" : "true" });

  const onsubmit = (event) => {
    event.preventDefault();
    frame.act(ask);
  };

  const pick = (row) => {
    offer.picked = row;
    frame.draw();
  };

  return {
    title: "Submit",
    async load() {
      options ??= await get("options");
    },
    draw: () => [
      heading("Submit a job"),
      card("form", "", [], h("form", { onsubmit },
        h("label", {}, "Commands, a script or a workflow", form.name && muted(" from " + form.name),
          h("textarea", {
            ...plain, name: "text", required: true, rows: Math.min(Math.max(form.text.split("\n").length, 3), 20), placeholder: 'echo "task $SOUK_TASK ran at $SOUK_SITE"',
            value: form.text, oninput: edit((area) => (form.text = area.value) || (form.name = "")),
          })),
        h("div", { class: "fields" }, usual.map(([name, label, example]) => h("label", {}, label,
          h("input", { ...plain, name, placeholder: example, title: options.find((o) => o.name === name)?.help, value: form.usual[name] ?? "", oninput: edit((input) => (form.usual[name] = input.value)) })))),
        h("div", {}, form.more.map(extra), form.files.map((file) => h("div", { class: "option" }, h("code", {}, file.name), muted(bytes(file.size)),
          button("Remove", edit(() => form.files.splice(form.files.indexOf(file), 1)), { class: "quiet" })))),
        h("div", { class: "row" },
          picker("Open a script", "script", open), picker("Attach files", "files", attach, true),
          h("select", { "aria-label": "Add an option", value: "", onchange: edit(add) }, h("option", { value: "" }, "Add an option"),
            options.filter((o) => !unoffered.includes(o.name)).map((o) => h("option", { value: o.name, title: o.help }, "--" + o.name))),
          h("button", { id: "ask", class: "last" + (offer ? "" : " primary"), disabled: frame.busy }, offer ? "Ask again" : "Ask for bids")))),
      offer && [
        (offer.remarks ?? []).map((remark) => note("warn", remark)),
        plansCard(offer.quote, offer.picked, pick, button("Submit with this plan", () => frame.act(submit), { id: "submit", class: "primary", disabled: frame.busy })),
        bidsCard(offer.quote),
      ],
    ],
  };
}
