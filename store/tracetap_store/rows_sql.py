"""The SQL that turns records in JSON into flat rows."""

from functools import cache, reduce
from typing import Any

from tracetap_record.columns import FIGURES, sql_name, sql_text, stored_fields
from tracetap_record.record import Record
from tracetap_record.terms import BARE_TRACE_IDS

type _Tree = dict[str, "_Tree | str"]

# This refuses any other spelling of a timestamp, and unlike a cast it needs no time zone tables.
_ARRIVAL = "make_timestamptz(epoch_us(strptime({}, '%Y-%m-%dT%H:%M:%S.%gZ')))"


def rows_from_json(path: str, *, is_zstd: bool = False, is_validated: bool = False) -> str:
    """A query for the row of each line. `position` counts the lines that are not blank, from 0.

    In a validated record, only a number past 64 bits can fail to convert, and it becomes null.
    """
    columns = ", ".join(f"{sql_name(name)}: {sql_text(_sql_type(tree))}" for name, tree in _tree().items())
    return _rows(
        f"read_json({sql_text(path)}, format = 'newline_delimited', columns = {{{columns}}},"
        f" compression = '{'zstd' if is_zstd else 'uncompressed'}', ignore_errors = {is_validated},"
        " hive_partitioning = false)"
    )


@cache
def no_rows() -> str:
    nulls = ", ".join(f"NULL::{_sql_type(tree)} AS {sql_name(name)}" for name, tree in _tree().items())
    return _rows(f"(SELECT {nulls} LIMIT 0)")


def without_text(record: Record) -> dict[str, Any]:
    """Only the fields that rows are made from."""
    return _pruned(record, _tree())


def nested(by_path: dict[str, Any]) -> dict[str, Any]:
    """`{"a.b": 1}` becomes `{"a": {"b": 1}}`."""
    root: dict[str, Any] = {}
    for path, value in by_path.items():
        *parents, name = path.split(".")
        reduce(lambda holder, parent: holder.setdefault(parent, {}), parents, root)[name] = value
    return root


def _rows(records: str) -> str:
    fields = []
    for field in stored_fields():
        value = ".".join(map(sql_name, ["record", *field.path.split(".")]))
        fields.append(
            f"{_ARRIVAL.format(value) if field.kind == 'time' else value} AS {sql_name(field.name)}"
        )
    figures = [f"{figure.sql} AS {name}" for name, figure in FIGURES.items()]
    figures += [f"{sql} AS {name}" for name, sql in BARE_TRACE_IDS.items()]
    return (
        f"SELECT *, {', '.join(figures)} FROM (SELECT {', '.join(fields)}, record.error IS NOT NULL"
        f" AS has_error, row_number() OVER () - 1 AS position FROM {records} AS record)"
    )


@cache
def _tree() -> _Tree:
    """The stored fields, nested as in a record, each with its type in JSON."""
    return nested(
        {field.path: "VARCHAR" if field.kind == "time" else field.sql_type for field in stored_fields()}
    )


def _sql_type(tree: _Tree | str) -> str:
    if isinstance(tree, str):
        return tree
    return f"STRUCT({', '.join(f'{sql_name(name)} {_sql_type(child)}' for name, child in tree.items())})"


def _pruned(value: Any, tree: _Tree) -> dict[str, Any]:
    return {
        name: item if isinstance(child, str) else _pruned(item, child)
        for name, item in value.items()
        if item is not None and (child := tree.get(name))
    }
