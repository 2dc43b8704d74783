// What one task has printed: a running task's from its site, and an ended one's from the job's record.
import { h } from "./dom.js";
import { call, content, jobPath, list } from "./node.js";
import { badge, button, card, ended, note, site, tabs } from "./parts.js";
import { bytes } from "./words.js";

const maxShown = 256e3, maxDownload = 256e6;

export function output(frame, job) {
  let number, stream = "stdout", task, read = {};

  async function follow(into, { number, attempt }, stream) {
    for (let more = true; more && into.size < maxShown;) {
      const piece = await (await call("GET", `${jobPath(job)}/output?task=${number}&attempt=${attempt}&stream=${stream}&offset=${into.size}`)).arrayBuffer();
      into.text += into.decoder.decode(piece, { stream: true });
      into.size += piece.byteLength;
      more = piece.byteLength > 0;
    }
  }

  async function download() {
    const url = URL.createObjectURL(await content(job, task.made));
    h("a", { href: url, download: task.name + ".tar" }).click();
    setTimeout(() => URL.revokeObjectURL(url), 60000);
  }

  const choose = (value) => {
    stream = value;
    frame.refresh(true);
  };

  return {
    get number() { return task?.number; },
    open(n) {
      number = n;
      frame.refresh(true);
      document.getElementById("output").scrollIntoView({ block: "nearest", behavior: "smooth" });
    },
    // Until the user picks a task, it shows the first that failed, or else the first.
    async load({ failed }) {
      const asked = stream, which = number == null ? `state=${failed ? "failed" : ""}` : `from=${number}`;
      const [now] = await list(`${jobPath(job)}/tasks?${which}&count=1&outputs=true`);
      if (!now) return;
      number ??= now.number;
      const key = [now.number, now.attempt, asked, ended(now.state), now.ended].join();
      const next = read.key === key ? read : { key, text: "", size: 0, decoder: new TextDecoder() };
      if (!ended(now.state)) {
        // The rest of the page does not wait on a site that is out of reach.
        if (now.started) await follow(next, now, asked).then(() => (next.fault = ""), (error) => (next.fault = error.message));
      } else if (next !== read) {
        [next.text, next.size] = [await (await content(job, now[asked], maxShown)).text(), now[asked]?.size ?? 0];
      }
      [task, read] = [now, next];
    },
    draw() {
      if (!task) return null;
      const label = (name, text) => [name, text + (task[name] ? ` (${bytes(task[name].size)})` : "")];
      return card("output", ["Output of ", h("span", { class: "id" }, task.name)], tabs([label("stdout", "Output"), label("stderr", "Errors")], stream, choose),
        h("div", { class: "row" }, badge(task.state), task.site && site(task.site), task.exit_code > 0 && h("span", {}, "exit code " + task.exit_code),
          task.made?.size <= maxDownload && button(`Download its files (${bytes(task.made.size)})`, () => frame.act(download), { class: "quiet last" })),
        note("warn", task.note), note("warn", read.fault),
        h("div", { class: "log" }, h("pre", { class: !read.text && "muted" }, read.text || (ended(task.state) ? "It printed nothing here." : "Nothing yet."))),
        read.size >= maxShown && h("p", { class: "foot" }, `This is only the ${ended(task.state) ? "end" : "start"}; `, h("code", {}, "souk logs " + task.name), " prints it all."));
    },
  };
}
