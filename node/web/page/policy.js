import { h } from "./dom.js";
import { get, send } from "./node.js";
import { button, card, empty, grid, heading, muted, note, tabs } from "./parts.js";

const kinds = {
  "policy.ad": {
    label: "Buying", about: "Where and how this node buys, for each job that has no policy of its own. An edit reaches running jobs too.",
    example: 'costLimitation = 50\nrequire = memory >= 64000 && price <= 2\nplan = "balanced"',
    words: [["costLimitation", "The most that a job may cost"], ["timeWorth", "What ending an hour sooner is worth"], ["require", "What must be true of a site"],
      ["rank", "A number for each site; the highest is filled first"], ["partners", "true, or a list of the other owners who may run jobs"], ["plan", "A plan's name, in double quotes"]],
  },
  "rules.ad": {
    label: "Selling", about: "What this site sells and at what price, to every buyer.",
    example: 'admit = !partner || request_cpus <= 4\nreason = "partners get at most 4 cores a task"\nprice = base_price * (1 + load)',
    words: [["admit", "What must be true for the site to bid"], ["reason", "What a refused buyer is told"], ["price", "Credits per core-hour"], ["gpu_price", "Credits per GPU-hour"]],
  },
};

// Edits that are not saved are kept while the user looks at other pages, each with the text that it began from.
const edits = {};

export function policyPage(frame, asked) {
  const name = Object.hasOwn(kinds, asked) ? asked : "policy.ad", kind = kinds[name];
  let file, saved;

  async function save() {
    const edit = edits[name];
    file = await send("PUT", "policies/" + name, edit);
    saved = true;
    if (edits[name] === edit) delete edits[name];
    else if (edits[name]) edits[name].was = file.text;
  }

  function oninput({ target }) {
    edits[name] = { text: target.value, was: edits[name]?.was ?? file.text };
    saved = false;
    frame.draw();
  }

  return {
    title: "Policy",
    ticking: () => file,
    async load() {
      file = await get("policies/" + name).catch((error) => (error.status === 403 ? null : Promise.reject(error)));
    },
    draw() {
      if (!file) return [heading("Policy"), card("policy", "", [], empty(`The policy files of ${grid.node.name} are its operator's. To give a job your own, attach it and add the option --policy.`))];
      const edit = edits[name], disabled = !edit || frame.busy;
      return [
        heading("Policy", tabs(Object.entries(kinds).map(([file, { label }]) => [file, label]), name, (file) => (location.hash = "#/policy/" + file))),
        h("div", { class: "beside editor" },
          card("policy", name, muted(h("span", { id: "saved" }, edit ? "Not saved" : saved ? "Saved" : "")), h("p", { class: "muted" }, kind.about),
            h("textarea", { rows: 14, spellcheck: "false", autocapitalize: "off", "aria-label": name, placeholder: "// For example:\n" + kind.example, value: edit?.text ?? file.text, oninput }),
            note("bad", file.fault && `the file has a mistake, so its last good version is in force: ${file.fault}`), file.remarks.map((remark) => note("warn", remark)),
            h("code", { class: "foot" }, file.path),
            h("div", { class: "row" },
              button("Discard", () => frame.act(() => delete edits[name]), { class: "last", disabled }),
              button("Check and save", () => frame.act(save), { id: "save", class: "primary", disabled }))),
          card("words", "Attributes", [], h("dl", { class: "words" }, kind.words.map(([word, meaning]) => [h("dt", {}, h("code", {}, word)), h("dd", {}, meaning)])))),
      ];
    },
  };
}
