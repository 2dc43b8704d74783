// Elements from plain values. A string only ever becomes a text node or an attribute's value.

function fill(element, attributes, children) {
  element.handlers = {};
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element[name] = element.handlers[name] = value;
    else if (name === "value") element.wanted = value;
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.append(...children.flat(Infinity).filter((child) => child !== false && child != null && child !== ""));
  if (element.wanted !== undefined) element.value = element.wanted;
  return element;
}

export const h = (tag, attributes, ...children) => fill(document.createElement(tag), attributes, children);
export const s = (tag, attributes, ...children) => fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// patch makes old like fresh in place, so that focus, selection and scrolling survive an update. Elements whose ids differ
// are replaced.
export function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name in { ...old.handlers, ...fresh.handlers }) old[name] = fresh.handlers[name] ?? null;
  old.handlers = fresh.handlers;
  const olds = [...old.childNodes], freshes = [...fresh.childNodes];
  freshes.forEach((child, i) => (olds[i] ? patch(olds[i], child) : old.append(child)));
  for (const child of olds.slice(freshes.length)) child.remove();
  if (fresh.wanted !== undefined && old.value !== fresh.wanted) old.value = fresh.wanted;
  if (fresh.type === "radio") old.checked = fresh.hasAttribute("checked");
}
