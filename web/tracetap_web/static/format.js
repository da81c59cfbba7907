// Times, numbers and colours for the scripts that draw. All times are UTC.

export const iso = (seconds) => new Date(Math.round(seconds * 1000)).toISOString();

export const count = (value) =>
  value === null ? "–" : value.toLocaleString("en", { maximumFractionDigits: value < 10 ? 1 : 0 });

export function duration(seconds) {
  if (seconds < 1) return `${count(seconds * 1000)} ms`;
  return seconds < 120 ? `${seconds.toFixed(1)} s` : `${(seconds / 60).toFixed(1)} min`;
}

/** The theme's colours as rgb() values, which a canvas and Plotly understand. */
export function themeColours() {
  const probe = document.body.appendChild(document.createElement("i"));
  const read = (name) => {
    probe.style.color = `var(--${name})`;
    return getComputedStyle(probe).color;
  };
  const names = ["card", "sunken", "ink", "soft", "rule", "faint", "accent", "bad"];
  const colours = Object.fromEntries(names.map((name) => [name, read(name)]));
  colours.palette = Array.from({ length: 9 }, (_, index) => read(`c${index}`));
  colours.font = getComputedStyle(probe).fontFamily;
  probe.remove();
  return colours;
}

export const withAlpha = (rgb, alpha) => rgb.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);
