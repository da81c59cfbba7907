"""Derived tables: for each part of a source, a Parquet file of its rows that holds no conversation text.

DuckDB reads a segment by itself if the segment matches its manifest, which means that a sidecar wrote it.
Everything else goes through Python first, which checks each line and can name a bad one.

Beside each table is a small index, its outline. It holds the times and ids that every command needs first, so
that no command has to scan all tables for them.
"""

import hashlib
import shutil
import tempfile
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from glob import escape
from itertools import pairwise
from pathlib import Path

import duckdb
import orjson

from tracetap_record.columns import sql_text
from tracetap_record.fields import bare_id
from tracetap_record.selection import SHORTEST_TRACE_ID
from tracetap_store.integrity import matches_manifest
from tracetap_store.parts import SegmentPart, SourcePart
from tracetap_store.record_lines import valid_records
from tracetap_store.rows_sql import no_rows, rows_from_json, without_text
from tracetap_store.table import OFFLINE
from tracetap_store.table_files import OUTLINE, find_table, forget_tables, keep_table

IDENTITY = "request_id, timestamp, instance"  # Rows that agree in these are copies of one record.
_FORMAT_VERSION = 2
_ID_CHARS = SHORTEST_TRACE_ID
_MAX_COMPARED_TABLES = 8
_in_python = threading.Lock()  # Threads would not be faster there, and each can hold a huge line.


@dataclass(frozen=True, slots=True)
class DerivedTable:
    path: Path
    rows: int
    first_ms: int
    last_ms: int
    labels: list[str]
    key_ids: list[str | None]
    instances: list[str | None]
    has_copies: bool
    damage: list[str]  # `{}` stands for the segment's name, which depends on the working directory.

    @classmethod
    def load(cls, path: Path) -> "DerivedTable":
        with Path(f"{path}{OUTLINE}").open("rb") as file:
            return cls(path, *orjson.loads(file.readline()))

    def identities(self, first_ms: int, last_ms: int) -> Sequence[int]:
        """A hash of each record that arrived in this span."""
        numbers = array("q", self._outline(0, 16 * self.rows))
        start = bisect_left(numbers, first_ms, 0, self.rows)
        end = bisect_right(numbers, last_ms, 0, self.rows)
        return numbers[self.rows + start : self.rows + end]

    def may_hold(self, ids: Sequence[str]) -> bool:
        """False if it has none of these trace ids, starts of trace ids or request ids."""
        pieces = self._outline(16 * self.rows, -1)
        wanted = (
            part for one in map(str.strip, ids) for part in (bare_id(one)[:_ID_CHARS], one[-_ID_CHARS:])
        )
        return any(part.encode(errors="replace") in pieces for part in wanted)

    def _outline(self, start: int, size: int) -> bytes:
        with Path(f"{self.path}{OUTLINE}").open("rb") as file:
            file.seek(len(file.readline()) + start)
            return file.read(size)


def kept_table(part: SourcePart) -> DerivedTable | None:
    """The table that an earlier command left, if the part has not changed since."""
    with suppress(OSError, ValueError, TypeError):
        if (key := _key(part)) and (path := find_table(part.name, key)):
            return DerivedTable.load(path)
    return None


def connect(scratch: Path) -> duckdb.DuckDBPyConnection:
    """Open a DuckDB connection for one thread's calls of `derive_table`."""
    return duckdb.connect(config=OFFLINE | {"threads": 1, "temp_directory": tempfile.mkdtemp(dir=scratch)})


def derive_table(db: duckdb.DuckDBPyConnection, part: SourcePart, scratch: Path) -> DerivedTable:
    """Make the table. Keep it for later commands if `erase` can reach it, or else leave it in `scratch`."""
    key, path = _key(part), Path(tempfile.mkdtemp(dir=scratch), "table")
    damage: list[str] = []
    if not (isinstance(part, SegmentPart) and _copy_intact_segment(db, part, path)):
        with _in_python, tempfile.TemporaryFile() as lines:
            lines.writelines(
                orjson.dumps(without_text(record), option=orjson.OPT_APPEND_NEWLINE) if record else b"{}\n"
                for record in valid_records(part, damage)
            )
            lines.seek(0)
            rows = rows_from_json(f"/dev/fd/{lines.fileno()}", is_validated=True)
            write_table(db, f"FROM ({rows}) WHERE request_id IS NOT NULL", path)
    _write_outline(db, path, [sentence.replace(part.name, "{}") for sentence in damage])
    if key and (kept := keep_table(part.name, key, path)):
        if not part.has_changed():
            shutil.rmtree(path.parent)
            return DerivedTable.load(kept)
        forget_tables(part.name)  # It was erased or deleted while the table was being made.
    return DerivedTable.load(path)


def may_hold_copies(tables: Sequence[DerivedTable]) -> list[int]:
    """The indexes of the tables that may repeat a record. Copies share their arrival time and sidecar."""
    suspects = {index for index, table in enumerate(tables) if table.has_copies}
    by_instance = defaultdict(list)
    for index, table in sorted(enumerate(tables), key=lambda item: item[1].first_ms):
        for instance in table.instances:
            by_instance[instance].append(index)
    for indexes in by_instance.values():
        earlier: list[int] = []
        for index in indexes:
            earlier = [other for other in earlier if tables[other].last_ms >= tables[index].first_ms]
            if len(earlier) > _MAX_COMPARED_TABLES:
                suspects.update(indexes)
                break
            for other in earlier:
                if not {index, other} <= suspects and _share_a_record(tables[other], tables[index]):
                    suspects |= {index, other}
            earlier.append(index)
    return sorted(suspects)


def read_tables(paths: Sequence[Path]) -> str:
    """SQL for the rows of these tables. `file` is the index of a row's table."""
    if not paths:
        return f"(SELECT *, 0 AS file FROM ({no_rows()}))"
    return f"(SELECT *, file_index::INTEGER AS file FROM {read_parquet(paths)})"


def read_parquet(paths: Sequence[Path]) -> str:
    names = ", ".join(sql_text(escape(str(path))) for path in paths)
    return f"read_parquet([{names}], hive_partitioning = false)"


def write_table(db: duckdb.DuckDBPyConnection, rows: str, path: Path) -> int:
    """Returns the number of rows."""
    options = "FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, WRITE_BLOOM_FILTER false"
    sql = f"COPY ({rows}) TO {sql_text(str(path))} ({options}, ROW_GROUP_SIZE 32768, USE_TMP_FILE false)"
    return int(db.execute(sql).fetchall()[0][0])


def _share_a_record(one: DerivedTable, other: DerivedTable) -> bool:
    span = max(one.first_ms, other.first_ms), min(one.last_ms, other.last_ms)
    return not set(one.identities(*span)).isdisjoint(other.identities(*span))


def _key(part: SourcePart) -> str | None:
    return part.version and hashlib.sha256(f"{_layout()} {part.version}".encode()).hexdigest()[:16]


@cache
def _layout() -> str:
    """A fingerprint of the columns' definitions and of DuckDB's version, since outlines hold its hashes."""
    return hashlib.sha256(f"{_FORMAT_VERSION} {duckdb.__version__} {no_rows()}".encode()).hexdigest()


def _copy_intact_segment(db: duckdb.DuckDBPyConnection, part: SegmentPart, path: Path) -> bool:
    if part.manifest is None:
        return False
    with suppress(duckdb.Error, FileNotFoundError), part.open() as file:
        if matches_manifest(file, part.manifest):
            rows = rows_from_json(f"/dev/fd/{file.fileno()}", is_zstd=True)
            complete = f"FROM ({rows}) WHERE request_id IS NOT NULL AND timestamp IS NOT NULL"
            db.execute("SET enable_optimizer = false")  # It takes an eighth of the time, and finds nothing.
            try:
                return write_table(db, complete, path) == part.manifest.records
            finally:
                db.execute("RESET enable_optimizer")
    return False


def _write_outline(db: duckdb.DuckDBPyConnection, path: Path, damage: list[str]) -> None:
    """A line of JSON, the arrival times in order, each of those records' hashes, and pieces of the ids."""
    pieces = [f"left(coalesce(bare_{name}, {name}), {_ID_CHARS})" for name in ("trace_id", "otel_trace_id")]
    result = db.execute(
        f"SELECT epoch_ms(timestamp), (hash({IDENTITY}) >> 1)::BIGINT, map_keys(labels), key_id, instance,"
        f" concat({', '.join(pieces)}, right(request_id, {_ID_CHARS}))"
        f" FROM {read_tables([path])} ORDER BY 1, 2"
    )
    times_ms, identities, ids = array("q"), array("q"), bytearray()
    labels, key_ids, instances = set[str](), set[str | None](), set[str | None]()
    while batch := result.fetchmany(16_384):
        columns = list(zip(*batch, strict=True))
        times_ms.extend(columns[0])
        identities.extend(columns[1])
        labels.update(*filter(None, columns[2]))
        key_ids.update(columns[3])
        instances.update(columns[4])
        ids += "".join(columns[5]).encode()
    span_ms = (times_ms[0], times_ms[-1]) if times_ms else (0, 0)
    has_copies = any(one == other for one, other in pairwise(identities))
    facts = [len(times_ms), *span_ms, list(labels), list(key_ids), list(instances), has_copies, damage]
    Path(f"{path}{OUTLINE}").write_bytes(b"".join([orjson.dumps(facts), b"\n", times_ms, identities, ids]))
