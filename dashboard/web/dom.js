// Building the page. Whatever comes from the broker goes into it as a text node, and never as markup.

const byId = id => document.getElementById(id);

// visible spells out what would hide or reorder the text around it.
const visible = text => String(text).replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, hidden => "\\u" + hidden.charCodeAt(0).toString(16).padStart(4, "0"));

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.map(child => child instanceof Node ? child : visible(child)));
  return node;
}

// say sets an element's text. It leaves the same text alone, so that a selection lasts.
function say(id, text) {
  if (byId(id).textContent !== visible(text)) byId(id).textContent = visible(text);
}

// fill sets an element's children, and likewise leaves them alone if they read the same.
function fill(id, children) {
  const fresh = element("div", "", ...children);
  if (byId(id).textContent !== fresh.textContent) replaceKeepingFocus(byId(id), [...fresh.childNodes]);
}

// replaceKeepingFocus sets an element's children. If a button had the focus, the new one of its name gets it.
function replaceKeepingFocus(box, children) {
  const nameOf = node => node.getAttribute("aria-label");
  const namesakes = name => [...box.querySelectorAll("button")].filter(node => nameOf(node) === name);
  const name = box.contains(document.activeElement) && nameOf(document.activeElement);
  const place = namesakes(name).indexOf(document.activeElement);
  box.replaceChildren(...children);
  box.tabIndex = -1;
  if (name) (namesakes(name)[place] ?? box).focus({preventScroll: true});
}

// button has a name by which it keeps the focus when its table is drawn again.
function button(label, name, onClick, className = "") {
  const node = element("button", className, label);
  node.type = "button";
  node.setAttribute("aria-label", visible(name));
  node.onclick = onClick;
  return node;
}

const pill = (text, tone) => element("span", "pill " + tone, text);

// terms returns the children of a description list, for the pairs of name and value that have a value.
const terms = pairs => pairs.filter(([, value]) => value).flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)]);

const isDialogOpen = () => document.querySelector("dialog[open]") !== null;

let isPressing = false;
for (const type of ["pointerdown", "pointerup", "pointercancel"]) addEventListener(type, () => isPressing = type === "pointerdown");

// inUse reports whether drawing an element again would lose a click, the button that a dialog returns to, or text that is being copied.
function inUse(id) {
  const isSelected = !getSelection().isCollapsed && byId(id).contains(getSelection().anchorNode);
  return isPressing || isSelected || isDialogOpen();
}

// typedKey returns the API's fields for a search by key. Beside its input is a choice between the whole key and a part.
function typedKey(id) {
  const text = byId(id).value.trim() || undefined, isWhole = byId(id + "-match").value === "whole";
  return {key: isWhole ? text : undefined, key_part: isWhole ? undefined : text};
}
