"""A figure is data plus a kind. `drawing` turns it into SVG and PDF. Users' text stays text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tracetap_record.times import format_timestamp
from tracetap_record.values import spreadsheet_safe

type Kind = Literal["lines", "steps", "bars", "histogram", "cdf", "scatter", "timeline"]

HISTOGRAM_BINS = 40
CDF_POINTS = 200


@dataclass(frozen=True, slots=True)
class Series:
    """One entry of the legend. What `x` and `y` hold depends on the figure's kind:

    lines, steps, scatter  numbers; a `y` of None leaves a gap
    bars                   `x` names the categories and `y` gives the lengths; bars lie on their side
    histogram, cdf         `x` holds the raw values, and there is no `y`
    timeline               one bar from `x` to `x_end` in lane number `y`
    """

    name: str
    x: Sequence[float] | Sequence[str]
    y: Sequence[float | None] = ()
    low: Sequence[float] = ()  # with `high`: a band around a line, or error bars on bars
    high: Sequence[float] = ()
    x_end: Sequence[float] = ()
    dashed: bool = False
    colour: int | None = None  # a place in the palette, to give related series one colour


@dataclass(frozen=True, slots=True)
class Mark:
    """A labelled line across the figure at `x` or at `y`; with both, a labelled point."""

    label: str
    x: float | None = None
    y: float | None = None


@dataclass(frozen=True, slots=True)
class Figure:
    name: str  # the stem of its files
    kind: Kind
    title: str
    x_label: str  # always the horizontal axis, so for bars it names the lengths
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    wall_clock: bool = False  # `x` is Unix time, and is shown as UTC dates and times
    log_x: bool = False
    log_y: bool = False
    stacked: bool = False  # for bars and steps
    wide: bool = False  # two columns of a paper, and the page's whole width
    marks: Sequence[Mark] = ()
    y_ticks: Sequence[tuple[float, str]] = ()  # such as [(1, "TP1"), (2, "TP2")]

    @property
    def stem(self) -> str:
        return re.sub(r"[^\w-]+", "-", self.name, flags=re.ASCII).strip("-") or "figure"

    def csv(self) -> str:
        """The plotted numbers as CSV, one row for each point."""
        drawn = list(self.drawn())
        extras = [name for name in ("x_end", "low", "high") if any(len(getattr(s, name)) for s in drawn)]
        labels = [self.x_label or "x", self.y_label or "y"]
        if self.kind == "bars":
            labels = [self.y_label or "category", self.x_label or "value"]
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(map(_inert, ["series", *labels, *extras]))
        for series in drawn:
            columns = [series.x, series.y, *(getattr(series, name) for name in extras)]
            for index in range(len(series.x)):
                values: list[Any] = [column[index] if len(column) else None for column in columns]
                if self.wall_clock:
                    values[0] = format_timestamp(values[0])
                writer.writerow(map(_inert, [series.name, *values]))
        return text.getvalue()

    def drawn(self) -> Iterator[Series]:
        """The series that have data, with raw values reduced to bins or quantiles."""
        filled = [series for series in self.series if len(series.x)]
        if self.kind == "histogram" and filled:
            yield from _binned(filled, log=self.log_x)
        elif self.kind == "cdf":
            yield from map(_cumulative, filled)
        else:
            yield from filled


def _inert(value: object) -> object:
    return spreadsheet_safe(value) if isinstance(value, str) else value


def _binned(filled: Sequence[Series], *, log: bool) -> Iterator[Series]:
    import numpy as np

    arrays = [np.asarray(series.x, dtype=float) for series in filled]
    pooled = np.concatenate(arrays)
    if log:
        lowest = pooled[pooled > 0].min() if pooled.max() > 0 else 1
        edges = np.geomspace(lowest, max(pooled.max(), 2 * lowest), HISTOGRAM_BINS + 1)
    else:
        edges = np.histogram_bin_edges(pooled, HISTOGRAM_BINS)
    if (pooled == pooled.round()).all():  # A bin between two whole numbers would show as a false gap.
        edges = np.unique(np.append(np.floor(edges[:-1]), np.floor(edges[-1]) + 1))
    for series, values in zip(filled, arrays, strict=True):
        counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
        starts, ends = edges[:-1].tolist(), edges[1:].tolist()
        yield Series(series.name, starts, counts.tolist(), x_end=ends, colour=series.colour)


def _cumulative(series: Series) -> Series:
    import numpy as np

    values = np.sort(np.asarray(series.x, dtype=float))
    ranks = np.unique(np.linspace(0, len(values) - 1, CDF_POINTS).round().astype(int))
    x, y = values[[0, *ranks]].tolist(), [0.0, *((ranks + 1) / len(values)).tolist()]
    return Series(series.name, x, y, dashed=series.dashed, colour=series.colour)
