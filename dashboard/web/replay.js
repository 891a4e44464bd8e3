// Replays, and what becomes of them. To be sent back is not yet to succeed, so the page looks for those that fail again.

// A letter can fail again with no change in the group's count, so the list is also read so many seconds after a replay.
const replayChecks = [1, 4, 12, 40];

let lastReplay = null, replayTimers = [], replayReadings = 0;

function replay(filter) {
  return act("Replaying…", async () => {
    try {
      const result = await api("replay", filter);
      watchReplay(result);
      return `Sent ${count(result.done, "dead letter")} back.`;
    } finally {
      turnLetterPage([]);
    }
  });
}

function watchReplay(result) {
  if (!result.done) return;
  lastReplay = {id: result.replay_id, sent: `${count(result.done, "dead letter")} went back at ${clock(Date.now())}.`};
  showReplay("plain", "Looking for any that fail again…");
  replayTimers.forEach(clearTimeout);
  replayTimers = replayChecks.map(seconds => setTimeout(() => inUse("letters") ? checkReplay() : readLetters(), seconds * 1000));
}

function showReplay(tone, ...outcome) {
  byId("replayed").className = "notice " + tone;
  fill("replayed", [lastReplay.sent + " ", ...outcome]);
}

// checkReplay counts the letters of the last replay that are dead letters again.
async function checkReplay() {
  const checked = lastReplay;
  if (!checked) return;
  const reading = ++replayReadings;
  const listing = await read("letters", {replay_id: checked.id}).catch(() => null);
  if (checked !== lastReplay || reading !== replayReadings) return;
  if (listing?.count > 0) {
    const show = button("Show", "Show those that failed again", () => showOnly({replay_id: checked.id}), "link");
    showReplay("bad", `${listing.complete ? "" : "At least "}${whole.format(listing.count)} failed again. `, show);
  } else if (listing?.complete) {
    showReplay("plain", `None has come back as of ${clock(Date.now())}. One that is being retried is under Waiting keys.`);
  } else {
    showReplay("warn", "Whether any has failed again is unknown, since not all dead letters could be read.");
  }
}

byId("replay-all").onclick = async () => {
  const listing = letterListing, filter = letterFilter;
  const what = listing.complete ? count(listing.count, "dead letter") : `all that match, at least ${whole.format(listing.count)}`;
  // Those that have failed since the search are not what was agreed to.
  const until = listing.complete ? listing.last_failure : undefined;
  const picked = Object.keys(filter).map(filterWords);
  const which = picked.length ? `Those with ${picked.join(" and ")} go` : "They go";
  const consequence = `${which} back to this group, and to no other. The messages of each key keep their order, ` +
    "but later ones of that key may already have run. One that fails again becomes a dead letter again.";
  if (!await ask(`Replay ${what}?`, consequence, "Replay")) return;
  byId("find").focus();
  replay({...filter, until});
};
