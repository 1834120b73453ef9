// DOM construction. Strings become only text nodes, so no name can be parsed as markup.

/** `createElement("p.hint", {id: "x", onclick}, "text", node)`. The attributes are optional. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.replace("svg:", "").split(".");
  const node = selector.startsWith("svg:")
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  if (classes.length) node.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name.slice(2), value);
    else if (value != null && value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  setChildren(node, children);
  return node;
}

export function setChildren(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
}

/** Skips unchanged text, so that a selection survives and a live region stays silent. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const createButton = (content, onclick, classes = "") =>
  createElement(`button${classes}`, { type: "button", onclick }, content);

export const createCard = (title, ...children) =>
  createElement("section.card", { "aria-label": title }, createElement("h2", title), children);

/** `options` are `[value, text]` pairs. */
export function createSelect(label, options, onChange) {
  const onchange = (event) => onChange(event.target.value);
  return createElement(
    "select",
    { "aria-label": label, onchange },
    options.map(([value, text]) => createElement("option", { value }, text)),
  );
}

export function downloadBlob(blob, fileName) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
