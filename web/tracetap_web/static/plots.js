// Draws figures with Plotly. Dragging over a wall-clock plot narrows every screen to that period.
import { iso, themeColours, withAlpha } from "./format.js";
import { goToPeriod } from "./navigation.js";

let library;

function loadPlotly() {
  library ??= new Promise((resolve, reject) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/plotly.js", onload: resolve, onerror: reject }));
  });
  return library;
}

/** Plotly reads tags, entities and %{...} in names. Users' text must stay text. */
const asText = (name) => String(name).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);
// Plotly shows a time without a zone as it is written, and so in UTC.
const toAxis = (seconds) => iso(seconds).slice(0, -1);
const fromAxis = (text) => Date.parse(`${text.slice(0, 10)}T${text.slice(11) || "00"}${text.length > 13 ? "" : ":00"}Z`) / 1000;

function trace(figure, series, theme) {
  const colour = theme.palette[series.colour % theme.palette.length];
  const common = { name: asText(series.name), marker: { color: colour, size: 5 } };
  if (figure.kind === "bars") {
    return { ...common, type: "bar", orientation: "h", x: series.y, y: series.x.map(asText), xhoverformat: ",.3~r" };
  }
  return {
    ...common,
    type: "scatter",
    mode: figure.kind === "steps" ? "lines" : "lines+markers",
    ...(figure.kind === "steps" && !figure.stacked ? closedSteps(series) : { x: series.x, y: series.y }),
    line: { color: colour, width: figure.stacked ? 0 : 1.5, shape: figure.kind === "steps" ? "hv" : "linear" },
    yhoverformat: ",.3~r",
    ...(figure.stacked && { stackgroup: "all", fillcolor: withAlpha(colour, 0.85) }),
  };
}

/** A step before a gap needs a point at its end, or it would not be drawn. */
function closedSteps({ x, y }) {
  const points = x.flatMap((at, index) =>
    y[index] === null && (y[index - 1] ?? null) !== null ? [[at - 0.001, y[index - 1]], [at, null]] : [[at, y[index]]],
  );
  return { x: points.map(([at]) => at), y: points.map(([, value]) => value) };
}

function layout(figure, theme, element) {
  const axis = { gridcolor: theme.faint, linecolor: theme.rule, zeroline: false, automargin: true, fixedrange: true };
  const isBars = figure.kind === "bars";
  const across = figure.wall_clock
    ? { type: "date", fixedrange: false, showgrid: false, showline: true, nticks: Math.max(4, element.clientWidth / 90), ticks: "outside", ticklen: 3, tickcolor: theme.rule, tickangle: 0,
        range: [toAxis(figure.series[0].x[0]), toAxis(figure.series[0].x.at(-1))] }
    : { type: figure.log_x ? "log" : "linear", title: { text: asText(figure.x_label) }, ...(figure.log_x && { dtick: 1 }) };
  const up = isBars
    ? { type: "category", autorange: "reversed", ticklabelstandoff: 6 }
    : { rangemode: "tozero", nticks: 5, exponentformat: "SI", ticklabelstandoff: 4 };
  return {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 40, r: 12, t: 8, b: 34 },
    paper_bgcolor: theme.card,
    plot_bgcolor: theme.card,
    font: { family: theme.font, size: 11, color: theme.soft },
    showlegend: false,
    hovermode: isBars ? "y unified" : "x unified",
    hoverlabel: { bgcolor: theme.card, bordercolor: theme.rule, font: { color: theme.ink }, namelength: 40 },
    dragmode: figure.wall_clock ? "zoom" : false,
    barmode: figure.stacked ? "stack" : "group",
    xaxis: { ...axis, ...across, spikethickness: 1, spikecolor: theme.soft },
    yaxis: { ...axis, ...up },
    shapes: figure.marks.map(({ label, y }, index) => ({
      type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
      line: { color: theme.soft, width: 1, dash: "dot" },
      label: { text: asText(label), textposition: index % 2 ? "end" : "start", yanchor: "top" },
    })),
  };
}

function draw(element, theme) {
  const figure = JSON.parse(element.dataset.plot);
  const traces = figure.series.map((series) => trace(figure, series, theme));
  if (figure.wall_clock) for (const one of traces) one.x = one.x.map(toAxis);
  const options = { displayModeBar: false, doubleClick: false, showTips: false, showAxisDragHandles: false };
  Plotly.react(element, traces, layout(figure, theme, element), options);
  element.removeAllListeners("plotly_relayout");
  element.on("plotly_relayout", (change) => {
    const [since, until] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (since && until) goToPeriod(fromAxis(since), fromAxis(until));
  });
}

export async function mountPlots(elements, signal) {
  const drawAll = () => {
    const theme = themeColours();
    if (!signal.aborted) for (const element of elements) draw(element, theme);
  };
  if (!window.Plotly) await loadPlotly();
  drawAll();
  let timer;
  const drawSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(drawAll, 100);
  };
  addEventListener("resize", drawSoon, { signal });
  addEventListener("themechange", drawAll, { signal });
  signal.addEventListener("abort", () => elements.forEach((element) => Plotly.purge(element)));
}
