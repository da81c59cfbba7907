"""The operations of a filter. Each is written for Python and for SQL side by side, so that they agree.

A comparison is never null: with an unknown value it is false, except that `==` and `!=` can test for null.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tracetap_record.columns import Kind, sql_text
from tracetap_record.record import Record

_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_BARE_ID = "replace(lower(replace({}, '-', '')), 'ς', 'σ')"
# Hidden columns that make a search by trace id quick. Each is null if the id has no dashes or capitals.
BARE_TRACE_IDS = {
    f"bare_{name}": f"nullif({_BARE_ID.format(name)}, {name})" for name in ("trace_id", "otel_trace_id")
}
_IS_SET: dict[Kind, str] = {
    "number": "{} <> 0",
    "text": "{} <> ''",
    "boolean": "{}",
    "time": "{} IS NOT NULL",
    "list": "len({}) > 0",
    "map": "cardinality({}) > 0",
}


@dataclass(frozen=True, slots=True)
class Term:
    kind: Kind
    read: Callable[[Record], Any]
    sql: str | None  # None if the derived tables cannot answer it, as with conversation text
    path: str = ""  # of a field
    is_constant: bool = False
    value: Any = None  # of a constant
    items: Sequence["Term"] | None = None  # of a list that is written out


def _sql(template: str, *terms: Term) -> str | None:
    parts = [term.sql for term in terms]
    return None if None in parts else f"({template.format(*parts)})"


def constant(value: str | float | None) -> Term:
    kind: Kind
    if isinstance(value, str):
        kind, sql = "text", sql_text(value)
    elif isinstance(value, bool):
        kind, sql = "boolean", str(value)
    elif value is None:
        kind, sql = "any", "NULL"
    else:
        is_whole = isinstance(value, int) and abs(value) < 2**63
        kind, sql = "number", f"({value})" if is_whole else f"'{value!r}'::DOUBLE"
    return Term(kind, lambda record: value, sql, is_constant=True, value=value)


def moment(unix_s: float) -> Term:
    unix_ms = round(unix_s * 1000)
    sql = f"make_timestamptz({unix_ms * 1000}::BIGINT)"
    return Term("time", lambda record: unix_ms / 1000, sql, is_constant=True, value=unix_s)


def listed(items: Sequence[Term]) -> Term:
    return Term("list", lambda record: [item.read(record) for item in items], None, items=items)


def entry(mapping: Term, key: str, kind: Kind) -> Term:
    return Term(
        kind, lambda record: (mapping.read(record) or {}).get(key), _sql("{}[{}]", mapping, constant(key))
    )


def is_set(term: Term) -> Term:
    """True unless it is null, false, zero or empty."""
    sql = _sql(f"coalesce({_IS_SET[term.kind]}, false)", term) if term.kind in _IS_SET else None
    return Term("boolean", lambda record: term.kind == "time" or bool(term.read(record)), sql)


def negation(term: Term) -> Term:
    test = is_set(term)
    return Term("boolean", lambda record: not test.read(record), _sql("NOT {}", test))


def all_of(tests: Sequence[Term]) -> Term:
    sql = _sql(" AND ".join(["{}"] * len(tests)) or "true", *tests)
    return Term("boolean", lambda record: all(test.read(record) for test in tests), sql)


def any_of(tests: Sequence[Term]) -> Term:
    sql = _sql(" OR ".join(["{}"] * len(tests)) or "false", *tests)
    return Term("boolean", lambda record: any(test.read(record) for test in tests), sql)


def arithmetic(symbol: str, left: Term, right: Term) -> Term:
    """Null where an operand is, and where the result is not finite."""

    def read(record: Record) -> float | None:
        try:
            result: float = _ARITHMETIC[symbol](float(left.read(record)), float(right.read(record)))
        except (TypeError, ValueError, ArithmeticError):
            return None
        return result if math.isfinite(result) else None

    # Use a list, because CASE would repeat the operands and double the SQL at each level of nesting.
    template = f"list_filter([try({{}}::DOUBLE {symbol} {{}}::DOUBLE)], lambda x: isfinite(x))[1]"
    return Term("number", read, _sql(template, left, right))


def ordered(symbol: str, left: Term, right: Term) -> Term:
    def read(record: Record) -> bool:
        try:
            return bool(_ORDERS[symbol](left.read(record), right.read(record)))
        except TypeError:
            return False

    return Term("boolean", read, _sql(f"coalesce({{}} {symbol} {{}}, false)", left, right))


def equal(left: Term, right: Term) -> Term:
    sql = None if "map" == left.kind == right.kind else _sql("{} IS NOT DISTINCT FROM {}", left, right)
    return Term("boolean", lambda record: left.read(record) == right.read(record), sql)


def contains(whole: Term, part: Term) -> Term:
    """Test for an item of a list, a key of a map, or a substring in any letter case."""

    def read(record: Record) -> bool:
        inside, wanted = whole.read(record), part.read(record)
        if isinstance(inside, str):
            return isinstance(wanted, str) and _folded(wanted) in _folded(inside)
        try:
            return wanted in inside
        except TypeError:
            return False

    templates = {
        "text": "contains(replace(lower({}), 'ς', 'σ'), replace(lower({}), 'ς', 'σ'))",
        "list": "list_contains({}, {})",
        "map": "map_contains({}, {})",
    }
    sql = _sql(f"coalesce({templates[whole.kind]}, false)", whole, part) if whole.kind in templates else None
    return Term("boolean", read, sql)


def starts_with(term: Term, start: str) -> Term:
    sql = _sql("coalesce(starts_with({}, {}), false)", term, constant(start))
    return Term("boolean", lambda record: (term.read(record) or "").startswith(start), sql)


def bare_id(term: Term) -> Term:
    """A trace id without dashes, in lower case."""

    def read(record: Record) -> str | None:
        text: str | None = term.read(record)
        return text and _folded(text.replace("-", ""))

    if f"bare_{term.path}" in BARE_TRACE_IDS:
        return Term("text", read, f"coalesce(bare_{term.path}, {term.sql})")
    return Term("text", read, _sql(_BARE_ID, term))


def _folded(text: str) -> str:
    """Lower case, letter by letter as in DuckDB. Python treats İ and a final Σ specially."""
    return text.replace("İ", "i").lower().replace("ς", "σ")
