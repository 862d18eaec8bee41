// The balance over time, as steps from zero. The pointer and the arrow keys pick a step to read.

import { btc, byId, date, write } from "./text.js";

const [WIDTH, HEIGHT] = [1000, 100];
const plot = byId("chart").querySelector("svg");

let steps = [];
let summary = "";
let picked = null;

export function drawChart(points) {
  byId("chart").hidden = points.length === 0;
  if (points.length === 0) return;
  const start = points[0].time;
  const end = Math.max(Date.now() / 1000, start + 60, ...points.map(({ time }) => time));
  const highest = Math.max(...points.map(({ balance_sat }) => balance_sat));
  // A block's timestamp may be earlier than that of the block before.
  let x = 0;
  steps = points.map((point) => {
    x = Math.max(x, (0.99 * WIDTH * (point.time - start)) / (end - start));
    return { ...point, x, y: HEIGHT * (1 - point.balance_sat / (highest || 1)) };
  });
  const line = `M0 ${HEIGHT}${steps.map(({ x, y }) => `H${x}V${y}`).join("")}H${WIDTH}`;
  byId("chart-line").setAttribute("d", line);
  byId("chart-area").setAttribute("d", `${line}V${HEIGHT}z`);
  write("chart-start", date(start));
  write("chart-end", "Now");
  summary = `From 0 to ${btc(highest)} BTC`;
  pick(null);
}

function pick(index) {
  picked = index === null ? null : Math.max(0, Math.min(index, steps.length - 1));
  const step = steps[picked];
  byId("chart-cursor").setAttribute("d", step ? `M${step.x} 0V${HEIGHT}` : "");
  write("chart-reading", step ? `${btc(step.balance_sat)} BTC · ${date(step.time)}` : summary);
}

plot.addEventListener("pointermove", ({ offsetX }) =>
  pick(steps.findLastIndex(({ x }) => x <= (WIDTH * offsetX) / plot.clientWidth)));
plot.addEventListener("keydown", ({ key }) => {
  const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
  if (move) pick((picked ?? steps.length) + move);
});
for (const type of ["pointerleave", "blur"]) plot.addEventListener(type, () => pick(null));
