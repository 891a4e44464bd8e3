// Joins, deaths, deploys and pauses: their marks on the charts, and their table.

// eventColours has each kind of event. Where labels would overlap, the earlier kind gets its label.
const eventColours = {died: "bad", deployed: "second", paused: "warn", drained: "warn", resumed: "good", joined: "good", left: "muted"};
let events = [];

const eventLabel = event => event.version ? `${event.kind} ${event.version}` : event.kind;

function showEvents(fresh) {
  events = fresh;
  const kindPill = event => pill(event.kind, eventColours[event.kind]);
  liveTable("events", {
    rows: events.toSorted((first, second) => second.at - first.at), empty: "No member has come, gone or paused while this dashboard has looked.",
    columns: [["At", "", event => clock(event.at)], ["Event", "", kindPill], ["Member", "key grow", event => event.who], ["Version", "named", event => event.version ?? ""]],
  });
}

// drawMarks draws a line for each event across an area of a canvas, as drawGaps draws the gaps.
function drawMarks(pen, area, xOf, scale) {
  const right = area.left + area.width, labelled = [];
  pen.save();
  pen.font = chartFont(scale);
  pen.textAlign = "left";
  pen.textBaseline = "bottom";
  pen.lineWidth = scale;
  pen.setLineDash([3 * scale, 3 * scale]);
  for (const event of Object.keys(eventColours).flatMap(kind => events.filter(event => event.kind === kind))) {
    const x = Math.min(right, xOf(event.at));
    if (x < area.left) continue;
    pen.strokeStyle = pen.fillStyle = paint(eventColours[event.kind]);
    pen.beginPath();
    pen.moveTo(x, area.top);
    pen.lineTo(x, area.top + area.height);
    pen.stroke();

    const label = visible(eventLabel(event)).slice(0, 24), width = pen.measureText(label).width + 6 * scale;
    const start = Math.max(0, Math.min(x - width / 2, pen.canvas.width - width));
    if (labelled.some(([from, to]) => start < to && start + width > from)) continue;
    labelled.push([start, start + width]);
    pen.fillText(label, start + 3 * scale, area.top - 2 * scale);
  }
  pen.restore();
}
