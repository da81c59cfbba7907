"""A report as one HTML file that needs no network and runs no script."""

import base64
import re
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from tracetap_analysis.drawing import render
from tracetap_analysis.figures import Figure
from tracetap_analysis.reports import Report, cell_text
from tracetap_store.jsonl import replacing

_NAMESPACES = re.compile(r' xmlns(:xlink)?="[^"]*"')  # HTML implies them.


def write_page(report: Report, path: Path) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("tracetap_analysis.reports", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters.update(cell=cell_text)
    plots = [_plot(figure) for figure in report.figures]
    page = pages.get_template("page.html").render(report=report, plots=plots, version=version("tracetap"))
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _plot(figure: Figure) -> dict[str, Any]:
    svg, pdf = render(figure, ("svg", "pdf"))
    files = {
        "svg": ("image/svg+xml", svg),
        "pdf": ("application/pdf", pdf),
        "csv": ("text/csv", figure.csv().encode(errors="replace")),
    }
    inline = _NAMESPACES.sub("", svg[svg.index(b"<svg") :].decode(), count=2)
    return {
        "figure": figure,
        "svg": Markup(inline),  # Matplotlib has escaped every text in it.
        "links": {
            suffix: f"data:{kind};base64,{base64.b64encode(content).decode()}"
            for suffix, (kind, content) in files.items()
        },
    }
