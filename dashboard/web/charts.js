// The two line charts, and the frames and colours that they share with the heatmap.

const reach = 10 * 60 * 1000, leastReach = 60 * 1000, frameInterval = 2000;
let frames = [], plots = [], palette, drawnUntil = null;

// silentUntil is the present on weir's clock while no data comes, and otherwise null.
let silentUntil = null;

// A canvas cannot read the style sheet's colours by itself.
function readPalette() {
  const probe = document.body.appendChild(element("i"));
  const names = ["accent", "second", "muted", "line", "sunken", "heat", "hottest", "text", "good", "warn", "bad"];
  palette = Object.fromEntries(names.map(name => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3).map(Number)];
  }));
  probe.remove();
}

const paint = (name, alpha = 1) => `rgb(${palette[name].join(" ")} / ${alpha})`;
const chartFont = (scale = 1) => `${11 * scale}px ${getComputedStyle(document.body).fontFamily}`;
const lastFrameAt = () => frames.at(-1)?.at ?? 0;

function timeRange() {
  const end = Math.max(lastFrameAt(), silentUntil ?? 0);
  return [Math.max(end - reach, Math.min(frames[0].at, end - leastReach)), end];
}

// addFrames takes those that are new. gapAfter is the longest time between two that is drawn as a line,
// since a server that has restarted knows of no gap.
function addFrames(fresh, gapAfter) {
  for (const frame of fresh.filter(frame => frame.at > lastFrameAt())) {
    frame.after_gap = frames.length > 0 && (frame.after_gap || frame.at - lastFrameAt() > gapAfter);
    frames.push(frame);
  }
  frames = frames.filter(frame => lastFrameAt() - frame.at <= reach);
}

// gaps returns the start and the end of each time of which there is no data.
function gaps() {
  const past = frames.flatMap((frame, index) => frame.after_gap && index > 0 ? [[frames[index - 1].at, frame.at]] : []);
  return silentUntil ? [...past, [lastFrameAt(), silentUntil]] : past;
}

// drawGaps shades the gaps in an area of a canvas. xOf gives a time's place, and scale is the canvas's pixels for each of the page's.
function drawGaps(pen, area, xOf, scale) {
  pen.save();
  pen.font = chartFont(scale);
  pen.textAlign = "center";
  pen.textBaseline = "middle";
  for (const [from, to] of gaps()) {
    const left = Math.max(area.left, xOf(from)), width = Math.max(0, xOf(to) - left);
    pen.fillStyle = paint("muted", .18);
    pen.fillRect(left, area.top, width, area.height);
    pen.fillStyle = paint("muted");
    if (width > 46 * scale) pen.fillText("no data", left + width / 2, area.top + area.height / 2);
  }
  pen.restore();
}

function drawOverlays(plot) {
  if (!frames.length) return;
  const xOf = time => plot.valToPos(time, "x", true);
  drawGaps(plot.ctx, plot.bbox, xOf, devicePixelRatio);
  drawMarks(plot.ctx, plot.bbox, xOf, devicePixelRatio);
}

function lineSeries({label, field, colour, isFilled}) {
  return {
    label, stroke: paint(colour), width: 2, fill: isFilled && paint(colour, .13), points: {show: false},
    value: (_plot, pointedAt, _series, index) => {
      const latest = silentUntil ? null : frames.at(-1)?.[field];
      const value = index == null ? latest : pointedAt;
      return value == null ? "unknown" : figure(value);
    },
  };
}

function lineChart(id, lines) {
  const axis = {stroke: paint("muted"), font: chartFont(), ticks: {show: false}, grid: {stroke: paint("line"), width: 1}};
  const plot = new uPlot({
    width: byId(id).clientWidth, height: 168, ms: 1, padding: [16, 22, 0, 0],
    cursor: {y: false, drag: {x: false}},
    scales: {
      x: {range: () => frames.length ? timeRange() : [0, 1]},
      y: {range: (_plot, _least, most) => [0, Math.max(4, most ?? 0) * 1.1]},
    },
    axes: [
      {...axis, size: 26, space: 80, grid: {show: false}, values: (_plot, ticks) => ticks.map(clock)},
      {...axis, size: 42, space: 34, values: (_plot, ticks) => ticks.map(compact.format)},
    ],
    series: [{}, ...lines.map(lineSeries)],
    hooks: {draw: [drawOverlays]},
  }, [[], ...lines.map(() => [])], byId(id));
  return {plot, fields: lines.map(line => line.field)};
}

// resetCharts builds the charts anew, for another size or theme.
function resetCharts() {
  readPalette();
  plots.forEach(({plot}) => plot.destroy());
  plots = [
    lineChart("backlog", [{label: "Unfinished", field: "lag", colour: "accent", isFilled: true}]),
    lineChart("rates", [{label: "Arriving", field: "arrivals", colour: "second"}, {label: "Finishing", field: "completions", colour: "accent", isFilled: true}]),
  ];
  drawCharts();
}

// advanceCharts draws the charts if a frame has come, or the silence has grown by the time of one.
function advanceCharts(silence) {
  silentUntil = silence;
  const end = silence ? Math.floor(silence / frameInterval) * frameInterval : lastFrameAt();
  if (end === drawnUntil) return;
  drawnUntil = end;
  drawCharts();
}

function drawCharts() {
  if (!plots.length) return resetCharts();
  if (!frames.length) return;
  // A point with no values breaks the line.
  const points = frames.flatMap(frame => frame.after_gap ? [{at: frame.at - 1}, frame] : [frame]);
  for (const {plot, fields} of plots) {
    plot.setData([points.map(point => point.at), ...fields.map(field => points.map(point => point[field] ?? null))]);
  }
  drawHeat();
}
