"""Flat rows in DuckDB. `reader.Requests` holds stored records, and `MemoryTable` any others."""

import difflib
import operator
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import orjson

from tracetap_record.columns import column_names, sql_name, sql_text, stored_fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_record.terms import BARE_TRACE_IDS
from tracetap_record.times import format_timestamp
from tracetap_record.where import named_terms
from tracetap_store.rows_sql import nested, no_rows, rows_from_json, without_text

ARRIVAL_ORDER = "timestamp, instance NULLS FIRST, arrival_order, request_id"
ROW_COLUMNS = ", ".join(map(sql_name, Row._fields))
MAX_THREADS = 4
MEMORY_LIMIT = "600MB"  # Past this, DuckDB sorts and groups through temporary files.
MAX_LABEL_COLUMNS = 200
# Everything is local, so DuckDB needs no downloads, and no I/O threads (which reserve 600 MB of addresses).
OFFLINE: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "async_threads": 0,
    "read_ahead_depth": 0,
}
_OTHER_NAMES = {"sdk": "sdk_version", "key": "api_key_hash", "user": "user_hash", "session": "session_id"}


class UnknownColumn(TracetapError):
    """No field, figure or label has that name."""


def thread_count() -> int:
    return min(MAX_THREADS, os.cpu_count() or 1)


def scratch_folder(owner: object) -> Path:
    """A temporary folder that lasts as long as its owner. No conversation text may go there."""
    folder = tempfile.mkdtemp(prefix="tracetap-")
    weakref.finalize(owner, shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def at_once(*jobs: Callable[[], Any]) -> list[Any]:
    """Run jobs that make queries side by side. DuckDB finishes percentiles and windows on only one core."""
    with ThreadPoolExecutor(thread_count()) as pool:
        return list(pool.map(operator.call, jobs))


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        cause = str(error).partition("\n")[0]
        raise TracetapError(
            f"The query failed: {cause}. If a segment was changed or removed meanwhile, try again."
        ) from None


class RowTable:
    """A DuckDB database with two views. `requests` has a row for each request, with each label as a column.

    `all_records` also has the prefill half of each split request.
    """

    is_quick_to_scan = False

    def __init__(self) -> None:
        self._scratch = scratch_folder(self)
        limits: dict[str, Any] = {"threads": thread_count(), "memory_limit": MEMORY_LIMIT}
        self.db = duckdb.connect(config=OFFLINE | limits | {"temp_directory": str(self._scratch)})
        self.db.execute(
            "SET GLOBAL TimeZone = 'UTC'; SET GLOBAL parquet_metadata_cache = true;"
            " SET enable_progress_bar = false"
        )
        self.labels: Collection[str] = ()

    def query(self, sql: str) -> list[dict[str, Any]]:
        """Run a query. Select `arrival_s`, not `timestamp`, and quote users' values with `sql_text`."""
        with _explained(), self.db.cursor() as cursor:
            result = cursor.execute(sql)
            names = [column[0] for column in result.description]
            return [dict(zip(names, row, strict=True)) for row in result.fetchall()]

    def define(self, name: str, select: str, *, is_read_often: bool = False) -> None:
        """Name some rows, in no order, for several queries. They are copied if that beats scanning again."""
        kind = "VIEW" if self.is_quick_to_scan and not is_read_often else "TABLE"
        self.query(
            f"SET preserve_insertion_order = {not self.is_quick_to_scan};"  # Without it, all threads write.
            f" CREATE OR REPLACE {kind} {name} AS {select}; RESET preserve_insertion_order"
        )

    def value(self, sql: str) -> Any:
        """The first value of the first row, or None."""
        return next((value for row in self.query(sql) for value in row.values()), None)

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of a result of any size. Other queries may run meanwhile."""
        with _explained(), self.db.cursor() as cursor:
            cursor.execute(sql)
            while batch := cursor.fetchmany(4096):
                yield from batch

    def records_without_text(self, where: str, order: str, limit: int) -> list[Record]:
        """Records rebuilt from the table alone, which is quicker than fetching them."""
        fields = [field for field in stored_fields() if field.kind != "time"]
        columns = ", ".join(["arrival_s", *(sql_name(field.name) for field in fields)])
        records: list[Any] = []
        for arrival_s, *values in self.stream(self._select(columns, where, order, limit, halves=False)):
            known = {
                field.path: value for field, value in zip(fields, values, strict=True) if value is not None
            }
            records.append(nested({"timestamp": format_timestamp(arrival_s), **known}))
        return records

    def column(self, name: str) -> str:
        """SQL for a field, figure or label as a user typed it after `--by`."""
        plain = name.strip().lower().replace("-", "_")
        terms = named_terms()
        known = {
            key: term.sql for key, term in terms.items() if term.sql and term.kind not in ("list", "map")
        }
        labels = {label.lower(): f"labels[{sql_text(label)}]" for label in self.labels}
        known = {short: known[full] for short, full in _OTHER_NAMES.items()} | labels | known
        known |= {f"labels.{label}": sql for label, sql in labels.items()}
        if plain not in known:
            close = difflib.get_close_matches(plain, known, n=1, cutoff=0.75)
            hint = f" Did you mean {close[0]}?" if close else ""
            have = f"a label ({', '.join(sorted(labels))})" if labels else "a label (these records have none)"
            raise UnknownColumn(
                f"Cannot group by '{name}'.{hint} --by takes {have} or a column, such as scenario, client, "
                "replica, model, model_version, sdk or region."
            )
        return known[plain]

    def _select(self, columns: str, where: str, order: str, limit: int | None, halves: bool) -> str:
        return (
            f"SELECT {columns} FROM all_records WHERE ({where}) AND ({halves} OR NOT prefill_half)"
            f" ORDER BY {order}{'' if limit is None else f' LIMIT {limit:d}'}"
        )

    def _define_views(self, rows: str) -> None:
        # Column names ignore letter case. A label that cannot have a column is still in `labels`.
        names = {label.lower(): label for label in sorted(self.labels) if label.isidentifier()}
        free = [label for name, label in names.items() if name not in column_names()][:MAX_LABEL_COLUMNS]
        labels = "".join(f", labels[{sql_text(label)}] AS {sql_name(label)}" for label in free)
        hidden = ", ".join(["file", "position", *BARE_TRACE_IDS])
        self.db.execute(
            f"CREATE OR REPLACE VIEW all_records AS SELECT *{labels} FROM {rows};"
            f"CREATE OR REPLACE VIEW requests AS SELECT * EXCLUDE ({hidden}) FROM all_records"
            " WHERE NOT prefill_half"
        )


class MemoryTable(RowTable):
    """The rows of valid records that are not stored, such as those of a live `top`."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        super().__init__()
        self.db.execute(f"CREATE TABLE added AS SELECT *, 0 AS file FROM ({no_rows()})")
        self._define_views("added")
        self.add(records)

    def add(self, records: Iterable[Record]) -> None:
        """Add rows. Each call costs about 40 ms, so add many records at a time."""
        labels = set(self.labels)
        with tempfile.TemporaryFile() as lines:
            for record in records:
                labels.update(record.get("labels") or ())
                lines.write(orjson.dumps(without_text(record), option=orjson.OPT_APPEND_NEWLINE))
            if lines.tell():
                lines.seek(0)
                rows = rows_from_json(f"/dev/fd/{lines.fileno()}", is_validated=True)
                self.db.execute(f"INSERT INTO added SELECT *, 0 FROM ({rows})")
        if labels != set(self.labels):
            self.labels = sorted(labels)
            self._define_views("added")

    def remove(self, where: str) -> None:
        self.db.execute(f"DELETE FROM added WHERE {where}")
