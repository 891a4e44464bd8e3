// The list of the keys that wait. Listing them reads each parking log's index, so a long list is read again only when asked.

const maxFollowedKeys = 1000, followKeysEvery = 3000;
let keySearches = 0, keysReadAt = 0, keysSeen = null, keysPicked = {};

function typedKeyFilter() {
  return {...typedKey("waiting-key"), error: byId("waiting-text").value.trim(), tenant: byId("waiting-tenant").value.trim()};
}

// offerRepairs makes the buttons work on the keys of a filter, or with null disables them.
function offerRepairs(filter) {
  byId("retry-keys").disabled = byId("give-up-keys").disabled = !filter;
  byId("retry-keys").onclick = () => repair("retry", filter);
  byId("give-up-keys").onclick = () => repair(byId("give-up-what").value, filter);
}

// repairFilter returns what picks the listed keys for a repair, or null. Members cannot be told a part of a key.
function repairFilter({count, keys}) {
  if (!keysPicked.key_part) return count > 0 ? keysPicked : null;
  return count === 1 ? {ref: keys[0].ref, topic: keys[0].topic} : null;
}

async function searchKeys(filter = keysPicked) {
  const search = ++keySearches;
  keysPicked = filter;
  keysReadAt = Infinity;
  const result = await read("keys", filter).catch(error => error);
  if (search !== keySearches) return;
  keysReadAt = Date.now();
  if (result instanceof Error) return showKeysError(result);
  showKeys(result);
}

function showKeysError(error) {
  say("waiting-found", error.message);
  offerRepairs(null);
  keysSeen = null;
}

// followKeys reads the keys again when a status shows that they have changed.
function followKeys({parked, stuck, long_jobs: longJobs}) {
  const seen = JSON.stringify([parked.keys, parked.messages, parked.waiting_keys, parked.next_due, [...stuck, ...longJobs].map(message => [message.serial, message.state, message.attempt])]);
  const isCheap = keysReadAt === 0 || parked.keys <= maxFollowedKeys;
  if (seen === keysSeen || !isCheap || Date.now() - keysReadAt < followKeysEvery || inUse("waiting")) return;
  keysSeen = seen;
  searchKeys();
}

function nextAttempt(key) {
  if (key.started) return "running for " + span(Math.max(0, (Date.now() - new Date(key.started)) / 1000));
  if (key.due == null) return "";
  const seconds = (new Date(key.due) - Date.now()) / 1000;
  return seconds < 1 ? "now" : "in " + span(seconds);
}

function showKeys(listing) {
  say("waiting-found", `${listing.partial.length ? "At least " : ""}${count(listing.count, "key")} with ${count(listing.messages, "message")}, as of ${clock(Date.now())}`);
  say("waiting-gaps", [...listing.unreadable.map(sentence), ...(listing.orphaned ?? []), ...listing.partial].join(" "));
  // The buttons are for what is listed, and not for a search that has been typed and not yet made.
  const isAsTyped = Object.entries(typedKeyFilter()).every(([field, typed]) => (typed ?? "") === (keysPicked[field] ?? ""));
  offerRepairs(isAsTyped ? repairFilter(listing) : null);
  say("waiting-hint", keysPicked.key_part && listing.count > 1 ? "To repair several keys at once, pick them by error or tenant, and not by a part of a key." : "");
  const stateColumn = ["State", "", row => pill(row.state, {flowing: "plain", damaged: "bad"}[row.state] ?? "warn")];
  const messagesColumn = ["Messages", "number named", row => whole.format(row.messages)];
  const errorColumn = ["Error", "grow code", row => errorCell(row.error, row.error_line)];
  table("waiting-kinds", {
    caption: "By error", rows: listing.count > 1 ? listing.errors : [],
    columns: [["Keys", "number named", group => whole.format(group.keys)], messagesColumn, stateColumn, errorColumn],
  });
  table("waiting", {
    caption: listing.count > listing.keys.length ? `The ${listing.keys.length} that have waited longest` : "Keys", rows: listing.keys,
    empty: listing.others > 0 ? `No key matches, out of ${count(listing.others, "waiting key")}.` : "No waiting key was found.",
    columns: [
      ["Key", "key", key => keyCell(key.key)],
      ...listing.keys.some(key => key.tenant) ? [["Tenant", "named", key => abridged("Tenant", key.tenant, shorten(key.tenant, 24))]] : [],
      stateColumn,
      ["Since", "named", key => moment(key.since)],
      messagesColumn,
      ["Attempts used", "number named", key => key.attempts],
      ["Next", "named", nextAttempt],
      errorColumn,
      ["", "action", key => button("Open", `Open key ${key.key} (${key.ref})`, () => openKey({ref: key.ref, topic: key.topic}))],
    ],
  });
}

byId("waiting-search").onsubmit = byId("waiting-key-match").onchange = event => {
  event.preventDefault();
  say("waiting-found", "Reading…");
  offerRepairs(null);
  searchKeys(typedKeyFilter());
};
byId("waiting-key").oninput = byId("waiting-text").oninput = byId("waiting-tenant").oninput = () => offerRepairs(null);
