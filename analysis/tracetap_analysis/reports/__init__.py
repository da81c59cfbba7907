"""What an experiment hands back: shown as terminal tables, as JSON, or as one HTML file."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import PurePath
from typing import Any

from tracetap_analysis.figures import Figure
from tracetap_record.rounding import rounded


@dataclass(frozen=True, slots=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]  # None is shown as "-"
    caption: str = ""
    is_leading: bool = False  # On a page, it comes before the plots.
    is_prose: bool = False  # Its cells are passages of text, which only a page shows.

    def numeric_columns(self) -> list[bool]:
        return [
            any(row[index] is None or isinstance(row[index], int | float) for row in self.rows)
            for index in range(len(self.columns))
        ]


@dataclass(frozen=True, slots=True)
class Note:
    """Something that the reader must know. `cure` is the fix, and scripts can look for a `kind`."""

    text: str
    cure: str = ""
    kind: str = ""
    is_warning: bool = False


@dataclass(slots=True)
class Report:
    title: str
    subtitle: str = ""
    headline: dict[str, object] = field(default_factory=dict)  # three to six figures, by label with unit
    notes: list[Note] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)  # how it was made; at the page's foot
    data: dict[str, Any] = field(default_factory=dict)  # what --json prints
    caveats: list[Note] = field(default_factory=list)  # reasons to doubt the answer, shown before it

    def json(self) -> dict[str, Any]:
        return {**self.data, "notes": [asdict(note) for note in (*self.caveats, *self.notes)]}


def cell_text(value: object) -> str:
    """A value as a page shows it."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int | float):
        return rounded(value)
    return str(value)


def short_name(name: str) -> str:
    """A source's name for a title, without the folders above an absolute path."""
    return PurePath(name).name if PurePath(name).is_absolute() else name


def percent(ratio: float | None) -> float | None:
    """A share as a percentage, for a column or label that ends in (%)."""
    return None if ratio is None else 100.0 * ratio
