// Paints the timeline on a canvas: single requests as bars, or the mean number of them as stacked areas.
import { count, iso, withAlpha } from "./format.js";
import { AXIS_PX, BASELINE_PX, GUTTER_PX, ticks } from "./timeline_layout.js";

const DECODE_ALPHA = 0.6;
const MIN_BAR_PX = 0.75;

export const xOf = (state, seconds) =>
  GUTTER_PX + ((seconds - state.since) / (state.until - state.since)) * (state.width - GUTTER_PX);
export const timeAt = (state, x) =>
  state.since + ((x - GUTTER_PX) / (state.width - GUTTER_PX)) * (state.until - state.since);

/** The rectangles of a request's phases, as [x, y, width, height]. A phase that it skipped has none. */
export function rectangles(state, track, bar) {
  const { upPx, downPx } = state.scale;
  const box = (from, to, y, lanePx) => {
    const gap = lanePx >= 8 ? 1.5 : lanePx >= 3 ? 0.75 : 0;
    return [xOf(state, from), y + gap / 2, xOf(state, to) - xOf(state, from), lanePx - gap];
  };
  const found = {};
  if (bar.queueLane !== undefined) {
    found.queue = box(bar.arrival_s, bar.scheduled_s, track.baseline + BASELINE_PX + bar.queueLane * downPx, downPx);
  }
  if (bar.lane !== undefined) {
    const y = track.baseline - BASELINE_PX - (bar.lane + 1) * upPx;
    found.decode = box(bar.first_token_s, bar.done_s, y, upPx);
    found.decode[2] = Math.max(MIN_BAR_PX, found.decode[2] - (found.decode[2] > 5));
    if (bar.first_token_s > bar.scheduled_s) found.prefill = box(bar.scheduled_s, bar.first_token_s, y, upPx);
  }
  return found;
}

function stripes(context, colour) {
  const tile = Object.assign(document.createElement("canvas"), { width: 5, height: 5 }).getContext("2d");
  tile.fillStyle = withAlpha(colour, 0.3);
  tile.fillRect(0, 0, 5, 5);
  tile.fillStyle = colour;
  for (let x = 0; x < 5; x++) for (const y of [4 - x, (9 - x + 1) % 5]) tile.fillRect(x, y, 1, 1);
  return context.createPattern(tile.canvas, "repeat");
}

/** For each group, the fill of each phase. */
export const fillsFor = (context, groups, theme) =>
  groups.map(({ colour }) => ({
    queue: stripes(context, theme.palette[colour]),
    prefill: theme.palette[colour],
    decode: withAlpha(theme.palette[colour], DECODE_ALPHA),
  }));

const fade = (state, group) => (state.focusGroup === null || state.focusGroup === Number(group) ? 1 : 0.12);

function drawBars(context, state, track) {
  for (const bar of track.bars) {
    if (bar.done_s < state.since || bar.arrival_s > state.until) continue;
    context.globalAlpha = fade(state, bar.group);
    const boxes = rectangles(state, track, bar);
    for (const [phase, box] of Object.entries(boxes)) {
      context.fillStyle = state.fills[bar.group][state.data.has_durations ? phase : "prefill"];
      context.fillRect(...box);
    }
    if (bar.failure) drawCross(context, state, boxes.decode ?? boxes.queue);
  }
  context.globalAlpha = 1;
}

function drawCross(context, state, [left, top, width, height]) {
  const [x, y, arm] = [left + width, top + height / 2, Math.min(3.5, Math.max(2, height / 2))];
  const cross = new Path2D(`M${x - arm} ${y - arm}l${2 * arm} ${2 * arm}m0 ${-2 * arm}l${-2 * arm} ${2 * arm}`);
  for (const [colour, lineWidth] of [[state.theme.card, 3], [state.theme.bad, 1.5]]) {
    Object.assign(context, { strokeStyle: colour, lineWidth });
    context.stroke(cross);
  }
}

function drawMeans(context, state, track) {
  const { data, scale } = state;
  const sides = [
    { phases: [[1, "prefill"], [2, "decode"]], y: (value) => track.baseline - BASELINE_PX - value * scale.upPx },
    { phases: [[0, "queue"]], y: (value) => track.baseline + BASELINE_PX + value * scale.downPx },
  ];
  for (const { phases, y } of sides) {
    let floor = [];
    for (const [group, levels] of Object.entries(track.levels)) {
      for (const [index, phase] of phases) {
        const roof = levels[index].map((value, bucket) => value + (floor[bucket] ?? 0));
        const x = (bucket) => xOf(state, data.since_s + (bucket * (data.until_s - data.since_s)) / roof.length);
        context.beginPath();
        roof.forEach((value, bucket) => [bucket, bucket + 1].forEach((edge) => context.lineTo(x(edge), y(value))));
        for (let bucket = roof.length - 1; bucket >= 0; bucket--) {
          [bucket + 1, bucket].forEach((edge) => context.lineTo(x(edge), y(floor[bucket] ?? 0)));
        }
        context.globalAlpha = fade(state, group);
        context.fillStyle = state.fills[group][phase];
        context.fill();
        floor = roof;
      }
    }
  }
  context.globalAlpha = 1;
}

/** Outline a request, and join its wait to its place in the engine. */
function outline(context, state, { track, bar }, colour) {
  const { queue, prefill, decode } = rectangles(state, track, bar);
  Object.assign(context, { strokeStyle: colour, lineWidth: 1.5 });
  if (queue) context.strokeRect(...queue);
  if (!decode) return;
  const left = (prefill ?? decode)[0];
  context.strokeRect(left, decode[1], decode[0] + decode[2] - left, decode[3]);
  if (queue) context.stroke(new Path2D(`M${left} ${decode[1]}V${queue[1]}`));
}

function label(context, state, text, x, y, { align = "left", colour = state.theme.soft, font = "11px" } = {}) {
  Object.assign(context, { textAlign: align, textBaseline: "middle", fillStyle: colour, font: `${font} ${state.theme.font}` });
  context.fillText(text, x, y);
  return context.measureText(text).width;
}

function drawFrame(context, state) {
  const { theme, scale, width } = state;
  for (const track of state.tracks) {
    context.fillStyle = theme.sunken;
    context.fillRect(GUTTER_PX, track.baseline, width, track.bottom - track.baseline + 2);
  }
  label(context, state, "UTC", GUTTER_PX - 8, AXIS_PX / 2 - 2, { align: "right" });
  for (const { at, slice } of ticks(state.since, state.until, width - GUTTER_PX)) {
    const x = Math.round(xOf(state, at));
    context.fillStyle = theme.faint;
    context.fillRect(x, AXIS_PX - 6, 1, scale.height - AXIS_PX);
    if (x > GUTTER_PX + 30 && x < width - 30) label(context, state, iso(at).slice(...slice), x, AXIS_PX / 2 - 2, { align: "center" });
  }
  for (const track of state.tracks) {
    context.fillStyle = theme.rule;
    context.fillRect(0, Math.round(track.top) - 2, width, 1);
    context.fillStyle = theme.soft;
    context.fillRect(GUTTER_PX, track.baseline - 0.5, width, 1);
    const used = label(context, state, track.name, 0, track.top + 11, { colour: theme.ink, font: "650 13px" });
    const most = scale.showsBars ? track.lanes : track.means;
    const peaks = ` · ${scale.showsBars ? "up to" : "means up to"} ${count(most.up)} running, ${count(most.down)} waiting`;
    label(context, state, `${count(track.requests)} request${track.requests === 1 ? "" : "s"}${state.data.has_durations ? peaks : ""}`, used + 10, track.top + 11.5);
    const side = (text, y) => label(context, state, text, GUTTER_PX - 8, y, { align: "right" });
    side(state.data.has_durations ? "running" : "arrivals", track.baseline - 10);
    side("waiting", track.baseline + 11);
    if (scale.up * scale.upPx > 36) side(count(scale.up), track.baseline - scale.up * scale.upPx + 3);
    if (scale.down * scale.downPx > 36) side(count(scale.down), track.baseline + scale.down * scale.downPx - 2);
  }
}

export function draw(context, state) {
  const { theme, scale, width } = state;
  context.clearRect(0, 0, width, scale.height);
  drawFrame(context, state);
  context.save();
  context.clip(new Path2D(`M${GUTTER_PX} 0H${width}V${scale.height}H${GUTTER_PX}z`));
  for (const track of state.tracks) (scale.showsBars ? drawBars : drawMeans)(context, state, track);
  if (scale.showsBars && state.selected) outline(context, state, state.selected, theme.ink);
  if (state.hovered) outline(context, state, state.hovered, theme.ink);
  if (state.drag) {
    const [from, to] = state.drag.map((seconds) => xOf(state, seconds));
    context.fillStyle = withAlpha(theme.accent, 0.18);
    context.fillRect(from, AXIS_PX - 6, to - from, scale.height);
  }
  context.restore();
}
