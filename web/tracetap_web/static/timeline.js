// The timeline's controls. A zoom redraws what is loaded at once, then asks the server for the new period.
import { count, duration, iso, themeColours } from "./format.js";
import { cancel, go, goToPeriod, loadPanel } from "./navigation.js";
import { draw, fillsFor, rectangles, timeAt } from "./timeline_drawing.js";
import { GUTTER_PX, layOut, prepareTracks } from "./timeline_layout.js";

const MIN_SPAN_S = 0.02;
const MAX_SPAN_S = 3650 * 86400;
const SETTLE_MS = 250;
const MIN_DRAG_PX = 5;
const SPACE_BELOW_PX = 60;
const KEYS = {
  "+": "in", "=": "in", w: "in", "-": "out", s: "out",
  ArrowLeft: "earlier", a: "earlier", ArrowRight: "later", d: "later",
  n: "next", p: "previous", Enter: "open", Escape: "deselect",
};

class Timeline {
  constructor(element, signal) {
    const data = JSON.parse(element.dataset.timeline);
    this.canvas = element.querySelector("canvas");
    this.tooltip = element.querySelector(".tooltip");
    this.context = this.canvas.getContext("2d");
    this.state = { data, tracks: prepareTracks(data), since: data.since_s, until: data.until_s, focusGroup: null };
    this.requests = this.state.tracks
      .flatMap((track) => track.bars.map((bar) => ({ track, bar })))
      .sort((a, b) => a.bar.arrival_s - b.bar.arrival_s);
    const wanted = new URL(location).searchParams.get("selected");
    this.select(this.requests.find(({ bar }) => bar.request_id === wanted));
    this.resize();
    this.listen(signal);
  }

  listen(signal) {
    const on = (target, type, handler) => target.addEventListener(type, handler, { signal, passive: false });
    on(window, "resize", () => this.resize());
    on(window, "themechange", () => this.resize());
    on(this.canvas, "pointerdown", (event) => this.press(event));
    on(this.canvas, "pointermove", (event) => (this.pressed ? this.drag(event) : this.hover(event)));
    on(this.canvas, "pointerup", (event) => this.release(event));
    on(this.canvas, "pointercancel", () => (this.pressed = this.state.drag = null));
    on(this.canvas, "pointerleave", () => this.hover(null));
    on(this.canvas, "dblclick", () => this.act("open"));
    on(this.canvas, "wheel", (event) => this.wheel(event));
    on(document, "keydown", (event) => {
      const isFree = event.target.matches("body, main, canvas") || (event.key !== "Enter" && event.target.matches("a, button"));
      if (!KEYS[event.key] || !isFree || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.act(KEYS[event.key]);
    });
    for (const button of document.querySelectorAll("[data-action]")) on(button, "click", () => this.act(button.dataset.action));
    for (const row of document.querySelectorAll("[data-group]")) {
      for (const type of ["pointerenter", "focusin"]) on(row, type, () => this.update({ focusGroup: Number(row.dataset.group) }));
      for (const type of ["pointerleave", "focusout"]) on(row, type, () => this.update({ focusGroup: null }));
    }
    signal.addEventListener("abort", () => clearTimeout(this.timer));
  }

  resize() {
    const { canvas, context, state } = this;
    state.width = canvas.clientWidth;
    const room = innerHeight - (canvas.getBoundingClientRect().top + scrollY) - SPACE_BELOW_PX;
    state.scale = layOut(state.tracks, room, state.data.has_durations);
    canvas.style.height = `${state.scale.height}px`;
    canvas.width = state.width * devicePixelRatio;
    canvas.height = state.scale.height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    state.theme = themeColours();
    state.fills = fillsFor(context, state.data.groups, state.theme);
    document.getElementById("means-note").hidden = state.scale.showsBars || !state.tracks.length;
    draw(context, state);
  }

  update(changes) {
    Object.assign(this.state, changes);
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => draw(this.context, this.state));
  }

  moveTo(since, until) {
    cancel();
    this.hover(null);
    this.update({ since, until });
    clearTimeout(this.timer);
    if (!this.pressed) this.timer = setTimeout(() => goToPeriod(since, until), SETTLE_MS);
  }

  zoom(factor, around = (this.state.since + this.state.until) / 2) {
    const { since, until } = this.state;
    const allowed = Math.min(MAX_SPAN_S, Math.max(MIN_SPAN_S, (until - since) * factor)) / (until - since);
    this.moveTo(around - (around - since) * allowed, around + (until - around) * allowed);
  }

  pan(share) {
    const { since, until } = this.state;
    this.moveTo(since + (until - since) * share, until + (until - since) * share);
  }

  act(action) {
    const { selected, since } = this.state;
    const step = (by) => {
      const first = this.requests.findIndex(({ bar }) => bar.arrival_s >= since);
      this.select(this.requests[selected ? this.requests.indexOf(selected) + by : first] ?? selected);
    };
    ({
      in: () => this.zoom(0.5),
      out: () => this.zoom(2),
      earlier: () => this.pan(-0.25),
      later: () => this.pan(0.25),
      next: () => step(1),
      previous: () => step(-1),
      open: () => selected && go(requestUrl("/request", selected.bar)),
      deselect: () => this.select(undefined),
    })[action]();
  }

  select(selected) {
    this.update({ selected });
    const url = new URL(location);
    if (selected) url.searchParams.set("selected", selected.bar.request_id);
    else if (this.requests.length) url.searchParams.delete("selected");
    if (url.searchParams.get("selected") !== new URL(location).searchParams.get("selected")) {
      history.replaceState(history.state, "", url);
    }
    const card = document.getElementById("selected");
    card.hidden = !selected;
    if (!selected) return;
    card.querySelector("a").href = requestUrl("/request", selected.bar);
    loadPanel(card.querySelector("[data-load]"), requestUrl("/part/explain", selected.bar));
  }

  wheel(event) {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    const canScroll = this.canvas.getBoundingClientRect().bottom + scrollY > innerHeight;
    if (!isSideways && !event.shiftKey && canScroll && !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    const pixels = (isSideways ? event.deltaX : event.deltaY) * (event.deltaMode ? 30 : 1);
    if (isSideways || event.shiftKey) this.pan(pixels / this.state.width);
    else this.zoom(Math.exp(pixels / 300), timeAt(this.state, event.offsetX));
  }

  press(event) {
    if (event.button) return;
    this.canvas.setPointerCapture(event.pointerId);
    this.pressed = { x: event.offsetX, at: timeAt(this.state, Math.max(GUTTER_PX, event.offsetX)), isPan: event.shiftKey };
  }

  drag(event) {
    const { since, until } = this.state;
    const at = timeAt(this.state, event.offsetX);
    this.pressed.hasMoved ||= Math.abs(event.offsetX - this.pressed.x) >= MIN_DRAG_PX;
    if (!this.pressed.hasMoved) return;
    if (this.pressed.isPan) return this.pan((this.pressed.at - at) / (until - since));
    cancel();
    this.hover(null);
    this.update({ drag: [this.pressed.at, Math.min(until, Math.max(since, at))].sort((a, b) => a - b) });
  }

  release(event) {
    const { pressed } = this;
    const [since, until] = this.state.drag ?? [this.state.since, this.state.until];
    this.pressed = this.state.drag = null;
    if (pressed?.hasMoved) this.moveTo(since, Math.max(until, since + MIN_SPAN_S));
    else if (pressed) this.select(this.requestAt(event));
  }

  requestAt({ offsetX: x, offsetY: y }) {
    if (!this.state.scale.showsBars || x < GUTTER_PX) return undefined;
    const isNear = (slack) => ({ track, bar }) =>
      y >= track.top && y <= track.bottom &&
      Object.values(rectangles(this.state, track, bar)).some(
        ([left, top, width, height]) => x >= left - slack && x <= left + width + slack && y >= top - 1 && y <= top + height + 1,
      );
    return this.requests.find(isNear(0)) ?? this.requests.find(isNear(3));
  }

  hover(event) {
    const hovered = event && this.requestAt(event);
    if (hovered !== this.state.hovered) this.update({ hovered });
    this.canvas.style.cursor = hovered ? "pointer" : "";
    const lines = hovered ? describeRequest(this.state, hovered.bar) : event ? describeMoment(this.state, event) : [];
    this.tooltip.hidden = !lines.length;
    if (!lines.length) return;
    this.tooltip.replaceChildren(...lines.map(tooltipLine));
    const { offsetWidth: width, offsetHeight: height } = this.tooltip;
    this.tooltip.style.left = `${event.offsetX + (event.offsetX + width + 16 > this.state.width ? -width - 14 : 14)}px`;
    this.tooltip.style.top = `${Math.max(0, Math.min(event.offsetY + 14, this.state.scale.height - height))}px`;
  }
}

function requestUrl(path, bar) {
  const query = new URLSearchParams(location.search);
  for (const name of ["selected", "live"]) query.delete(name);
  query.set("id", bar.request_id);
  query.set("at", bar.arrival_s);
  return `${path}?${query}`;
}

function tooltipLine([name, value, colour]) {
  const [line, left, right] = ["div", "span", "b"].map((tag) => document.createElement(tag));
  if (colour !== undefined) left.append(Object.assign(document.createElement("i"), { className: `swatch c${colour}` }));
  left.append(name);
  left.className = "name";
  right.append(value);
  line.append(left, right);
  return line;
}

function describeRequest({ data }, bar) {
  const { name, colour } = data.groups[bar.group];
  const [waited, prefill, rest] = [bar.scheduled_s - bar.arrival_s, bar.first_token_s - bar.scheduled_s, bar.done_s - bar.first_token_s];
  const times = bar.is_timed
    ? [["queue", waited], ["prefill", prefill], ["decode", rest]]
    : [["before any output", waited], [waited ? "after that" : "in all", rest]].filter(([, seconds]) => seconds);
  return [
    [name, iso(bar.arrival_s).slice(11, 23), colour],
    ...times.map(([phase, seconds]) => [phase, duration(seconds)]),
    ["prompt tokens", count(bar.prompt_tokens)],
    ["of them cached", count(bar.cached_tokens)],
    ["output tokens", count(bar.completion_tokens)],
    ...(bar.failure ? [["failed", bar.failure]] : []),
  ];
}

function describeMoment(state, { offsetX: x, offsetY: y }) {
  const { data } = state;
  const track = state.tracks.find(({ top, bottom }) => y >= top && y <= bottom);
  if (!track || state.scale.showsBars || x < GUTTER_PX) return [];
  const at = timeAt(state, x);
  const lines = Object.entries(track.levels).flatMap(([group, levels]) => {
    const bucket = Math.floor(((at - data.since_s) / (data.until_s - data.since_s)) * levels[0].length);
    const [queue, prefill, decode] = levels.map((level) => level[bucket] ?? 0);
    const { name, colour } = data.groups[group];
    return queue + prefill + decode ? [[name, data.has_durations ? `${count(prefill + decode)} / ${count(queue)}` : count(decode), colour]] : [];
  });
  return [[iso(at).slice(5, 19).replace("T", " "), data.has_durations ? "running / waiting" : "arrivals"], ...lines];
}

export const mountTimeline = (element, signal) => new Timeline(element, signal);
