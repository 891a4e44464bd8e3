
// The keys that wait. Listing them reads each parking log's index, so a long list is read again only when asked.

const maxFollowedKeys = 1000, followKeysEvery = 3000, maxEditedBytes = 32 * 1024;
let keySearches = 0, keysReadAt = 0, keysSeen = null, keysPicked = {};

function keyFilter() {
  return {key: $("waiting-key").value.trim() || undefined, error: $("waiting-text").value.trim(), tenant: $("waiting-tenant").value.trim()};
}

function enableRepairs(enabled) {
  $("retry-keys").disabled = $("give-up-keys").disabled = !enabled;
}

async function searchKeys(filter = keysPicked) {
  const search = ++keySearches;
  keysPicked = filter;
  keysReadAt = Infinity;
  try {
    const listing = await api("keys", filter);
    if (search === keySearches) showKeys(listing);
  } catch (error) {
    say("waiting-found", error.message);
  }
  keysReadAt = Date.now();
}

// followKeys reads the keys again when a status shows that they have changed.
function followKeys(s) {
  const seen = JSON.stringify([s.parked.keys, s.parked.messages, s.parked.waiting_keys, s.parked.next_due, s.stuck.map(m => [m.serial, m.state, m.attempt])]);
  const isCheap = keysSeen === null || s.parked.keys <= maxFollowedKeys;
  if (seen === keysSeen || !isCheap || Date.now() - keysReadAt < followKeysEvery || inUse("waiting")) return;
  keysSeen = seen;
  searchKeys();
}

const nextAttempt = k => k.due == null ? "" : new Date(k.due) - Date.now() < 1000 ? "now" : "in " + span((new Date(k.due) - Date.now()) / 1000);

function showKeys(listing) {
  say("waiting-found", `${count(listing.count, "key")} with ${count(listing.messages, "message")}, as of ${clock(Date.now())}`);
  say("waiting-gaps", [...listing.unreadable.map(sentence), ...(listing.orphaned ?? []), ...listing.partial].join(" "));
  // The buttons are for what is listed, and not for a search that has been typed and not yet made.
  const typed = keyFilter();
  enableRepairs(listing.count > 0 && ["key", "error", "tenant"].every(field => (typed[field] ?? "") === (keysPicked[field] ?? "")));
  const state = ["State", "", row => el("span", "pill " + (row.state === "flowing" ? "plain" : row.state === "damaged" ? "bad" : "warn"), row.state)];
  table("waiting-kinds", {
    caption: "By error", rows: listing.count > 1 ? listing.errors : [],
    columns: [["Keys", "number named", g => whole.format(g.keys)], ["Messages", "number named", g => whole.format(g.messages)], state, ["Error", "grow code", g => g.error]],
  });
  table("waiting", {
    caption: listing.count > listing.keys.length ? `The ${listing.keys.length} that have waited longest` : "Keys", rows: listing.keys,
    empty: listing.others > 0 ? `No key matches, out of ${count(listing.others, "waiting key")}.` : "No waiting key was found.",
    columns: [
      ["Key", "key", k => k.key], ...listing.keys.some(k => k.tenant) ? [["Tenant", "named", k => k.tenant]] : [],
      state, ["Since", "named", k => moment(k.since)], ["Messages", "number named", k => whole.format(k.messages)],
      ["Attempts used", "number named", k => k.attempts], ["Next", "named", nextAttempt], ["Error", "grow code", k => k.error.split("\n")[0]],
      ["", "action", k => button("Open", `Open key ${k.key} (${k.ref})`, () => openKey({ref: k.ref, topic: k.topic}))],
    ],
  });
}

// repair previews an action, asks, and then has exactly that preview carried out.
async function repair(action, filter, verb) {
  let preview;
  await act("Reading…", async () => {
    preview = await api("preview", {...filter, action});
    return preview.plan ? "" : ["No key that can be repaired matches.", ...preview.consequences].join(" ");
  });
  if (!preview?.plan || !await ask(preview.question, preview.consequences.join(" "), verb)) return;
  await act("Waiting for the members…", async () => {
    try {
      return (await api("repair", {plan: preview.plan})).summary.join(" ");
    } finally {
      searchKeys();
      if (action !== "retry") searchLetters();
    }
  }, 15);
}

// isEditable reports whether a text area shows a body truly, and gives the same bytes back.
const isEditable = body => body != null && visible(body) === body && new Blob([body]).size <= maxEditedBytes;

function messageView(m, i, parked) {
  const facts = [m.offset >= 0 && `offset ${m.offset}${m.topic ? " of " + m.topic : ""}`, m.id && `id ${m.id}`, m.decoded ? "decoded" : m.body_base64 && "in base64"].filter(Boolean);
  const body = el("pre", "", parked ? m.body ?? m.body_base64 ?? "none" : "Its body can be shown once the key is parked.");
  body.tabIndex = 0;
  return [el("h3", "", [`Message ${i + 1}`, ...facts].join(", ")), body];
}

async function openKey(filter) {
  let k;
  await act("Reading…", async () => { k = await api("key", filter); return ""; });
  if (!k) return searchKeys();
  say("waiter-title", `Key ${k.key}`);
  const facts = [
    ["On", `${k.message_topic ?? k.topic}, partition ${k.partition}`], ["Tenant", k.tenant], ["State", `${k.state}. ${k.why}`], ["Since", new Date(k.since).toLocaleString("en-GB")],
    ["Messages", `${whole.format(k.messages)}, ${k.parked ? "parked at the broker" : "in the memory of " + k.member}`],
    ["Attempts used", String(k.attempts)], ["Next attempt", nextAttempt(k)], ["Error", k.error], ["Unreadable", k.gap],
    ["Not decoded", k.first[0]?.decode_error], ["Original body", k.original?.body ?? k.original?.body_base64],
  ];
  $("waiter-facts").replaceChildren(...facts.filter(([, value]) => value).flatMap(([name, value]) => [el("dt", "", name), el("dd", "", value)]));

  const original = k.first[0]?.body, editable = k.state !== "flowing" && isEditable(original);
  $("correction-box").hidden = !editable;
  $("correction").value = editable ? original : "";
  $("correction-hint").hidden = editable || !k.first.length || k.state === "flowing";
  $("waiter-messages").replaceChildren(...k.first.flatMap((m, i) => i === 0 && editable ? [] : messageView(m, i, k.parked)));
  $("waiter-retry").disabled = k.state === "flowing" || !k.first.length;
  $("waiter-first").disabled = k.state === "flowing";

  if (!await answer($("waiter"))) return;
  const action = $("waiter").returnValue;
  const body = action === "retry" && editable && $("correction").value !== original ? $("correction").value : undefined;
  repair(action, {ref: k.ref, topic: k.topic, body}, action === "retry" ? "Retry" : "Dead-letter");
}

$("waiting-search").onsubmit = event => {
  event.preventDefault();
  say("waiting-found", "Reading…");
  searchKeys(keyFilter());
};
$("waiting-key").oninput = $("waiting-text").oninput = $("waiting-tenant").oninput = () => enableRepairs(false);
$("retry-keys").onclick = () => repair("retry", keysPicked, "Retry");
$("give-up-keys").onclick = () => repair($("give-up-what").value, keysPicked, "Dead-letter");
