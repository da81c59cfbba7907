"""Querying the index, with filters or read-only SQL."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tracetap_hub import index
from tracetap_record.errors import TracetapError
from tracetap_record.times import format_timestamp, parse_timestamp
from tracetap_store.hub_folder import HubFolder

MAX_VALUE_BYTES = 16 * 2**20
_COLUMNS = (
    "request_id, trace_id, dataset, scenario, prompt_tokens, completion_tokens, timestamp, session_id, flags"
)
_CONDITIONS = {
    "dataset": "instr(dataset || '/', rtrim(:dataset, '/') || '/') = 1",
    "scenario": "scenario = :scenario",
    "session": "session_id = :session",
    "trace_id": "(trace_id = :trace_id OR length(:trace_id) >= 8 AND instr(trace_id, :trace_id) = 1)",
    "flag": "instr(',' || flags || ',', ',' || :flag || ',')",
    "min_input": "prompt_tokens >= :min_input",
    "max_input": "prompt_tokens <= :max_input",
    "min_output": "completion_tokens >= :min_output",
    "max_output": "completion_tokens <= :max_output",
    "since": "timestamp >= :since",
    "until": "timestamp < :until",
}
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE)
_STEPS_BETWEEN_SIGNAL_CHECKS = 1_000_000

type QueryResult = tuple[list[str], Iterator[tuple[Any, ...]]]


def list_datasets(hub: HubFolder, prefix: str = "") -> list[dict[str, Any]]:
    if not hub.exists():
        return []
    with run_query(
        hub, "SELECT * FROM datasets WHERE instr(name, :p) = 1 ORDER BY name", {"p": prefix}
    ) as found:
        columns, rows = found
        return [{c: value for c, value in zip(columns, row, strict=True) if c != "card"} for row in rows]


def filter_sql(filters: Mapping[str, object], where: str | None) -> tuple[str, dict[str, object]]:
    """The statement and its values. A filter that is None was not given."""
    given = {name: value for name, value in filters.items() if value is not None}
    given |= {name: _timestamp(name, str(given[name])) for name in ("since", "until") if name in given}
    conditions = [_CONDITIONS[name] for name in given] + ([f"({where})"] if where else [])
    # Rows were inserted in order of arrival, and a plain scan keeps that order without sorting.
    return f"SELECT {_COLUMNS} FROM requests NOT INDEXED WHERE {' AND '.join(conditions) or 'true'}", given


@contextmanager
def run_query(hub: HubFolder, sql: str, values: Mapping[str, object]) -> Iterator[QueryResult]:
    """The columns' names and the rows."""
    with index.reading(hub) as database:
        database.set_authorizer(_only_reading)
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES)
        database.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNAL_CHECKS)  # Lets Ctrl-C through.
        try:
            cursor = database.execute(sql, values)
            yield [column[0] for column in cursor.description or ()], cursor
        except (sqlite3.Error, OverflowError, UnicodeError) as error:
            if "interrupted" in str(error):
                raise KeyboardInterrupt from None
            if "malformed" in str(error) and "JSON" not in str(error):
                raise
            reason = "the index is read-only" if "authoriz" in str(error) else str(error).rstrip(".")
            raise TracetapError(
                f"Bad query: {reason}. SELECT from datasets, or from requests ({_COLUMNS}, flagged)."
            ) from None


def _only_reading(action: int, subject: str | None, *_: object) -> int:
    is_schema = action == sqlite3.SQLITE_PRAGMA and subject == "table_info"
    return sqlite3.SQLITE_OK if action in _READING or is_schema else sqlite3.SQLITE_DENY


def _timestamp(flag: str, text: str) -> str:
    try:
        return format_timestamp(parse_timestamp(text))
    except (ValueError, OverflowError):
        raise TracetapError(f"Bad --{flag} '{text}'. Write 2026-03-02 or 2026-03-02T09:41:07Z.") from None
