// Pause, drain and resume, for the group or for one member. Each asks first.

const isStopped = member => member.status === "paused" || member.status === "drained";

// takesCommands is false of other programs, and of members that have gone.
const takesCommands = member => member.weight > 0 && member.status !== "suspect";

function showControls(update) {
  const {group, members} = update.status, running = members.filter(takesCommands);
  const isStoredStop = update.mode === "pause" || update.mode === "drain";
  byId("resume").hidden = !(running.length ? running.some(isStopped) : isStoredStop);
  byId("pause").hidden = running.length ? running.every(isStopped) : isStoredStop;

  const drained = running.filter(member => member.status === "drained").map(member => member.id);
  const undone = drained.length ? ` This also ends the drain of ${drained.length > 3 ? count(drained.length, "member") : drained.join(", ")}.` : "";
  const resumption = running.length ? "Every member takes work again." : "No member is running. Those that start will take work.";
  byId("pause").onclick = () => steer("Pause", group, {}, "Running handlers finish, and no others start until the group is resumed. A member that restarts stays paused." + undone);
  byId("resume").onclick = () => steer("Resume", group, {}, resumption + undone);
}

// memberControls returns the buttons of a member's row.
function memberControls(member) {
  const control = (verb, consequence) => button(verb, `${verb} ${member.id}`, () => steer(verb, member.id, {member: member.id}, consequence));
  const controls = [];
  if (takesCommands(member) && isStopped(member)) controls.push(control("Resume", "It takes work again. The other members stay as they are."));
  if (takesCommands(member) && member.status !== "drained") controls.push(control("Drain", "Its running handlers finish, and it hands its work to the other members until it is resumed."));
  return element("span", "buttons", ...controls);
}

async function steer(verb, whom, request, consequence) {
  if (!await ask(`${verb} ${whom}?`, consequence, verb)) return;
  await act("Sending…", async () => {
    await api(verb.toLowerCase(), request);
    return `The command to ${verb.toLowerCase()} is stored.`;
  });
}
