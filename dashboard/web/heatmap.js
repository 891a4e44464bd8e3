// The heatmap of the backlog by partition. Where partitions outnumber its rows, a row shows the worst of its own.

const maxHeatRows = 64, heatGutter = 42, heatFooter = 20;
let partitions = [];

// heatCursor is the row and the time that the user points at, or null.
let heatCursor = null;

function heatGrid() {
  const perRow = Math.ceil(partitions.length / maxHeatRows), rows = Math.ceil(partitions.length / perRow);
  const [from, to] = timeRange(), width = byId("heat").clientWidth - heatGutter;
  const rowHeight = Math.max(4, Math.min(28, Math.floor(168 / rows)));
  const columns = frames.filter(frame => frame.heat.length === partitions.length);
  const xOf = time => heatGutter + Math.round(Math.max(0, time - from) / (to - from) * width);
  const cell = (row, column) => {
    const frame = columns[column];
    const left = xOf(column === 0 || frame.after_gap ? frame.at - frameInterval : columns[column - 1].at);
    return [left, row * rowHeight, xOf(frame.at) - left, rowHeight > 8 ? rowHeight - 1 : rowHeight];
  };
  return {perRow, rows, from, to, width, rowHeight, height: rows * rowHeight, columns, xOf, cell};
}

// worstPartition returns the index of the largest backlog among so many partitions from first on.
function worstPartition(frame, first, length) {
  let worst = first;
  for (let index = first; index < Math.min(partitions.length, first + length); index++) {
    if (frame.heat[index] > frame.heat[worst]) worst = index;
  }
  return worst;
}

function heatColour(share) {
  const [low, high, between] = share < .5 ? [palette.sunken, palette.heat, 2 * share] : [palette.heat, palette.hottest, 2 * share - 1];
  return `rgb(${low.map((level, channel) => Math.round(level + (high[channel] - level) * between)).join(" ")})`;
}

function drawHeat() {
  if (!partitions.length || !frames.length) return;
  const canvas = byId("heat"), grid = heatGrid();
  canvas.style.height = grid.height + heatFooter + "px";
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = (grid.height + heatFooter) * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  drawHeatCells(pen, grid);
  drawGaps(pen, {left: heatGutter, top: 0, height: grid.height}, grid.xOf, 1);
  drawHeatAxes(pen, grid);
  if (grid.columns.length) heatCursor ? describeCursor(pen, grid) : describeLatest(grid.columns.at(-1));
}

function drawHeatCells(pen, grid) {
  const hottest = grid.columns.reduce((most, frame) => Math.max(most, frame.heat[worstPartition(frame, 0, partitions.length)]), 10);
  say("hottest", whole.format(hottest));
  for (let row = 0; row < grid.rows; row++) {
    grid.columns.forEach((frame, column) => {
      pen.fillStyle = heatColour(Math.sqrt(frame.heat[worstPartition(frame, row * grid.perRow, grid.perRow)] / hottest));
      pen.fillRect(...grid.cell(row, column));
    });
  }
}

function drawHeatAxes(pen, grid) {
  pen.font = chartFont();
  pen.fillStyle = paint("muted");
  pen.textBaseline = "middle";
  pen.textAlign = "right";
  for (let row = 0; row < grid.rows; row += Math.ceil(14 / grid.rowHeight)) {
    pen.fillText(partitions[row * grid.perRow].partition, heatGutter - 10, Math.max(6, (row + .5) * grid.rowHeight));
  }
  pen.fillText(clock(grid.to), heatGutter + grid.width, grid.height + 12);
  pen.textAlign = "left";
  pen.fillText(clock(grid.from), heatGutter, grid.height + 12);
}

const backlogIn = (frame, index) => `${count(frame.heat[index], "message")} in partition ${partitions[index].partition} of ${partitions[index].topic}`;

function describeLatest(frame) {
  const index = worstPartition(frame, 0, partitions.length), {owner} = partitions[index];
  const when = silentUntil ? "at " + clock(frame.at) : "now";
  say("cell", frame.heat[index] ? `Most ${when}: ${backlogIn(frame, index)}${owner ? ", with " + owner : ""}` : `No backlog in any partition ${when}.`);
}

// cursorColumn returns the column under the cursor, or the last one.
function cursorColumn(grid) {
  const found = heatCursor ? grid.columns.findIndex(frame => frame.at >= heatCursor.at) : -1;
  return found < 0 ? grid.columns.length - 1 : found;
}

function describeCursor(pen, grid) {
  const row = Math.min(heatCursor.row, grid.rows - 1), column = cursorColumn(grid), frame = grid.columns[column];
  say("cell", `At ${clock(frame.at)}: ${backlogIn(frame, worstPartition(frame, row * grid.perRow, grid.perRow))}`);
  const [left, top, width, height] = grid.cell(row, column);
  pen.strokeStyle = paint("text");
  pen.strokeRect(left + .5, top + .5, width - 1, height - 1);
}

function moveHeatCursor(to) {
  heatCursor = to;
  drawHeat();
}

byId("heat").onpointerleave = byId("heat").onblur = () => moveHeatCursor(null);

byId("heat").onpointermove = event => {
  if (!frames.length) return;
  const grid = heatGrid();
  moveHeatCursor({row: Math.floor(event.offsetY / grid.rowHeight), at: grid.from + (event.offsetX - heatGutter) / grid.width * (grid.to - grid.from)});
};

byId("heat").onkeydown = event => {
  const step = {ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1]}[event.key];
  if (!step || !frames.length) return;
  event.preventDefault();
  const grid = heatGrid(), [down, right] = step;
  const within = (index, length) => Math.max(0, Math.min(length - 1, index));
  moveHeatCursor({row: within(heatCursor ? heatCursor.row + down : 0, grid.rows), at: grid.columns[within(cursorColumn(grid) + right, grid.columns.length)].at});
};
