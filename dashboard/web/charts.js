
// The two line charts, and the heatmap.

const reach = 10 * 60 * 1000, leastReach = 60 * 1000;
let frames = [], partitions = [], plots = [], palette, cursor = null;

// A canvas cannot read the style sheet's colours by itself.
function readPalette() {
  const probe = document.body.appendChild(el("i"));
  palette = Object.fromEntries(["accent", "second", "muted", "line", "sunken", "heat", "hottest", "text"].map(name => {
    probe.style.color = `var(--${name})`;
    return [name, getComputedStyle(probe).color.match(/[\d.]+/g).slice(0, 3).map(Number)];
  }));
  probe.remove();
}

const paint = (name, alpha = 1) => `rgb(${palette[name].join(" ")} / ${alpha})`;
const chartFont = () => "11px " + getComputedStyle(document.body).fontFamily;

function timeRange() {
  const last = frames.at(-1).at;
  return [Math.min(frames[0].at, last - leastReach), last];
}

function lineChart(id, lines) {
  const axis = {stroke: paint("muted"), font: chartFont(), ticks: {show: false}, grid: {stroke: paint("line"), width: 1}};
  const plot = new uPlot({
    width: $(id).clientWidth, height: 168, ms: 1, padding: [8, 22, 0, 0],
    cursor: {y: false, drag: {x: false}},
    scales: {x: {range: () => frames.length ? timeRange() : [0, 1]}, y: {range: (_, __, max) => [0, Math.max(4, max ?? 0) * 1.1]}},
    axes: [
      {...axis, size: 26, space: 80, grid: {show: false}, values: (_, ticks) => ticks.map(clock)},
      {...axis, size: 42, space: 34, values: (_, ticks) => ticks.map(compact.format)},
    ],
    series: [{}, ...lines.map(([label, field, colour, fill]) => ({
      label, stroke: paint(colour), width: 2, fill: fill && paint(colour, .13), points: {show: false},
      value: (_, value, __, index) => (value = index == null ? frames.at(-1)?.[field] : value) == null ? "unknown" : figure(value),
    }))],
  }, [[], ...lines.map(() => [])], $(id));
  return {plot, fields: lines.map(line => line[1])};
}

function resetCharts() {
  readPalette();
  plots.forEach(({plot}) => plot.destroy());
  plots = [
    lineChart("backlog", [["Unfinished", "lag", "accent", true]]),
    lineChart("rates", [["Arriving", "arrivals", "second"], ["Finishing", "completions", "accent", true]]),
  ];
  drawCharts();
}

function addFrames(fresh, shown) {
  frames = frames.concat(fresh).filter((f, _, all) => all.at(-1).at - f.at <= reach);
  partitions = shown;
  plots.length ? drawCharts() : resetCharts();
}

function drawCharts() {
  if (!frames.length) return;
  for (const {plot, fields} of plots) plot.setData([frames.map(f => f.at), ...fields.map(field => frames.map(f => f[field]))]);
  drawHeat();
}

// Where partitions outnumber the rows, a row shows the worst of its own.
const maxRows = 64, gutter = 42, footer = 20;

function heatGrid() {
  const each = Math.ceil(partitions.length / maxRows), rows = Math.ceil(partitions.length / each);
  const worst = (frame, row) => {
    let at = row * each;
    for (let i = at; i < Math.min(partitions.length, (row + 1) * each); i++) if (frame.heat[i] > frame.heat[at]) at = i;
    return at;
  };
  const [from, to] = timeRange(), width = $("heat").clientWidth - gutter;
  return {
    each, rows, worst, from, to, width, rowHeight: Math.max(4, Math.min(28, Math.floor(168 / rows))),
    columns: frames.filter(f => f.heat.length === partitions.length),
    x: at => gutter + Math.round(Math.max(0, at - from) / (to - from) * width),
  };
}

function heatColour(share) {
  const [low, high, t] = share < .5 ? [palette.sunken, palette.heat, 2 * share] : [palette.heat, palette.hottest, 2 * share - 1];
  return `rgb(${low.map((n, i) => Math.round(n + (high[i] - n) * t)).join(" ")})`;
}

function drawHeat() {
  if (!partitions.length) return;
  const canvas = $("heat"), g = heatGrid(), height = g.rows * g.rowHeight, gap = g.rowHeight > 8 ? 1 : 0;
  canvas.style.height = height + footer + "px";
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = (height + footer) * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const hottest = g.columns.reduce((most, f) => f.heat.reduce((a, b) => Math.max(a, b), most), 10);
  say("hottest", whole.format(hottest));

  pen.font = chartFont();
  pen.textBaseline = "middle";
  pen.textAlign = "right";
  const left = i => g.x(Math.max(g.columns[i - 1]?.at ?? 0, g.columns[i].at - 6000));
  for (let row = 0; row < g.rows; row++) {
    const y = row * g.rowHeight;
    pen.fillStyle = paint("sunken");
    pen.fillRect(gutter, y, g.width, g.rowHeight - gap);
    g.columns.forEach((f, i) => {
      pen.fillStyle = heatColour(Math.sqrt(f.heat[g.worst(f, row)] / hottest));
      pen.fillRect(left(i), y, g.x(f.at) - left(i), g.rowHeight - gap);
    });
    pen.fillStyle = paint("muted");
    if (row % Math.ceil(14 / g.rowHeight) === 0) pen.fillText(partitions[row * g.each].partition, gutter - 10, Math.max(6, y + g.rowHeight / 2));
  }
  pen.fillText(clock(g.to), gutter + g.width, height + 12);
  pen.textAlign = "left";
  pen.fillText(clock(g.from), gutter, height + 12);

  const found = cursor ? g.columns.findIndex(f => f.at >= cursor.at) : -1;
  const column = found < 0 ? g.columns.length - 1 : found, frame = g.columns[column];
  if (!frame) return;
  const row = cursor && Math.min(cursor.row, g.rows - 1);
  const index = cursor ? g.worst(frame, row) : frame.heat.reduce((at, n, i) => n > frame.heat[at] ? i : at, 0), p = partitions[index];
  say("cell", !cursor && !frame.heat[index] ? "No partition has a backlog now." : `${cursor ? "At " + clock(frame.at) : "Most now"}: ${count(frame.heat[index], "message")} in partition ${p.partition} of ${p.topic}${p.owner && !cursor ? ", with " + p.owner : ""}`);
  if (cursor) {
    pen.strokeStyle = paint("text");
    pen.strokeRect(left(column) + .5, row * g.rowHeight + .5, g.x(frame.at) - left(column) - 1, g.rowHeight - gap - 1);
  }
}

function moveCursor(to) {
  cursor = to;
  if (frames.length) drawHeat();
}

$("heat").onpointermove = event => {
  const g = heatGrid();
  moveCursor({row: Math.floor(event.offsetY / g.rowHeight), at: g.from + (event.offsetX - gutter) / g.width * (g.to - g.from)});
};
$("heat").onpointerleave = $("heat").onblur = () => moveCursor(null);
$("heat").onkeydown = event => {
  const step = {ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1]}[event.key];
  if (!step) return;
  event.preventDefault();
  const g = heatGrid(), within = (n, length) => Math.max(0, Math.min(length - 1, n));
  const column = cursor ? g.columns.findIndex(f => f.at >= cursor.at) : g.columns.length - 1;
  moveCursor({row: within(cursor ? cursor.row + step[0] : 0, g.rows), at: g.columns[within(column + step[1], g.columns.length)].at});
};
