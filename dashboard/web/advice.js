// Advice is written for a terminal. Where the page has a control for a command, a link to that takes the command's place.

// keyArgument matches the key after a command, and not the next word of the sentence.
const keyArgument = String.raw`(?: (?!(?:or|and|to)\b)\S+?(?=[.,]?(?: |$)))?`;

// controlsForCommands has a command's pattern, its control's name, and the id of the element to go to. The first that matches counts.
const controlsForCommands = [
  ["skip(?! --)", "Skip", "stuck"],
  ["resume", "Resume", "resume"],
  [String.raw`drain --member \S+`, "Drain", "members"],
  [String.raw`dlq list(?: --app-version \S+?(?=[.,]?(?: |$)))?`, "Dead letters", "search"],
  [String.raw`dlq replay(?: --app-version \S+?(?=[.,]?(?: |$)))?`, "Replay", "search"],
  ["keys list", "Waiting keys", "waiting-search"],
  ["keys retry --error TEXT", "a search and Retry", "waiting-search"],
  [String.raw`keys retry \S+ --body FILE`, "Open", "waiting"],
  ["keys retry" + keyArgument, "Retry", "waiting-search"],
  ["keys show" + keyArgument, "Open", "waiting"],
  ["keys dead-letter", "Dead-letter", "waiting-search"],
];

const commandPattern = new RegExp(`(?:\\b([Rr]un) )?weir (?:${controlsForCommands.map(([pattern]) => `(${pattern})`).join("|")})`, "g");

function goTo(id) {
  const target = byId(id).querySelector("input, td.action button") ?? byId(id);
  target.scrollIntoView({block: "center"});
  target.focus({preventScroll: true});
}

// adviceView returns the texts and links of a piece of advice.
function adviceView(advice) {
  const parts = [];
  let done = 0;
  for (const match of advice.matchAll(commandPattern)) {
    const [command, verb, ...alternatives] = match;
    const [, name, id] = controlsForCommands[alternatives.findIndex(Boolean)];
    parts.push(advice.slice(done, match.index), {Run: "Use ", run: "use "}[verb] ?? "", button(name, "Go to " + name, () => goTo(id), "link"));
    done = match.index + command.length;
  }
  return [...parts, advice.slice(done)];
}
