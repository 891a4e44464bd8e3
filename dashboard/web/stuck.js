// The tables of stuck keys, of long jobs and of hot keys.

// placeColumn has the partition, and its topic unless the group has only that one.
function placeColumn(status) {
  const isOnlyTopic = topic => status.topics.length === 1 && status.topics[0].topic === topic;
  return ["Partition", "number named", row => isOnlyTopic(row.topic) ? row.partition : `${row.message_topic ?? row.topic} ${row.partition}`];
}

function showStuck({status, read_only: isReadOnly}) {
  const listed = status.stuck.length, total = listed + status.more_stuck;
  say("stuck-found", total > listed ? `The oldest ${listed} of ${whole.format(total)}. The others appear as these go on.` : "");
  const skipButton = message => button("Skip", `Skip ${message.key} (${message.serial})`, () => skip(message));
  liveTable("stuck", {
    rows: status.stuck, empty: "No message is stuck.",
    columns: [
      ["Key", "key", message => keyCell(message.key)],
      ["State", "", message => pill(message.state, "bad")],
      placeColumn(status),
      ["For", "number named", message => span(message.seconds)],
      ["Attempt", "number named", message => message.attempt],
      ["Behind it", "number named", message => whole.format(message.behind)],
      ["Error", "grow code", message => errorCell(message.error, message.error_line)],
      ...isReadOnly ? [] : [["", "action", skipButton]],
    ],
  });
}

// showLongJobs offers no Skip, since these jobs show no sign of a fault.
function showLongJobs(status) {
  byId("long-jobs-card").hidden = !status.long_jobs.length;
  liveTable("long-jobs", {
    rows: status.long_jobs,
    columns: [
      ["Key", "key grow", job => keyCell(job.key)],
      placeColumn(status),
      ["For", "number named", job => span(job.seconds)],
      ["Attempt", "number named", job => job.attempt],
      ["Behind it", "number named", job => whole.format(job.behind)],
    ],
  });
}

function showHotKeys(status) {
  liveTable("hot", {
    rows: status.hot_keys, empty: "No key has messages waiting.",
    columns: [["Key", "key grow", hot => keyCell(hot.key)], placeColumn(status), ["Waiting", "number named", hot => whole.format(hot.waiting)]],
  });
}

function whichMessage(message) {
  if (message.key) return `with the key ${message.key}`;
  return message.offset >= 0 ? `at offset ${message.offset} of ${message.message_topic ?? message.topic}` : "with no key";
}

async function skip(message) {
  const others = message.unordered ? "No other message waits for it." : "Any messages that wait for it then go on.";
  const running = message.attempt_seconds == null ? "" : `Attempt ${message.attempt} has run for ${span(message.attempt_seconds)}, and will be cancelled. `;
  if (!await ask(`Skip the stuck message ${whichMessage(message)}?`, running + "It becomes a dead letter, which you can replay later. " + others, "Skip")) return;
  await act("Skipping…", async () => {
    await api("skip", {member: message.member, serial: message.serial});
    readLetters();
    return "Skipped.";
  });
}
