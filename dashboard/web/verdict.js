// The verdict and the figures, or "Unknown" when the data is too old for one.

function showWord(verdict, group) {
  document.title = visible([sentence(verdict), group, "weir"].filter(Boolean).join(" · "));
  byId("verdict").className = "card wide " + (tones[verdict] ?? "bad");
  say("word", sentence(verdict));
}

function showVerdict(status) {
  showWord(status.verdict, status.group);
  say("summary", sentence(status.summary));
  fill("advice", adviceView(status.findings[0]?.advice ?? ""));
  fill("also", status.findings.slice(1).map(finding => element("li", "", sentence(finding.text))));
  showDetails(status.unknown.map(what => "Cannot read " + what).join("\n"));
  showStaleness("");
}

// showUnknown takes the place of a verdict that can no longer be checked. update is the last that has come, if any.
function showUnknown(update, age, isServerSilent) {
  const status = update?.status;
  showWord("unknown", update?.group);
  const why = isServerSilent ? "The process that serves this page does not answer." : "The group cannot be read from the broker.";
  say("summary", status ? `${why} At ${clock(status.at)} the verdict was: ${status.verdict}.` : why);
  fill("advice", [`Check that ${isServerSilent ? "it" : "the broker"} is running, and can be reached. The page keeps trying.`]);
  fill("also", []);
  showDetails(isServerSilent ? "" : sentence(update.error));
  showStaleness(status ? `Unknown: the data is ${span(age)} old` : "Unknown: there is no data yet");
}

// showDetails offers the driver's own words, for whoever asks for them.
function showDetails(text) {
  say("details-text", text);
  byId("details").hidden = !text;
}

// showStaleness says it in the header, which stays in view, and dims all that is old.
function showStaleness(text) {
  say("staleness", text);
  document.body.classList.toggle("stale", Boolean(text));
}

function showFigures(status) {
  say("where", `${status.topics.map(topic => topic.topic).join(", ")} on ${status.broker}`);
  const ifKnown = (number, write) => number == null ? "unknown" : write(number);
  const figures = [
    ["Backlog", (status.partial ? "≥ " : "") + figure(status.lag)],
    ["Arriving", ifKnown(status.arrivals_per_second, perSecond)],
    ["Finishing", ifKnown(status.completions_per_second, perSecond)],
    ["Time to drain", status.time_to_drain],
    ["Dead letters", ifKnown(status.dead_letters, figure)],
    ["Members", figure(status.members.length)],
  ];
  fill("tiles", figures.map(([name, value]) => element("div", value.length > 11 ? "wordy" : "", ...terms([[name, value]]))));
}
