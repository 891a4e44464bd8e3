// The dialog of one dead letter.

function letterFacts(letter) {
  const replays = letter.replays ? ` and ${count(letter.replays, "replay")}` : "";
  return terms([
    ["Key", letter.key || "(none)"],
    ["From", letter.offset < 0 ? letter.topic : `${letter.topic}, partition ${letter.partition}, offset ${letter.offset}`],
    ["Reason", `${letter.reason}, after ${count(letter.attempts, "attempt")}${replays}`],
    ["Failed", dateAndClock(letter.failed_at)],
    ["Version", letter.app_version],
    ["Message id", letter.message_id],
    ["Not decoded", letter.decode_error],
  ]);
}

async function openLetter(id) {
  const letter = await readForDialog("letter", {id});
  if (!letter) return;
  say("letter-title", `Dead letter ${letter.id}`);
  byId("story").replaceChildren(...letterFacts(letter));
  const headers = headerTerms(letter);
  byId("headers").replaceChildren(...headers);
  byId("headers-title").hidden = !headers.length;
  say("letter-error", letter.error);
  say("body-title", letter.decoded ? "Body, decoded" : "Body");
  byId("body").replaceChildren(...bodyView(letter, letter.cut, `weir dlq show ${letter.id}`));
  if (await answer(byId("letter"))) replay({id});
}
