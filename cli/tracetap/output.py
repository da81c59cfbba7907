"""Terminal output: data on stdout, remarks on stderr, and users' text only ever as text."""

import csv
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any

import orjson
import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tracetap_record.rounding import rounded
from tracetap_record.values import spreadsheet_safe

if TYPE_CHECKING:
    from tracetap_store.reader import Requests

CsvFlag = Annotated[bool, typer.Option("--csv", help="Print CSV instead of a table.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

stdout = Console(markup=False, emoji=False, highlight=False)
stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)

# C0 and C1 controls, line separators, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNSAFE_IN_JSON = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\x8e\x8f\xa8-\xae]|\xe2\x81[\xa6-\xa9]")


def printable(text: str) -> str:
    """The text on one line, with its control characters escaped."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def remark(text: str, style: str | None = None) -> None:
    stderr.print(printable(text), style=style, soft_wrap=True)


def warn_of_missing(requests: "Requests") -> None:
    """Say on stderr how the selection was understood, and what the sources lack."""
    for text in requests.remarks:
        remark(text, "dim")
    for sentence in requests.missing.sentences():
        remark(f"Warning: {sentence}", "yellow")


def print_json(value: Any, *, indent: bool = True) -> None:
    sys.stdout.buffer.write(_json(value, orjson.OPT_INDENT_2 if indent else 0) + b"\n")
    sys.stdout.buffer.flush()


def print_json_rows(rows: Iterable[dict[str, Any]], **others: Any) -> None:
    """Print one object with the list `rows`, a row at a time."""
    write = sys.stdout.buffer.write
    write(_json(others | {"rows": []}).removesuffix(b"]}"))
    for number, row in enumerate(rows):
        write((b",\n" if number else b"\n") + _json(row))
    write(b"\n]}\n")
    sys.stdout.buffer.flush()


def print_csv(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def field(value: object) -> object:
        if isinstance(value, list | dict | bool):
            return _json(value).decode()
        return printable(spreadsheet_safe(value)) if isinstance(value, str) else value

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(field, columns))
    writer.writerows(map(field, row) for row in rows)


def _json(value: Any, options: int = 0) -> bytes:
    data = orjson.dumps(
        value, default=str, option=options | orjson.OPT_NON_STR_KEYS | orjson.OPT_SERIALIZE_NUMPY
    )
    return _UNSAFE_IN_JSON.sub(lambda found: b"\\u%04x" % ord(found[0].decode()), data)


def cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | Decimal):
        return f"{value:,}"
    if isinstance(value, float):
        return rounded(value)
    return printable(str(value))


def table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    title: str | None = None,
    show: Callable[[object], str] = cell,
) -> Table:
    body = list(rows)
    result = Table(
        title=title and Text(printable(title), "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
    )
    for index, name in enumerate(columns):
        numeric = any(isinstance(row[index], int | float | Decimal) for row in body)
        result.add_column(Text(printable(name)), justify="right" if numeric else "left", overflow="fold")
    for row in body:
        result.add_row(*(Text(show(value)) for value in row))
    return result


def print_table(
    columns: Sequence[str],
    rows: Iterable[Sequence[object]],
    title: str | None = None,
    show: Callable[[object], str] = cell,
) -> None:
    # A pipe has no width, so nothing is folded there.
    console = (
        stdout if stdout.is_terminal else Console(width=10_000, markup=False, emoji=False, highlight=False)
    )
    console.print(table(columns, rows, title, show))


@contextmanager
def progress() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yield the `progress(step, done, total)` callback that long library calls take."""
    if not stderr.is_terminal:
        announce = cache(remark)  # once for each step
        yield lambda step, _done, _total: announce(f"{step}...")
        return
    from rich.progress import Progress, TimeElapsedColumn

    with Progress(
        *Progress.get_default_columns(), TimeElapsedColumn(), console=stderr, transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda step, done, total: bar.update(
            task, description=printable(step), completed=done, total=total
        )
