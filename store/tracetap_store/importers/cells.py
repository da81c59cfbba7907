"""One row of a user's file. Cells are read in their common spellings, and ambiguous ones are refused."""

import math
import re
import unicodedata
import warnings
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, cast

import orjson

from tracetap_record.record import Record

MAX_COUNT = 2**31 - 1
_BLANKS = frozenset({"", "-", "null", "none", "nan", "na", "n/a", "#n/a"})
_SPACING = str.maketrans({" ": None, "'": None, "’": None, "−": "-"})
_GROUPED = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
_DECIMAL = re.compile(r"\d+([,.])\d+")
_NUMERIC_DATE = re.compile(r"(\d{1,2})([/.-])(\d{1,2})\2(\d{4}|\d{2})(?!\d)")


class BadRow(ValueError):
    """What is wrong with one row. The code that catches it adds the file and the line."""


class NoRequest(BadRow):
    """A valid row with no answered question, such as a fragment of a long chat. It is counted and skipped."""


@lru_cache(maxsize=4096)
def column_key(name: str) -> str:
    """`Request tokens`, `request_tokens` and `REQUESTTOKENS` are one column."""
    return re.sub(r"[\W_]+", "", name.casefold())


class FileRow:
    """One row of a file. If it could not be parsed, reading any cell raises its `fault`."""

    __slots__ = ("_cells", "_decimal_mark", "_fault", "_given", "line")

    def __init__(self, line: int, given: Mapping[str, Any] | BadRow, decimal_mark: str | None = ".") -> None:
        self.line, self._decimal_mark = line, decimal_mark
        self._fault = given if isinstance(given, BadRow) else None
        self._given: Mapping[str, Any] = {} if isinstance(given, BadRow) else given
        self._cells = {column_key(name): value for name, value in self._given.items()}

    def keys(self) -> set[str]:
        return set(self._cells)

    def as_record(self) -> Record:
        """The row as a tracetap record: the row itself, or the column that holds it in a Parquet export."""
        whole = self.get("record")
        try:
            return cast(Record, orjson.loads(whole) if isinstance(whole, str) else self._given)
        except orjson.JSONDecodeError:
            raise BadRow("record is not JSON") from None

    def raw(self, name: str) -> Any:
        if self._fault:
            raise self._fault
        return self._cells.get(column_key(name))

    def get(self, name: str) -> Any:
        """The cell without padding. None if it is absent, or holds a marker for a missing value."""
        value = self.raw(name)
        if isinstance(value, str):
            value = value.strip()
            return None if len(value) < 5 and value.lower() in _BLANKS else value
        return None if isinstance(value, float) and math.isnan(value) else value

    def need(self, name: str) -> Any:
        if (value := self.get(name)) is None:
            raise BadRow(f"{name} is missing")
        return value

    def label(self, name: str) -> str | None:
        """An id or a name as text. 7 and 7.0 give the same result."""
        value = self.get(name)
        return None if value is None else re.sub(r"^(-?\d+)\.0$", r"\1", str(value))

    def text(self, name: str) -> str:
        """The cell exactly as it is, or "" where it is absent."""
        if isinstance(value := self.raw(name), list | dict):
            raise BadRow(f"{name} should be text")
        return "" if value is None else valid_text(str(value))

    def number(self, name: str, *, whole: bool = False) -> float:
        value = self.need(name)
        try:
            number = float(self._plain(name, value, whole) if isinstance(value, str) else value)
        except BadRow:
            raise
        except (ValueError, TypeError, OverflowError):
            number = math.nan
        if not 0 <= number < math.inf or isinstance(value, bool):
            raise BadRow(f"{name} should be a number from 0 up, not {quote(value)}")
        return number

    def count(self, name: str) -> int:
        if isinstance(cell := self.raw(name), str) and len(cell) < 10 and cell.isdecimal():
            return int(cell)  # The fast path, for nearly every cell of a CSV.
        number = self.number(name, whole=True)
        if not number.is_integer() or number > MAX_COUNT:
            raise BadRow(f"{name} should be a whole number below 2^31, not {quote(self.get(name))}")
        return int(number)

    def _plain(self, name: str, text: str, whole: bool) -> str:
        """The number without grouping, and with a point for its decimal mark."""
        if text.isdecimal():
            return text
        text = unicodedata.normalize("NFKC", text).translate(_SPACING)
        if "," in text and "." in text:
            return text.replace(min(",.", key=text.rindex), "").replace(",", ".")
        mark = "," if "," in text else "."
        if not _GROUPED[mark].fullmatch(text):
            return text.replace(",", ".")
        # 1,234 or 1.234: the file's decimal mark decides. In a count, only zeros may follow the decimal mark.
        if text.count(mark) > 1 or self._decimal_mark not in (None, mark):
            return text.replace(mark, "")
        if whole and not text.endswith(".000"):
            return text.replace(mark, "")
        if not whole and self._decimal_mark:
            return text.replace(",", ".")
        raise BadRow(f"{name} is {quote(text)}, which is ambiguous: save it without thousands separators")


def decimal_mark(lines: list[str], separator: str) -> str | None:
    """Detect a CSV's decimal mark from unambiguous numbers in its first lines, such as 2,5."""
    if separator == ",":
        return "."
    cells = (cell.strip('" \r\n') for line in lines for cell in line.split(separator))
    marks = {
        found[1]
        for cell in cells
        if (found := _DECIMAL.fullmatch(cell)) and not _GROUPED[found[1]].fullmatch(cell)
    }
    return marks.pop() if len(marks) == 1 else None


class DateReader:
    """Reads one file's dates. A date such as 16/11 settles what 01/02 means in the rest of it."""

    def __init__(self, day_first: bool | None) -> None:
        self._day_first = day_first

    def read(self, name: str, value: object) -> datetime:
        if isinstance(value, datetime):
            return value
        try:
            return datetime.fromisoformat(str(value))
        except ValueError:
            return self._spelled_otherwise(name, str(value))

    def _spelled_otherwise(self, name: str, text: str) -> datetime:
        from dateutil import parser

        day_first = self._is_day_first(name, text)
        try:
            with warnings.catch_warnings(action="error"):  # dateutil only warns about an unknown zone.
                moment: datetime = parser.parse(text[:100], default=datetime.min, dayfirst=day_first)
        except (ValueError, OverflowError, Warning):
            moment = datetime.min
        if moment.year == datetime.min.year or text.replace(".", "", 1).isdecimal():
            raise BadRow(f"{name} should be a date and time, like 2026-03-02 09:41:07Z, not {quote(text)}")
        return moment

    def _is_day_first(self, name: str, text: str) -> bool:
        if not (date := _NUMERIC_DATE.match(text)):
            return False
        first, second = int(date[1]), int(date[3])
        if max(first, second) > 12:
            if self._day_first not in (None, first > 12):
                raise BadRow(
                    f"{name} is {quote(text)}, but the file's dates have day and month the other way"
                )
            self._day_first = first > 12
        if self._day_first is None and first != second and date[2] != ".":
            raise BadRow(
                f"{name} is {quote(text)}, which is ambiguous: give hub add --day-first or --month-first"
            )
        return self._day_first is not False


def valid_text(text: str) -> str:
    """Scraped text holds halves of surrogate pairs, which cannot be written as UTF-8."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def quote(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 40 else f"{text[:37]}...")
