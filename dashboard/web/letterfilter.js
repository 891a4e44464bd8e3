// The filter of the dead letters. Each part that is on is shown, and can be taken off.

// letterFilter is what the list is narrowed to. Its fields are those of the API.
let letterFilter = {};

// filterParts has the words for each field, and the id of its input if it has one.
const filterParts = {
  key: {input: "key", words: key => `the key ${key}`},
  key_part: {input: "key", words: part => `“${part}” in the key`},
  error: {input: "text", words: text => `“${text}” in the error`},
  pattern: {words: pattern => `the error “${pattern}”`},
  reason: {input: "reason", words: reason => `the reason ${reason}`},
  version: {words: version => `the version ${version}`},
  since: {input: "age", words: time => `a failure since ${moment(time)}`},
  replay_id: {words: () => "a new failure after the replay"},
};

const filterWords = field => filterParts[field].words(letterFilter[field]);

function typedLetterFilter() {
  const age = byId("age").value;
  return {
    ...typedKey("key"), error: byId("text").value.trim(), reason: byId("reason").value,
    since: age && new Date(Date.now() - age * 1000).toISOString(),
  };
}

// narrowLetters changes some fields of the filter, and shows the first page. An empty value takes its field off.
function narrowLetters(changes) {
  letterFilter = Object.fromEntries(Object.entries({...letterFilter, ...changes}).filter(([, value]) => value));
  for (const {input} of Object.values(filterParts).filter(part => part.input)) {
    const field = Object.keys(letterFilter).find(field => filterParts[field].input === input);
    if (field !== "since") byId(input).value = letterFilter[field] ?? "";
  }
  const chips = Object.keys(letterFilter).map(field => button(filterWords(field) + " ✕", "Remove the filter on " + filterWords(field), () => {
    narrowLetters({[field]: ""});
    byId("find").focus();
  }, "chip"));
  byId("filters").replaceChildren(...chips.length ? ["Only those with", ...chips] : []);
  turnLetterPage([]);
}

// showOnly replaces the whole filter.
function showOnly(filter) {
  letterFilter = {};
  narrowLetters(filter);
}

// isFilterAsTyped is false while a search has been typed and not yet made.
function isFilterAsTyped() {
  const typed = typedLetterFilter();
  return ["key", "key_part", "error"].every(field => (typed[field] || "") === (letterFilter[field] ?? ""));
}

byId("search").onsubmit = byId("key-match").onchange = byId("reason").onchange = byId("age").onchange = event => {
  event.preventDefault();
  narrowLetters(typedLetterFilter());
};
byId("key").oninput = byId("text").oninput = () => byId("replay-all").disabled = true;
