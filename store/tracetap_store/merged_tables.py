"""Many derived tables copied into a few temporary files, for a process that asks many questions.

A scan costs about a millisecond for each file and 0.2 ms more for each column of it, so a few hundred
segments take a second however small they are.
"""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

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

    def update(self, tables: Sequence[Path]) -> None:
        """Merge the tables that are new, and delete the copies of those that are gone, as after `erase`."""
        for file, members in self._files.items():
            if not all(map(Path.exists, members)):
                self._files = {other: kept for other, kept in self._files.items() if other != file}
                file.unlink()
        merged = {table for members in self._files.values() for table in members}
        for members in batched([table for table in tables if table not in merged], TABLES_PER_FILE):
            if len(members) == TABLES_PER_FILE:
                with suppress(duckdb.Error):  # A table was removed, or the disk is full: read them singly.
                    self._files = self._files | {self._merge(members): members}

    def read(self, tables: Sequence[Path]) -> str:
        """As `derive.read_tables`."""
        unread, selects = {table: index for index, table in enumerate(tables)}, []
        if len(unread) < len(tables):  # A source was named twice.
            return read_tables(tables)
        for file, members in self._files.items():
            wanted = [number for number, table in enumerate(members) if table in unread]
            if len(wanted) >= MIN_TABLES_READ:
                indexes = [unread.pop(table, -1) for table in members]
                where = f" WHERE file IN {wanted}" * (len(wanted) < len(members))
                selects.append(_renumbered(f"(FROM read_parquet({sql_text(str(file))}){where})", indexes))
        if not selects:
            return read_tables(tables)
        if unread:
            selects.append(_renumbered(read_tables(list(unread)), list(unread.values())))
        return f"({' UNION ALL '.join(selects)})"

    def _merge(self, members: Sequence[Path]) -> Path:
        file = Path(tempfile.mkdtemp(dir=self._scratch), "merged")
        limits = {"threads": 1, "memory_limit": MEMORY_LIMIT, "temp_directory": str(file.parent)}
        with duckdb.connect(config=OFFLINE | limits) as db:
            db.execute(
                f"COPY (FROM {read_tables(members)}) TO {sql_text(str(file))}"
                " (FORMAT parquet, ROW_GROUP_SIZE 65536)"
            )
        return file


def _renumbered(rows: str, indexes: list[int]) -> str:
    return f"SELECT * REPLACE ({indexes}[file + 1] AS file) FROM {rows}"
