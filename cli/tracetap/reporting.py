"""The flags that experiments share, and the code that prints and saves their reports."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracetap.output import cell, print_json, print_table, printable, remark, stdout
from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.plurals import plural

if TYPE_CHECKING:
    from tracetap_analysis.reports import Note, Report

HtmlFlag = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Also write one HTML page, with plots.")
]
FiguresFlag = Annotated[
    Path | None, typer.Option("--figures", metavar="DIR", help="Also save each plot as SVG, PDF and CSV.")
]
SloFlag = Annotated[
    str | None,
    typer.Option(
        "--slo",
        metavar="ttft=MS,tpot=MS",
        help="Latency limits. Only requests within them count as goodput.",
        show_default="ttft=2000,tpot=100",
    ),
]


def check_outputs(html: Path | None, figures: Path | None) -> None:
    """Check the output paths first, so that a long run does not fail at its end."""
    if html or figures:
        require_extra("data", "matplotlib", "jinja2")
    if html and html.is_dir():
        raise TracetapError(f"--html {html} is a folder. Name a file, such as {html / 'report.html'}.")
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise TracetapError(
            f"--html would overwrite {html}, which is not an HTML file. End the name in .html."
        )
    for folder in (html and html.parent, figures):
        if folder:
            folder.mkdir(parents=True, exist_ok=True)


def show(report: "Report", json: bool, html: Path | None = None, figures: Path | None = None) -> None:
    """Print the report, then write its files."""
    if json:
        print_json(report.json())
    else:
        _print_tables(report)
    _print_notes([*report.caveats, *report.notes] if json else report.notes, json)
    if html:
        from tracetap_analysis.reports.page import write_page

        write_page(report, html)
        remark(f"Wrote {html}")
    if figures:
        from tracetap_analysis.drawing import save

        for figure in report.figures:
            save(figure, figures)
        remark(f"Wrote {plural(len(report.figures), 'figure')} to {figures}")


def _print_notes(notes: "list[Note]", json: bool = False) -> None:
    """With --json, print only the warnings, on stderr."""
    for note in notes:
        line = f"{'Warning' if note.is_warning else 'Note'}: {note.text} {note.cure}".rstrip()
        if not json:
            stdout.print(printable(line), style="yellow" if note.is_warning else None, soft_wrap=True)
        elif note.is_warning:
            remark(line, "yellow")


def _print_tables(report: "Report") -> None:
    stdout.print(printable(report.title), style="bold", soft_wrap=True)
    _print_notes(report.caveats)
    if report.subtitle:
        stdout.print(printable(report.subtitle), soft_wrap=True)
    width = max(map(len, report.headline), default=0)
    for label, value in report.headline.items():
        stdout.print(f"  {printable(label):{width}}  {cell(value)}", soft_wrap=True)
    stdout.print()
    for table in (table for table in report.tables if not table.is_prose):
        print_table(table.columns, table.rows, table.title)
        if table.caption:
            stdout.print(printable(table.caption) + "\n", style="dim", soft_wrap=True)
