// Where things go on the timeline. Each replica's track has a baseline: requests in the engine are stacked
// above it, and those that wait hang below it. All tracks share one scale, so that they can be compared.

export const AXIS_PX = 26;
export const GUTTER_PX = 64;
export const BASELINE_PX = 3;
const TITLE_PX = 24;
const GAP_PX = 10;
const MIN_TRACK_PX = 130;
const MAX_LANE_PX = 26;
const MIN_LANE_PX = 1; // With thinner lanes than this, the means are drawn in place of single requests.
const MIN_ZONE_PX = 22;

// Two requests that took turns in one slot can seem to overlap a little: arrivals are rounded to milliseconds,
// and an engine schedules its next step while the last one still runs.
const overlapOf = (seconds) => 0.002 + Math.min(0.05, seconds / 5);

/** Give each bar the lowest lane that is free from `start` to `end`. Returns the number of lanes. */
function assignLanes(bars, start, end, lane) {
  const freeAt = [];
  for (const bar of bars.toSorted((a, b) => a[start] - b[start])) {
    const free = freeAt.findIndex((time) => time <= bar[start]);
    bar[lane] = free < 0 ? freeAt.length : free;
    freeAt[bar[lane]] = bar[end] - overlapOf(bar[end] - bar[start]);
  }
  return freeAt.length;
}

function peak(levels, phases) {
  const rows = Object.values(levels).flatMap((group) => phases.map((phase) => group[phase]));
  return rows.length ? Math.max(...rows[0].map((_, bucket) => rows.reduce((sum, row) => sum + row[bucket], 0))) : 0;
}

/** The server's tracks, with each bar as an object that knows its lanes. */
export function prepareTracks(data) {
  return data.tracks.map((track) => {
    const bars = track.bars.map((values) => Object.fromEntries(data.columns.map((name, index) => [name, values[index]])));
    const waited = bars.filter((bar) => bar.scheduled_s > bar.arrival_s);
    const ran = bars.filter((bar) => bar.done_s > bar.scheduled_s || bar.scheduled_s === bar.arrival_s);
    return {
      ...track,
      bars,
      lanes: { up: assignLanes(ran, "scheduled_s", "done_s", "lane"), down: assignLanes(waited, "arrival_s", "scheduled_s", "queueLane") },
      means: { up: peak(track.levels, [1, 2]), down: peak(track.levels, [0]) },
    };
  });
}

function fit(tracks, key, height) {
  const most = (side) => Math.max(0, ...tracks.map((track) => track[key][side]));
  const [up, down] = [most("up") || 1, most("down")];
  const room = Math.max(MIN_TRACK_PX, (height - AXIS_PX) / tracks.length) - TITLE_PX - GAP_PX - 2 * BASELINE_PX;
  const limit = key === "lanes" ? MAX_LANE_PX : Infinity;
  // One request is as tall on both sides, unless a long queue would then flatten the engine's side.
  const upPx = Math.min(limit, Math.min(room - MIN_ZONE_PX, room * Math.max(0.45, up / (up + down))) / up);
  const downPx = Math.min(upPx, (room - up * upPx) / (down || 1e-9));
  return { up, down, upPx, downPx };
}

/** Sets each track's `top`, `baseline` and `bottom`, and returns the scale and the total height. */
export function layOut(tracks, height, hasDurations) {
  const byLanes = fit(tracks, "lanes", height);
  const showsBars = tracks.some((track) => track.bars.length) && (!hasDurations || byLanes.upPx >= MIN_LANE_PX);
  const scale = showsBars ? byLanes : fit(tracks, "means", height);
  let top = AXIS_PX;
  for (const track of tracks) {
    track.top = top;
    track.baseline = Math.round(top + TITLE_PX + Math.max(MIN_ZONE_PX, scale.up * scale.upPx) + BASELINE_PX);
    track.bottom = track.baseline + BASELINE_PX + Math.max(MIN_ZONE_PX, scale.down * scale.downPx);
    top = track.bottom + GAP_PX;
  }
  return { ...scale, showsBars, height: Math.ceil(Math.max(top, 120)) };
}

const TICK_STEPS_S = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800]
  .concat([1, 2, 3, 6, 12, 24, 48, 168, 720, 8760].map((hours) => hours * 3600));

/** Round times at least 95 pixels apart, each with the range of an ISO time that tells them apart. */
export function ticks(since, until, width) {
  const step = TICK_STEPS_S.find((seconds) => ((until - since) / seconds) * 95 <= width) ?? until - since;
  const end = step < 0.1 ? 23 : step < 1 ? 21 : step < 60 ? 19 : 16;
  const found = [];
  for (let index = Math.ceil(since / step); index * step <= until; index++) {
    const at = index * step;
    found.push({ at, slice: step >= 86400 || (step >= 600 && at % 86400 === 0) ? [0, 10] : [11, end] });
  }
  return found;
}
