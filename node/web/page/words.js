// Numbers as people read them.

export const number = (n) => n.toLocaleString("en");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;
export const credits = (n) => n.toLocaleString("en", Math.abs(n) < 1 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 2 });
export const exactly = (n) => n.toLocaleString("en", { maximumFractionDigits: 6 });
export const percent = (share) => `${+(share * 100).toFixed(2)}%`;
export const sum = (values) => values.reduce((a, b) => a + b, 0);
export const sentence = (text) => (/^[a-z]+ /.test(text) ? text[0].toUpperCase() + text.slice(1) : text);

export function bytes(n) {
  const power = Math.min(Math.floor(Math.log10(n || 1) / 3), 4);
  return `${+(n / 1000 ** power).toFixed(1)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

export function duration(seconds) {
  if (seconds === 0) return "0";
  if (seconds < 0.9995) return `${+(seconds * 1000).toPrecision(seconds < 0.1 ? 2 : 3)}ms`;
  if (seconds < 59.5) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)}s`;
  const [large, small, name, lesser] = seconds < 3599.5 ? [60, 1, "m", "s"] : seconds < 86370 ? [60, 60, "h", "m"] : [24, 3600, "d", "h"];
  const n = Math.round(seconds / small);
  return `${Math.floor(n / large)}${name}` + (n % large ? ` ${n % large}${lesser}` : "");
}

export const between = (from, to) => Math.max((new Date(to ?? Date.now()) - new Date(from)) / 1000, 0);

// clock leaves out the date if that is today's.
export function clock(time) {
  const at = new Date(time), today = at.toDateString() === new Date().toDateString();
  return at.toLocaleString(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23", ...(today ? { second: "2-digit" } : { month: "short", day: "numeric" }) });
}
