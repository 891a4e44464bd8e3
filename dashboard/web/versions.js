// The table of app versions, which shows a bad deploy beside the version before it.

const percent = (part, total) => total ? figure(100 * part / total) + "%" : "";

function showVersions(status) {
  byId("app-versions-card").hidden = !status.versions.some(({version}) => version);
  liveTable("app-versions", {
    rows: status.versions,
    columns: [
      ["Version", "key grow", row => row.version || "(none)"],
      ["Members", "number named", row => row.members],
      ["Calls", "number named", row => whole.format(row.calls)],
      ["Failed", "number named", row => percent(row.failures, row.calls)],
      ["Dead letters", "number named", row => whole.format(row.dead_letters)],
    ],
  });
}
