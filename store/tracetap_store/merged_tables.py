"""Many derived tables copied into a few temporary files, for a process that asks many questions.

A scan costs about a millisecond for each file and 0.2 ms more for each column of it, so a few hundred
segments take a second however small they are.
"""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path
from threading import Event
from typing import Any

import duckdb

from tracetap_record.columns import sql_text
from tracetap_store.derive import read_tables
from tracetap_store.table import MEMORY_LIMIT, OFFLINE, scratch_folder

TABLES_PER_FILE = 50
MIN_TABLES_READ = 8  # Fewer than this are quicker to read by themselves.


class MergedTables:
    """One thread may call `update` while others call `read`."""

    def __init__(self) -> None:
        self._scratch = scratch_folder(self)
        self._files: dict[Path, tuple[Path, ...]] = {}  # replaced whole, never changed

    def update(self, tables: Sequence[Path], stop: Event) -> None:
        """Merge the tables that are new, and delete the copies of those that are gone, as after `erase`."""
        for file, members in self._files.items():
            if not all(map(Path.exists, members)):
                self._files = {other: kept for other, kept in self._files.items() if other != file}
                file.unlink()
        merged = {table for members in self._files.values() for table in members}
        for members in batched([table for table in tables if table not in merged], TABLES_PER_FILE):
            if len(members) == TABLES_PER_FILE and not stop.is_set():
                with suppress(duckdb.Error):  # A table was removed, or the disk is full: read them singly.
                    self._files = self._files | {self._merge(members): members}

    def read(self, tables: Sequence[Path]) -> str:
        """As `derive.read_tables`."""
        unread = {table: index for index, table in enumerate(tables)}
        files = {
            file: members
            for file, members in self._files.items()
            if sum(table in unread for table in members) >= MIN_TABLES_READ
        }
        if not files or len(unread) < len(tables):  # The latter if a source was named twice.
            return read_tables(tables)
        indexes = [unread.pop(table, -1) for members in files.values() for table in members]
        names = ", ".join(sql_text(str(file)) for file in files)
        rows = (
            f"SELECT * REPLACE ({indexes}[file_index::INTEGER * {TABLES_PER_FILE} + file + 1] AS file)"
            f" FROM read_parquet([{names}], hive_partitioning = false)"
        )
        if -1 in indexes:
            rows = f"FROM ({rows}) WHERE file >= 0"
        if unread:
            rows += f" UNION ALL SELECT * REPLACE ({list(unread.values())}[file + 1] AS file)"
            rows += f" FROM {read_tables(list(unread))}"
        return f"({rows})"

    def _merge(self, members: Sequence[Path]) -> Path:
        file = Path(tempfile.mkdtemp(dir=self._scratch), "merged")
        limits: dict[str, Any] = {
            "threads": 1,
            "memory_limit": MEMORY_LIMIT,
            "temp_directory": str(file.parent),
        }
        with duckdb.connect(config=OFFLINE | limits) as db:
            db.execute(
                f"COPY (FROM {read_tables(members)}) TO {sql_text(str(file))}"
                " (FORMAT parquet, ROW_GROUP_SIZE 65536)"
            )
        return file
