// Whatever comes from the broker goes into the page as a text node, and never as markup.

const $ = id => document.getElementById(id);

// visible spells out what would hide or reorder the text around it.
const visible = text => String(text).replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, c => "\\u" + c.charCodeAt(0).toString(16).padStart(4, "0"));

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.map(child => child instanceof Node ? child : visible(child)));
  return node;
}

function say(id, text) {
  if ($(id).textContent !== visible(text)) $(id).textContent = visible(text);
}

const whole = new Intl.NumberFormat("en");
const compact = new Intl.NumberFormat("en", {notation: "compact", maximumFractionDigits: 1});
const figure = n => n >= 1e6 ? compact.format(n) : whole.format(n >= 10 ? Math.round(n) : Math.round(n * 10) / 10);
const count = (n, noun) => `${whole.format(n)} ${noun}${n === 1 ? "" : "s"}`;
const clock = ms => new Date(ms).toLocaleTimeString("en-GB");
const sentence = text => text.charAt(0).toUpperCase() + text.slice(1);

function span(seconds) {
  if (seconds < 120) return Math.round(seconds) + " s";
  if (seconds < 7200) return Math.floor(seconds / 60) + " min";
  return seconds < 172800 ? Math.floor(seconds / 3600) + " h" : figure(seconds / 86400) + " days";
}

function moment(time) {
  if (time.startsWith("0001")) return "";
  const at = new Date(time);
  return at.toDateString() === new Date().toDateString() ? clock(at) : at.toLocaleString("en-GB", {dateStyle: "medium", timeStyle: "short"});
}

// button has a name by which it keeps the focus when its table is drawn again.
function button(label, name, act) {
  const node = el("button", "", label);
  node.setAttribute("aria-label", visible(name));
  node.onclick = act;
  return node;
}

// table takes columns of [heading, classes, cell]. A column whose classes have "named" shows its heading on a phone.
function table(id, spec) {
  const box = $(id), {columns, rows, empty, caption} = spec, limit = Number(box.dataset.limit ?? 10);
  const head = el("tr", "", ...columns.map(([heading, classes]) => el("th", classes, heading)));
  const body = rows.slice(0, limit).map(row => el("tr", "", ...columns.map(([heading, classes, cell]) => {
    const node = el("td", classes, cell(row));
    if (classes.includes("named")) node.dataset.label = heading;
    if (/grow|key/.test(classes)) node.title = node.textContent;
    return node;
  })));
  const next = [];
  if (rows.length) next.push(el("table", "list", ...caption ? [el("caption", "", caption)] : [], el("thead", "", head), el("tbody", "", ...body)));
  else if (empty) next.push(el("p", "empty", empty));
  if (rows.length > limit) {
    next.push(el("p", "empty", button(`Show ${Math.min(100, rows.length - limit)} more`, `Show more of ${id}`, () => {
      box.dataset.limit = limit + 100;
      table(id, spec);
    })));
  }

  const focused = box.contains(document.activeElement) && document.activeElement.getAttribute("aria-label");
  box.replaceChildren(...next);
  box.tabIndex = -1;
  if (focused) ([...box.querySelectorAll("button")].find(b => b.getAttribute("aria-label") === focused) ?? box).focus({preventScroll: true});
}

// inUse reports whether drawing an element again would lose a click, the button that a dialog returns to, or text that is being copied.
let pressing = false;
for (const type of ["pointerdown", "pointerup", "pointercancel"]) addEventListener(type, () => pressing = type === "pointerdown");
const inUse = id => pressing || document.querySelector("dialog[open]") || !getSelection().isCollapsed && $(id).contains(getSelection().anchorNode);

class Unauthorized extends Error {}

async function api(path, body) {
  const response = await fetch("api/" + path, {
    method: body ? "POST" : "GET", body: body && JSON.stringify(body),
    headers: {Authorization: "Bearer " + (sessionStorage.weirToken ?? "").replace(/[^!-~]/g, "")},
  });
  if (response.status === 401) throw new Unauthorized("The token is wrong.");
  if (!response.ok) throw new Error(sentence((await response.text()).trim()));
  return response.json();
}

// answer shows a dialog, and reports whether it was closed by a button that has a value.
function answer(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise(resolve => dialog.onclose = () => resolve(dialog.returnValue !== ""));
}

function ask(question, consequence, verb) {
  say("question", question);
  say("consequence", consequence);
  say("yes", verb);
  return answer($("confirm"));
}

let toastTimer;

// toast shows a text for some seconds, or with 0 until the next one.
function toast(text, seconds = 6) {
  say("toast", text);
  clearTimeout(toastTimer);
  if (seconds) toastTimer = setTimeout(() => say("toast", ""), seconds * 1000);
}

// act says what is under way, and then what work returns or throws.
async function act(doing, work, seconds) {
  toast(doing, 0);
  try {
    toast(await work(), seconds);
  } catch (error) {
    toast(error.message, 20);
  }
}
