// Calls to the node's API. The key stays in this tab's session storage, which unlike a cookie belongs to one port, and is
// never sent: each request carries a pass that is good for it alone, until the node next stops.

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
  get locked() { return this.status === 401; }
  get away() { return [0, 503].includes(this.status); }
}

// life is what the node last said of its port's.
let life;

export const setKey = (key) => sessionStorage.setItem("key", key);

const hex = (bytes) => [...new Uint8Array(bytes)].map((b) => b.toString(16).padStart(2, "0")).join("");

async function passFor(method, url, body) {
  const key = sessionStorage.getItem("key"), text = new TextEncoder();
  if (!key || !life) return "";
  const sum = hex(await crypto.subtle.digest("SHA-256", text.encode(typeof body === "string" ? body : "")));
  const signer = await crypto.subtle.importKey("raw", text.encode(key), { name: "HMAC", hash: "SHA-256" }, false, ["sign"]);
  const request = [life, method, decodeURIComponent(url.pathname), url.search.slice(1), sum].join("\n");
  return sum + "." + hex(await crypto.subtle.sign("HMAC", signer, text.encode(request)));
}

// call returns a successful response, or throws a Refusal.
export async function call(method, path, { headers, ...rest } = {}) {
  const url = new URL("/v1/" + path, location.origin);
  const attempt = async () => fetch(url, { method, headers: { ...headers, Authorization: "Bearer " + await passFor(method, url, rest.body) }, ...rest })
    .catch(() => { throw new Refusal("the node does not answer", 0); });
  let response = await attempt();
  if (response.status === 401 && (life = /life="(\w+)"/.exec(response.headers.get("WWW-Authenticate"))?.[1])) response = await attempt();
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({}));
  throw new Refusal(answer.error ?? `the node answered ${response.status}`, response.status);
}

export const get = async (path) => (await call("GET", path)).json();

export async function send(method, path, value) {
  const text = await (await call(method, path, { body: JSON.stringify(value) })).text();
  return text ? JSON.parse(text) : null;
}

export const list = async (path) => (await (await call("GET", path)).text()).split("\n").filter(Boolean).map((line) => JSON.parse(line));

export const jobPath = (id) => "jobs/" + encodeURIComponent(id);

// upload stores a file at the node, and returns what a job names it by.
export async function upload(file) {
  const sum = hex(await crypto.subtle.digest("SHA-256", await file.arrayBuffer()));
  await call("PUT", "files/" + sum, { body: file });
  return { name: file.name, size: file.size, sum };
}

// content returns the bytes of a task's output or files, or only so many of the last.
export async function content(job, ref, last = Infinity) {
  if (!ref?.sum) return new Blob([Uint8Array.from(atob(ref?.data ?? ""), (c) => c.charCodeAt(0))]);
  const headers = ref.size > last ? { Range: `bytes=-${last}` } : {};
  return (await call("GET", `files/${encodeURIComponent(ref.sum)}?job=${encodeURIComponent(job)}`, { headers })).blob();
}

// events yields the node's events, a burst at a time, until the stream ends. EventSource cannot send a header.
export async function* events(signal) {
  const reader = (await call("GET", "events", { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done;) {
    const frames = (rest + read.value).split("\n\n");
    rest = frames.pop();
    yield frames.filter((frame) => frame.startsWith("data: ")).map((frame) => JSON.parse(frame.slice(6)));
  }
}
