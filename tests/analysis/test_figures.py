import csv
import io
from xml.etree import ElementTree

import pytest

from tracetap_analysis.drawing import render, save
from tracetap_analysis.figures import Figure, Mark, Series

HOSTILE = ["<b>&$\\frac{$\x00你", "=1+1"]
SHAPES = {
    "lines": {"x": [1, 2, 3], "y": [1, None, 3], "low": [0, 1, 2], "high": [2, 3, 4]},
    "steps": {"x": [1, 2], "y": [0, 0]},
    "bars": {"x": ["@cmd", "b"], "y": [-1, None]},
    "histogram": {"x": [5, 5, 5]},
    "cdf": {"x": [3, 1, 2]},
    "scatter": {"x": [1], "y": [2]},
    "timeline": {"x": [0], "y": [1], "x_end": [2]},
}


def rows(figure):
    return list(csv.reader(io.StringIO(figure.csv())))


@pytest.mark.parametrize("kind", SHAPES)
def test_users_text_stays_text(tmp_path, kind):
    series = [Series(name, **SHAPES[kind]) for name in HOSTILE]
    save(Figure("../a name", kind, "t", "x", "y", series, marks=[Mark("$m", x=1)]), tmp_path)
    texts = list(ElementTree.parse(tmp_path / "a-name.svg").getroot().itertext())
    assert {"<b>&$\\frac{$\ufffd你", "=1+1", "$m"} <= set(texts)
    assert (tmp_path / "a-name.pdf").read_bytes().startswith(b"%PDF")
    cells = {cell for row in csv.reader((tmp_path / "a-name.csv").read_text().splitlines()) for cell in row}
    assert "'=1+1" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_the_csv_holds_what_is_drawn():
    bars = Figure("f", "bars", "t", "ms", "", [Series("s", ["a"], [-1.5])])
    assert rows(bars) == [["series", "category", "ms"], ["s", "a", "-1.5"]]
    spread = Figure("f", "cdf", "t", "ms", "share", [Series("s", [4, 2])])
    assert [row[1:] for row in rows(spread)[1:]] == [["2.0", "0.0"], ["2.0", "0.5"], ["4.0", "1.0"]]
    lengths = Figure("f", "histogram", "t", "x", "n", [Series("s", [0, *range(1000)])], log_x=True)
    assert sum(int(row[2]) for row in rows(lengths)[1:]) == 1001


@pytest.mark.parametrize("values", [[], [0, 0], [7]])
def test_little_data_on_a_log_axis_gives_the_same_bytes_twice(values):
    figure = Figure("f", "cdf", "t", "x", "y", [Series("s", values)], log_x=True)
    assert render(figure, ("svg", "pdf")) == render(figure, ("svg", "pdf"))
