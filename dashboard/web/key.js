// The dialog of one waiting key, and the repairs of one or many.

const maxEditedBytes = 32 * 1024;

// repair previews an action, asks, and then has exactly that preview carried out.
async function repair(action, filter) {
  const preview = await readForDialog("preview", {...filter, action});
  if (!preview) return;
  if (!preview.plan) return toast(["No key that can be repaired matches.", ...preview.consequences].join(" "));
  if (!await ask(preview.question, preview.consequences.join(" "), action === "retry" ? "Retry" : "Dead-letter")) return;
  await act("Waiting for the members…", async () => {
    try {
      return (await api("repair", {plan: preview.plan})).summary.join(" ");
    } finally {
      searchKeys();
      if (action !== "retry") readLetters();
    }
  }, 15);
}

// isEditable reports whether a text area shows a body truly, and gives the same bytes back.
const isEditable = body => body != null && visible(body) === body && new Blob([body]).size <= maxEditedBytes;

function waitingMessageView(key, index, withBody) {
  const message = key.first[index];
  const place = message.offset >= 0 && `offset ${message.offset}${message.topic ? " of " + message.topic : ""}`;
  const title = [`Message ${index + 1}`, place, message.id && `id ${message.id}`, message.decoded && "decoded"].filter(Boolean).join(", ");
  const head = [element("h3", "", title), element("dl", "facts", ...headerTerms(message))];
  if (!key.parked) return [...head, element("p", "muted", "Its body can be shown once the key is parked.")];
  return withBody ? [...head, ...bodyView(message, key.cuts[index], "weir keys show")] : head;
}

function keyFacts(key) {
  return terms([
    ["On", `${key.message_topic ?? key.topic}, partition ${key.partition}`],
    ["Tenant", key.tenant],
    ["State", `${key.state}. ${key.why}`],
    ["Since", dateAndClock(key.since)],
    ["Messages", `${whole.format(key.messages)}, ${key.parked ? "parked at the broker" : "in the memory of " + key.member}`],
    ["Attempts used", String(key.attempts)],
    [key.started ? "This attempt" : "Next attempt", nextAttempt(key)],
    ["Error", key.error],
    ["Unreadable", key.gap],
    ["Not decoded", key.first[0]?.decode_error],
    ["Original body", key.original && bodyText(key.original)],
  ]);
}

async function openKey(filter) {
  const key = await readForDialog("key", filter);
  if (!key) return searchKeys();
  say("waiter-title", `Key ${key.key}`);
  byId("waiter-facts").replaceChildren(...keyFacts(key));

  const isFlowing = key.state === "flowing", original = key.first[0]?.body, editable = !isFlowing && isEditable(original);
  const views = key.first.map((_message, index) => waitingMessageView(key, index, index > 0 || !editable));
  byId("waiter-head").replaceChildren(...views[0] ?? []);
  byId("waiter-messages").replaceChildren(...views.slice(1).flat());
  byId("correction-box").hidden = !editable;
  byId("correction").value = editable ? original : "";
  byId("correction-hint").hidden = editable || !key.first.length || isFlowing;
  byId("waiter-retry").disabled = isFlowing || !key.first.length;
  byId("waiter-first").disabled = isFlowing;

  if (!await answer(byId("waiter"))) return;
  const action = byId("waiter").returnValue, typed = byId("correction").value;
  const body = action === "retry" && editable && typed !== original ? typed : undefined;
  repair(action, {ref: key.ref, topic: key.topic, body});
}
