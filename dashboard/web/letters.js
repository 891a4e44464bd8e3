
// The dead-letter browser. It reads only when asked, since on a queue that takes the letters for a moment.

let kind = null; // the error that the list is narrowed to
let listed = null, searches = 0;

function letterFilter() {
  return {
    key: $("key").value.trim() || undefined, error: $("text").value.trim(), reason: kind?.reason ?? $("reason").value, pattern: kind?.error,
    since: $("age").value ? new Date(Date.now() - $("age").value * 1000) : undefined,
  };
}

async function searchLetters() {
  const filter = letterFilter(), search = ++searches;
  $("replay-all").disabled = true;
  say("found", "Reading…");
  try {
    const listing = await api("letters", filter);
    if (search === searches) showLetters(filter, listing);
  } catch (error) {
    say("found", error.message);
  }
}

function showLetters(filter, listing) {
  listed = {filter, listing};
  const {count: n, complete, read, total} = listing;
  say("found", complete ? `${whole.format(n)} found` : `${whole.format(n)} found in the first ${whole.format(read)} of ${whole.format(total)}; run weir dlq list --all to read the rest`);
  say("replay-all", n > 1 && complete ? `Replay ${whole.format(n)}` : "Replay");
  $("replay-all").disabled = n === 0;
  const reason = ["Reason", "", row => el("span", "pill plain", row.reason)];
  table("kinds", {
    caption: "By error", rows: listing.errors, empty: total ? "No dead letter matches." : "There are no dead letters.",
    columns: [
      ["Count", "number named", k => whole.format(k.count)], reason, ["Error", "grow code", k => k.error], ["Last", "named", k => moment(k.last)],
      ["", "action", k => {
        const narrow = button(kind ? "All" : "Only", `Only ${k.reason}: ${k.error}`, () => { kind = kind ? null : k; searchLetters(); });
        narrow.setAttribute("aria-pressed", Boolean(kind));
        return narrow;
      }],
    ],
  });
  if (!listing.errors.length && kind) $("kinds").append(button("Show all errors", "Show all errors", () => { kind = null; searchLetters(); }));
  table("letters", {
    caption: n > listing.letters.length ? `The latest ${listing.letters.length}` : "The latest", rows: listing.letters,
    columns: [
      ["Key", "key", l => l.key || "no key"], reason, ["Error", "grow code", l => l.error.split("\n")[0]],
      ["Attempts", "number named", l => l.attempts], ["Failed", "named", l => moment(l.failed_at)],
      ["", "action", l => button("Open", `Open dead letter ${l.id}`, () => openLetter(l.id))],
    ],
  });
}

function replay(filter) {
  return act("Replaying…", async () => {
    try {
      return `Replayed ${count((await api("replay", filter)).done, "dead letter")}.`;
    } finally {
      searchLetters();
    }
  });
}

async function openLetter(id) {
  let l;
  await act("Reading…", async () => { l = await api("letter", {id}); return ""; });
  if (!l) return;
  say("letter-title", `Dead letter ${l.id}`);
  const facts = [
    ["Key", l.key], ["From", l.offset < 0 ? l.topic : `${l.topic}, partition ${l.partition}, offset ${l.offset}`],
    ["Reason", `${l.reason}, after ${count(l.attempts, "attempt")}${l.replays ? " and " + count(l.replays, "replay") : ""}`],
    ["Failed", new Date(l.failed_at).toLocaleString("en-GB")], ["Message id", l.message_id], ["Not decoded", l.decode_error],
    ...[...l.properties, ...l.headers].map(f => [f.name, f.value ?? f.value_base64]),
  ];
  $("story").replaceChildren(...facts.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]));
  say("letter-error", l.error);
  say("body-title", l.decoded ? "Body, decoded" : l.body_base64 ? "Body, in base64" : "Body");
  say("body", l.body ?? l.body_base64 ?? "none");
  if (await answer($("letter"))) replay({id});
}

$("search").onsubmit = event => { event.preventDefault(); searchLetters(); };
$("key").oninput = $("text").oninput = () => { $("replay-all").disabled = true; searches++; say("found", ""); };
$("reason").onchange = $("age").onchange = () => { kind = null; searchLetters(); };

$("replay-all").onclick = async () => {
  const {filter, listing} = listed;
  const what = listing.complete ? count(listing.count, "dead letter") : `all that match, at least ${whole.format(listing.count)}`;
  // Those that have failed since the search are not what was agreed to.
  const until = listing.complete ? listing.letters[0].failed_at : undefined;
  const picked = [filter.key && `the key ${filter.key}`, filter.reason && `the reason ${filter.reason}`, (filter.pattern || filter.error) && `the error “${filter.pattern || filter.error}”`].filter(Boolean);
  const which = picked.length ? `Those with ${picked.join(" and ")} go` : "They go";
  if (!await ask(`Replay ${what}?`, `${which} back to this group, and to no other. The messages of each key keep their order, but later ones of that key may already have run. One that fails again becomes a dead letter again.`, "Replay")) return;
  $("find").focus();
  replay({...filter, until});
};
