// The table of members, the dead ones among them.

function showMembers(update) {
  const {members, at} = update.status;
  const dead = update.dead_members.map(member => ({...member, status: "dead", heartbeat_seconds: (new Date(at) - new Date(member.last_seen)) / 1000}));
  const rows = [...dead, ...members.filter(member => !dead.some(({id}) => id === member.id))];
  const isHeard = member => member.heartbeat_seconds != null;
  const ifReporting = write => member => isHeard(member) && member.status !== "dead" ? write(member) : "";
  const statusPill = member => pill(member.status, member.status === "unknown" ? "plain" : tones[member.status] ?? "plain");
  liveTable("members", {
    rows, empty: "No member is running.",
    columns: [
      ["Member", "key grow", member => member.id],
      ["Status", "", statusPill],
      ...rows.some(member => member.version) ? [["Version", "named", member => member.version]] : [],
      ["Role", "named", member => member.role ?? ""],
      ["Weight", "number named", ifReporting(member => member.weight)],
      ["Claims", "number named", member => member.claims ?? ""],
      ["Load", "number named", ifReporting(member => Math.round(100 * member.load) + "%")],
      ["Rate", "number named", ifReporting(member => perSecond(member.completions_per_second))],
      ["Heartbeat", "number named", member => isHeard(member) ? span(member.heartbeat_seconds) + " ago" : ""],
      ...update.read_only ? [] : [["", "action", memberControls]],
    ],
  });
}
