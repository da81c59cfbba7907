"""A figure as the data that `static/plots.js` draws, and the library that draws it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tracetap_analysis.figures import Figure

SECONDS_FROM_MS = 5000


def plot_data(figure: Figure, colours: Mapping[str, int] | None = None) -> dict[str, Any]:
    """`colours` gives places in the palette by the series' name. Other series take them in order."""
    if figure.y_label == "ms" and any((y or 0) >= SECONDS_FROM_MS for one in figure.series for y in one.y):
        in_seconds = [replace(one, y=[y and y / 1000 for y in one.y]) for one in figure.series]
        figure = replace(figure, y_label="seconds", series=in_seconds)
    series = [
        {"name": one.name, "x": list(one.x), "y": list(one.y), "colour": (colours or {}).get(one.name, index)}
        for index, one in enumerate(figure.drawn())
    ]
    fields = ("kind", "x_label", "y_label", "wall_clock", "log_x", "stacked")
    marks = [{"label": mark.label, "y": mark.y} for mark in figure.marks if mark.y is not None]
    return {name: getattr(figure, name) for name in fields} | {"series": series, "marks": marks}


def plotly_script() -> Path:
    """The JavaScript library inside the `plotly` package, found without importing that large package."""
    spec = find_spec("plotly")
    assert spec
    assert spec.origin
    return Path(spec.origin).parent / "package_data/plotly.min.js"


def plotly_style_ids() -> list[str]:
    """Plotly adds inline styles for its maps unless these ids exist. The content policy would refuse them."""
    return re.findall(r'document\.getElementById\("([0-9a-f]{64})"\)', plotly_script().read_text("utf-8"))
