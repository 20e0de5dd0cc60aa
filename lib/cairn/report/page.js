// Draws the page of `cairn report` or `cairn lr-find` from the JSON in the element "data".
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const main = document.querySelector("main");
const COLOURS = ["#1f6fb2", "#d9730d", "#2b8a3e", "#ae3ec9", "#8c564b", "#0c8599", "#c2255c"];
const MARKS = { stopped: "#868e96", lost: "#e8590c", failed: "#c92a2a", resume: "#2b8a3e",
                restart: "#2b8a3e", rollback: "#ae3ec9" };
const MIB = 2 ** 20;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  Object.assign(element, { textContent: text, className });
  return element;
}

// Plotly reads tags and entities in its labels.
const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const shortened = (text) => ([...text].length > 24 ? `${[...text].slice(0, 23).join("")}…` : text);
const colourOf = (index) => COLOURS[index % COLOURS.length];

function shown(value) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "number") return Number.isInteger(value) ? String(value) : value.toPrecision(4);
  return typeof value === "string" ? value : JSON.stringify(value);
}

function table(header, rows) {
  const element = add(add(main, "div", "", "scroll"), "table");
  const top = add(element, "tr");
  header.forEach((name) => add(top, "th", name));
  for (const row of rows) {
    const line = add(element, "tr");
    for (const value of row) {
      // Only a long word, such as a path, may break within itself.
      const kind = /\S{40}/.test(shown(value)) ? "long" : "";
      add(line, "td", shown(value), typeof value === "number" ? "number" : kind);
    }
  }
}

const drawings = [];

// Plots are drawn once the page has its layout, so that each gets the width of its cell.
function plot(parent, title, traces, layout) {
  const element = add(parent, "div");
  const usual = { title: { text: plain(title), font: { size: 15 }, x: 0.02 }, height: 330,
                  margin: { t: 50, r: 20, b: 50, l: 60 }, legend: { orientation: "h", y: -0.25 } };
  // The buttons are listed, since the usual ones include one that uploads the plot.
  const options = { responsive: true, displaylogo: false, modeBarButtons: [["toImage", "resetScale2d"]] };
  drawings.push(() => Plotly.newPlot(element, traces, { ...usual, ...layout }, options));
}

// Returns each stop, resume and rollback of a run as [step, what].
function interruptions(run) {
  const marks = run.starts.flatMap((start, index) => [
    ...(index > 0 || start.step > 0 ? [[start.step, start.kind === "start" ? "restart" : start.kind]] : []),
    ...(start.ended in MARKS ? [[start.end_step, start.ended]] : []),
  ]);
  return [...new Map(marks.map((mark) => [mark.join(), mark])).values()];
}

function markers(runs) {
  const marks = runs.flatMap(interruptions);
  const isEnd = (what) => !["resume", "restart", "rollback"].includes(what);
  const labelsBefore = (index) => marks.slice(0, index).filter(([step, what]) =>
    step === marks[index][0] && isEnd(what) === isEnd(marks[index][1])).length;
  return {
    shapes: marks.map(([step, what]) => ({ type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1,
                                           line: { color: MARKS[what], width: 1, dash: "dot" } })),
    annotations: marks.length > 24 ? [] : marks.map(([step, what], index) => ({
      x: step, yref: "paper", y: 1 - 0.3 * (labelsBefore(index) % 3), text: what, textangle: -90, showarrow: false, yanchor: "top",
      xanchor: isEnd(what) ? "right" : "left", font: { size: 10, color: MARKS[what] } })),
  };
}

// The deciding score comes first, and the two losses share the chart after it.
function chartsOf(runs) {
  const liveName = (name) => name.replace("val/ema_", "val/");
  const deciding = runs.filter((run) => run.status.best).map((run) => liveName(`val/${run.status.best.metric}`));
  const names = new Set(runs.flatMap((run) => Object.keys(run.curves)).map(liveName));
  if (runs.every((run) => run.details?.classes <= 5)) names.delete("val/top5");
  const scores = [...names].filter((name) => name.startsWith("val/"));
  const chartOf = (name) => (["train/loss", "val/loss"].includes(name) ? "loss" : name);
  return [...new Set([...deciding, "train/loss", ...scores, ...names].filter((name) => names.has(name)).map(chartOf))];
}

function drawCurves(runs) {
  add(main, "h2", "Curves");
  const grid = add(main, "div", "", "plots");
  for (const chart of chartsOf(runs)) {
    const lines = chart === "loss"
      ? [["train/loss", ", training", { width: 1 }, 0.45], ["val/loss", ", validation"]] : [[chart, ""]];
    const live = lines.at(-1)[0];
    if (live.startsWith("val/")) lines.push([live.replace("val/", "val/ema_"), ", EMA", { dash: "dash" }]);
    const traces = runs.flatMap((run, index) => lines.filter(([key]) => key in run.curves)
      .map(([key, label, style, opacity]) => ({
        ...run.curves[key], mode: run.curves[key].x.length < 40 ? "lines+markers" : "lines", opacity,
        name: plain(shortened(run.name)) + label, marker: { size: 4 },
        line: { color: colourOf(index), width: 1.5, ...style } })));
    plot(grid, chart, traces, { ...markers(runs), xaxis: { title: { text: "step" } } });
  }
}

function drawCosts(runs) {
  add(main, "h2", "Time and memory");
  const grid = add(main, "div", "", "plots");
  const bars = (field, unit) => runs.map((run, index) => ({
    type: "bar", name: plain(shortened(run.name)), marker: { color: colourOf(index) },
    x: Object.keys(run[field]), y: Object.values(run[field]).map((value) => value / unit) }));
  plot(grid, "Time by phase", bars("seconds", 1),
       { xaxis: { automargin: true }, yaxis: { title: { text: "seconds" } } });
  plot(grid, "Peak memory of a rank by phase", bars("peak_bytes", MIB), { yaxis: { title: { text: "MiB" } } });
}

function drawConfusion({ names, counts, classes }) {
  const places = names.map((_, index) => index);
  const axis = { tickvals: places, ticktext: names.map((name) => plain(shortened(name))), automargin: true };
  if (classes > names.length) add(main, "p", `The matrix has the ${names.length} most confused of ${classes} classes.`);
  const side = Math.min(440 + 22 * names.length, 1000);
  plot(main, "Confusion matrix", [{
    type: "heatmap", x: places, y: places, z: counts, texttemplate: "%{z}", hoverinfo: "text",
    text: counts.map((row, y) => row.map((count, x) => `${plain(names[y])}, taken for ${plain(names[x])}: ${count}`)),
    colorscale: [[0, "#f7fbff"], [1, "#1f6fb2"]], showscale: false,
  }], { width: side, height: side, xaxis: { ...axis, tickangle: -90, title: { text: "predicted" } },
        yaxis: { ...axis, title: { text: "actual" }, autorange: "reversed" } });
}

function drawScatter(plots) {
  add(main, "h3", "Predictions against the truth");
  const grid = add(main, "div", "", "plots");
  for (const { name, truth, predicted } of plots) {
    const ends = [Math.min(...truth), Math.max(...truth)];
    plot(grid, shortened(name), [
      { x: ends, y: ends, mode: "lines", hoverinfo: "skip", line: { color: "#adb5bd", width: 1 } },
      { x: truth, y: predicted, name: "", mode: "markers", marker: { color: COLOURS[0], size: 5, opacity: 0.7 } },
    ], { showlegend: false, xaxis: { title: { text: "truth" } }, yaxis: { title: { text: "predicted" } } });
  }
}

function drawDetails(run) {
  const { details } = run;
  add(main, "h2", `${run.name}: validation at step ${details.step}, by the ${details.weights} weights`);
  if (details.per_class?.length) {
    add(main, "h3", details.scatter?.length ? "Targets, weakest first" : "Classes, weakest first");
    if (details.classes > details.per_class.length) {
      add(main, "p", `These are the weakest ${details.per_class.length} of ${details.classes} classes.`);
    }
    table(Object.keys(details.per_class[0]), details.per_class.map(Object.values));
  }
  if (details.scatter?.length) drawScatter(details.scatter);
  if (details.confusion) drawConfusion({ ...details.confusion, classes: details.classes });
  if (!details.mistakes?.length) return;
  add(main, "h3", "The worst mistakes");
  const gallery = add(main, "div", "", "pictures");
  for (const mistake of details.mistakes) {
    const figure = add(gallery, "figure");
    Object.assign(add(figure, "img"), { src: `data:image/png;base64,${mistake.png}`, alt: mistake.name });
    add(add(figure, "figcaption", mistake.caption), "small", mistake.name);
  }
}

function drawReport(runs) {
  document.title = add(main, "h1", runs.length > 1 ? `${runs.length} runs` : runs[0].name).textContent;
  table(["run", "state", "step", "of", "best", "score", "at step", "last error"], runs.map(({ name, status }) =>
    [name, status.state, status.step, status.last_step, status.best?.metric, status.best?.value,
     status.best?.step, status.error]));
  if (data.folds.length > 0) {
    add(main, "h2", "Cross-validation");
    table(["runs", "folds", "best score", "mean", "standard deviation", "lowest", "highest"], data.folds);
  }
  const differing = Object.keys(runs[0].config).filter((key) =>
    new Set(runs.map((run) => JSON.stringify(run.config[key]))).size > 1);
  if (differing.length > 0) {
    add(main, "h2", "Keys that differ");
    table(["key", ...runs.map((run) => run.name)],
          differing.map((key) => [key, ...runs.map((run) => JSON.stringify(run.config[key]))]));
  }
  drawCurves(runs);
  drawCosts(runs);
  runs.filter((run) => run.details).forEach(drawDetails);
  add(main, "h2", "Starts");
  table(["run", "kind", "from step", "time", "host", "ranks", "ended", "at step"], runs.flatMap((run) =>
    run.starts.map((start) => [run.name, start.kind, start.step, new Date(1000 * start.time).toLocaleString(),
                               start.host, start.ranks, start.ended, start.end_step])));
}

function drawSweep(sweep) {
  document.title = add(main, "h1", `Suggested learning rate: ${sweep.suggestion.toPrecision(2)}`).textContent;
  const finite = sweep.smooth_loss.filter((loss) => loss !== null);
  const top = Math.min(Math.max(...finite), 2 * finite[0]);
  plot(main, "The loss while the learning rate rises", [
    { x: sweep.lr, y: sweep.loss, name: "each step", line: { color: "#c3d3e2", width: 1 } },
    { x: sweep.lr, y: sweep.smooth_loss, name: "smoothed", line: { color: COLOURS[0] } },
    { x: [sweep.suggestion], y: [sweep.smooth_loss[sweep.lr.indexOf(sweep.suggestion)]], name: "suggestion",
      mode: "markers", marker: { color: COLOURS[1], size: 12 } },
  ], { height: 520, xaxis: { type: "log", exponentformat: "e", title: { text: "learning rate" } },
       yaxis: { title: { text: "loss" }, range: [0.8 * Math.min(...finite), 1.1 * top] } });
}

if (data.sweep) drawSweep(data.sweep);
else drawReport(data.runs);
Promise.all(drawings.map((draw) => draw())).then(() => { main.dataset.drawn = drawings.length; });
