import { startNavigation } from "./navigation.js";
import { mountPlots } from "./plots.js";
import { mountTimeline } from "./timeline.js";

startNavigation((signal) => {
  const timeline = document.querySelector("[data-timeline]");
  if (timeline) mountTimeline(timeline, signal);
  const plots = [...document.querySelectorAll("[data-plot]")];
  if (plots.length) mountPlots(plots, signal);
});
