// Tables. A column is [heading, classes, cell], and one whose classes have "named" shows its heading on a phone.

const firstRows = 10, moreRows = 100;

// table draws rows into an element. With showAll it has no "Show more" button.
function table(id, contents) {
  const box = byId(id), {columns, rows, empty, caption, showAll} = contents;
  const limit = showAll ? rows.length : Number(box.dataset.limit ?? firstRows);
  const parts = [];
  if (rows.length) {
    const head = element("tr", "", ...columns.map(([heading, classes]) => element("th", classes, heading)));
    const body = rows.slice(0, limit).map(row => tableRow(columns, row));
    parts.push(element("table", "list", ...caption ? [element("caption", "", caption)] : [], element("thead", "", head), element("tbody", "", ...body)));
  } else if (empty) {
    parts.push(element("p", "empty", empty));
  }
  if (rows.length > limit) {
    const more = button(`Show ${Math.min(moreRows, rows.length - limit)} more`, `Show more of ${id}`, () => {
      box.dataset.limit = limit + moreRows;
      table(id, contents);
    });
    parts.push(element("p", "empty", `Showing ${whole.format(limit)} of ${whole.format(rows.length)}. `, more));
  }
  replaceKeepingFocus(box, parts);
}

// liveTable is table for one that is drawn again every second. It waits while the user is at work in it.
function liveTable(id, contents) {
  if (!inUse(id)) table(id, contents);
}

function tableRow(columns, row) {
  return element("tr", "", ...columns.map(([heading, classes, cell]) => {
    const node = element("td", classes, cell(row));
    if (classes.includes("named")) node.dataset.label = heading;
    return node;
  }));
}

// abridged returns a text as it is if that is all that is shown. Otherwise it returns a button that shows it in full.
function abridged(title, text, shown) {
  if (shown === text) return text;
  return button(shown, `Show the whole ${title.toLowerCase()}: ${shown}`, () => showInFull(title, text), "abridged");
}

// shorten keeps so many characters at the start and at the end of a text.
function shorten(text, start, end = 0) {
  const characters = [...text];
  if (characters.length <= start + end + 1) return text;
  return [...characters.slice(0, start), "…", ...characters.slice(characters.length - end)].join("");
}

// keyCell shows a key as weir has spelled it, which is how a search takes it. Long keys often differ only at their end.
const keyCell = key => key ? abridged("Key", key, shorten(key, 22, 13)) : "(none)";

// errorCell shows the line that names an error, where weir has found one.
const errorCell = (error, line) => abridged("Error", error, shorten(line || error.split("\n")[0], 100));
