"""How figures look: one style for the page and for a paper."""

import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure as Canvas

from tracetap_analysis.figures import Figure, Mark, Series
from tracetap_record.rounding import rounded
from tracetap_record.times import DAY_S
from tracetap_store.jsonl import replacing

# Okabe and Ito's colours, which stay apart for colour-blind readers. Markers differ too, for grey print.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#5d6672", "#b5a800")
MARKERS = "osD^vP*X"
INK, FAINT = "#27303b", "#e3e7ec"
COLUMN_INCHES, WIDE_INCHES, HEIGHT_INCHES = 4.6, 9.6, 2.7
MAX_LABEL_CHARS = 36
CHARS_PER_INCH, LEGEND_KEY_CHARS = 15, 8
MAX_MARKED_POINTS = 30
MAX_VECTOR_SHAPES = 4000  # Past this, points and bars are drawn as one embedded picture.

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A user's "$x$" is not a formula.
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "font.size": 8.5,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#9aa3ad",
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "xtick.color": "#9aa3ad",
    "ytick.color": "#9aa3ad",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.5,
    "lines.markersize": 3.5,
    "legend.frameon": False,
    "legend.handlelength": 2.2,
    "legend.columnspacing": 1.3,
    "savefig.dpi": 220,
}
# No dates, so that the same data gives the same bytes.
_METADATA = {"svg": dict.fromkeys(["Creator", "Date", "Format", "Type"]), "pdf": {"CreationDate": None}}


def save(figure: Figure, folder: Path) -> None:
    """Write NAME.svg, NAME.pdf and NAME.csv."""
    contents = [*render(figure, ("svg", "pdf")), figure.csv().encode(errors="replace")]
    for suffix, content in zip(("svg", "pdf", "csv"), contents, strict=True):
        with replacing(folder / f"{figure.stem}.{suffix}") as file:
            file.write(content)


def svg(figure: Figure) -> str:
    return render(figure, ["svg"])[0].decode()


def render(figure: Figure, formats: Sequence[str]) -> list[bytes]:
    with matplotlib.rc_context(STYLE | {"svg.hashsalt": figure.stem}), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as a glyph that this machine's fonts lack
        canvas = _draw(figure)
        files = [io.BytesIO() for _ in formats]
        for file, name in zip(files, formats, strict=True):
            canvas.savefig(file, format=name, metadata=_METADATA.get(name))
            canvas.set_layout_engine("none")  # Once is enough.
    return [file.getvalue() for file in files]


def _draw(figure: Figure) -> Canvas:
    drawn = list(figure.drawn())
    size = WIDE_INCHES if figure.wide else COLUMN_INCHES, _height_inches(figure, drawn)
    canvas = Canvas(size, layout="constrained")
    axes = canvas.add_subplot(xlabel=_label(figure.x_label, 90), ylabel=_label(figure.y_label, 60))
    if not drawn:
        axes.text(0.5, 0.5, "no data", ha="center", transform=axes.transAxes)
        return canvas
    axes.set(xscale="log" if figure.log_x else "linear", yscale="log" if figure.log_y else "linear")
    _format_numbers(axes.xaxis, log=figure.log_x)
    _format_numbers(axes.yaxis, log=figure.log_y)
    if figure.wall_clock:
        drawn = [replace(series, x=(_numbers(series.x) / DAY_S).tolist()) for series in drawn]
        _format_times(axes.xaxis, is_wide=figure.wide)
    handles = [_KINDS[figure.kind](axes, figure, drawn, index) for index in range(len(drawn))]
    axes.grid(axis="x" if figure.kind in ("bars", "timeline") else "y")
    if figure.y_ticks:
        axes.set_yticks([at for at, _ in figure.y_ticks], [_label(text) for _, text in figure.y_ticks])
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    elif figure.kind not in ("bars", "timeline") and not figure.log_y and axes.dataLim.y0 >= 0:
        axes.set_ylim(bottom=0)
    for mark in figure.marks:
        _mark(axes, mark)
    if len(drawn) > 1:
        names = [_label(series.name) for series in drawn]
        widths, room = [len(name) + LEGEND_KEY_CHARS for name in names], size[0] * CHARS_PER_INCH
        columns = len(names) if sum(widths) <= room else max(1, int(room / max(widths)))
        canvas.legend(handles, names, loc="outside upper center", ncols=columns)
    return canvas


def _height_inches(figure: Figure, drawn: Sequence[Series]) -> float:
    if figure.kind != "bars":
        return HEIGHT_INCHES
    bars_each = 1 if figure.stacked else len(drawn)
    return min(12, max(HEIGHT_INCHES, 0.9 + len(_categories(drawn)) * (0.1 + 0.12 * bars_each)))


def _label(text: object, limit: int = MAX_LABEL_CHARS) -> str:
    """Clean and shorten a label.

    XML cannot hold control characters, and a long name would shrink the plot.
    """
    clean = "".join(char if char.isprintable() else "\ufffd" for char in str(text)[: limit + 1])
    return clean if len(clean) <= limit else clean[: limit - 1] + "…"


def _format_numbers(axis: Axis, *, log: bool) -> None:
    axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    if log:
        axis.set_major_locator(_LogTicks())
        axis.set_minor_formatter(ticker.NullFormatter())


def _format_times(axis: Axis, *, is_wide: bool) -> None:
    """For values in days since 1970, which is how Matplotlib counts dates."""
    ticks = dates.AutoDateLocator(UTC, minticks=3, maxticks=12 if is_wide else 6)  # type: ignore[no-untyped-call]
    formats = ["%Y", "%Y-%m", "%m-%d", "%H:%M", "%H:%M", "%H:%M:%S.%f"]
    zeros = ["%Y", "%Y-%m", "%m-%d", "%m-%d", "%H:%M", "%H:%M:%S.%f"]
    offsets = ["", "", "%Y", "%Y-%m-%d", "%Y-%m-%d", "%Y-%m-%d"]
    axis.set_major_locator(ticks)
    axis.set_major_formatter(dates.ConciseDateFormatter(ticks, UTC, formats, offsets, zeros))  # type: ignore[no-untyped-call]


class _LogTicks(ticker.LogLocator):
    """Powers of ten, and steps between them where the axis is too short to show several."""

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        ratio = vmax / vmin if vmin > 0 else np.inf
        if ratio < 6:
            return ticker.MaxNLocator(5).tick_values(vmin, vmax)
        return ticker.LogLocator(subs=(1, 2, 5) if ratio < 300 else (1,), numticks=9).tick_values(vmin, vmax)


def _colour(drawn: Sequence[Series], index: int) -> str:
    chosen = drawn[index].colour
    return PALETTE[(index if chosen is None else chosen) % len(PALETTE)]


def _numbers(values: Sequence[Any]) -> np.ndarray:
    return np.asarray(values, dtype=float)


def _line(axes: Axes, figure: Figure, drawn: Sequence[Series], index: int) -> Any:
    series, colour = drawn[index], _colour(drawn, index)
    x, is_stepped = _numbers(series.x), figure.kind != "lines"
    if len(series.low):
        step: Any = "post" if is_stepped else None
        axes.fill_between(x, _numbers(series.low), _numbers(series.high), fc=colour, alpha=0.15, step=step)
    if figure.kind == "steps":
        axes.margins(x=0)
        if len(drawn) == 1 and not figure.log_y:
            axes.fill_between(x, _numbers(series.y), fc=colour, alpha=0.12, step="post")
    elif not figure.log_x and all(isinstance(value, int) for value in series.x):
        axes.xaxis.set_major_locator(ticker.MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    is_marked = figure.kind == "lines" and len(x) <= MAX_MARKED_POINTS
    return axes.plot(
        x,
        _numbers(series.y),
        color=colour,
        linestyle="--" if series.dashed else "-",
        linewidth=1.1 if len(x) > 100 and figure.kind != "cdf" else 1.5,
        marker=MARKERS[index % len(MARKERS)] if is_marked else "",
        drawstyle="steps-post" if is_stepped else "default",
    )[0]


def _categories(drawn: Sequence[Series]) -> list[Any]:
    return list(dict.fromkeys(name for series in drawn for name in series.x))


def _bars(axes: Axes, figure: Figure, drawn: Sequence[Series], index: int) -> Any:
    series, categories = drawn[index], _categories(drawn)
    places = np.array([categories.index(name) for name in series.x], dtype=float)
    lengths, starts, thickness = _numbers(series.y), np.zeros(len(series.x)), 0.66
    if figure.stacked:
        for earlier in drawn[:index]:
            below = dict(zip(earlier.x, np.nan_to_num(_numbers(earlier.y)), strict=True))
            starts += [below.get(name, 0) for name in series.x]
    else:
        thickness /= len(drawn)
        places += (index - (len(drawn) - 1) / 2) * thickness
    errors = np.abs([lengths - series.low, lengths - series.high]) if len(series.low) else None
    whiskers = {"ecolor": INK, "elinewidth": 0.8, "capsize": 2}
    bars = axes.barh(
        places, lengths, thickness, starts, color=_colour(drawn, index), xerr=errors, error_kw=whiskers
    )
    if not figure.stacked:
        texts = ["" if np.isnan(n) else rounded(n) for n in lengths]
        axes.bar_label(bars, texts, padding=3, fontsize=7.5)
        axes.margins(x=0.12)
    axes.set_yticks(range(len(categories)), [_label(name) for name in categories])
    room = 0.5 + max(0, 3 - len(categories)) / 2  # A lone bar would fill the plot.
    axes.set_ylim(len(categories) - 1 + room, -room)
    axes.tick_params(axis="y", length=0)
    return bars


def _histogram(axes: Axes, figure: Figure, drawn: Sequence[Series], index: int) -> Any:
    series, colour = drawn[index], _colour(drawn, index)
    edges = _numbers([*series.x, series.x_end[-1]])
    return axes.stairs(_numbers(series.y), edges, fill=True, fc=(colour, 0.3), ec=colour, linewidth=1.1)


def _scatter(axes: Axes, figure: Figure, drawn: Sequence[Series], index: int) -> Any:
    series, count = drawn[index], sum(len(series.x) for series in drawn)
    return axes.scatter(
        _numbers(series.x),
        _numbers(series.y),
        s=16 if count < 200 else 6,
        color=_colour(drawn, index),
        marker=MARKERS[index % len(MARKERS)],
        alpha=0.85 if count < 200 else 0.5,
        linewidths=0,
        rasterized=count > MAX_VECTOR_SHAPES,
    )


def _timeline(axes: Axes, figure: Figure, drawn: Sequence[Series], index: int) -> Any:
    series = drawn[index]
    start, end, lane = _numbers(series.x), _numbers(series.x_end), _numbers(series.y)
    corners = np.array([[start, lane - 0.4], [start, lane + 0.4], [end, lane + 0.4], [end, lane - 0.4]])
    is_dense = len(start) > MAX_VECTOR_SHAPES
    bars = PolyCollection(
        list(corners.transpose(2, 0, 1)),
        facecolor=_colour(drawn, index),
        edgecolor="white",
        linewidth=0 if is_dense else 0.25,
        rasterized=is_dense,
    )
    axes.add_collection(bars)
    axes.margins(x=0.01, y=0.02)
    axes.yaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    return bars


def _mark(axes: Axes, mark: Mark) -> None:
    line: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": ":"}
    text: dict[str, Any] = {"text": _label(mark.label, 60), "textcoords": "offset points", "fontsize": 7.5}
    text["bbox"] = {"fc": "white", "ec": "none", "alpha": 0.75, "pad": 0.8}
    if mark.x is not None and mark.y is not None:
        axes.plot(mark.x, mark.y, "o", markersize=8, markerfacecolor="none", color=INK)
        axes.annotate(xy=(mark.x, mark.y), xytext=(6, 6), **text)
    elif mark.x is not None:
        axes.axvline(mark.x, **line)
        axes.annotate(xy=(mark.x, 1), xycoords=("data", "axes fraction"), xytext=(3, -9), **text)
    elif mark.y is not None:
        axes.axhline(mark.y, **line)
        axes.annotate(xy=(0, mark.y), xycoords=("axes fraction", "data"), xytext=(4, 3), **text)


_KINDS: dict[str, Callable[[Axes, Figure, Sequence[Series], int], Any]] = {
    "lines": _line,
    "steps": _line,
    "cdf": _line,
    "bars": _bars,
    "histogram": _histogram,
    "scatter": _scatter,
    "timeline": _timeline,
}
