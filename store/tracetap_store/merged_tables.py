"""Copies of several derived tables in one file, which make a long capture several times quicker to scan.

A scan costs about a millisecond for each file and 0.2 ms more for each column of it, however few rows it has.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import batched
from pathlib import Path

import duckdb

from tracetap_store.derive import DerivedTable, read_parquet, read_tables, write_table
from tracetap_store.table_files import new_merged_table

# Deleting a segment deletes its merged table, so a larger one would take longer to make again.
MIN_MEMBERS, MAX_MEMBERS = 8, 16
MAX_MEMBER_ROWS = 50_000
MIN_MEMBERS_READ = 3  # Fewer are quicker to read by themselves.

type Merged = dict[Path, list[Path]]  # each merged table's members, in the order of its column `file`


def batches_to_merge(tables: Sequence[DerivedTable], merged: Merged) -> Iterator[Sequence[Path]]:
    done = {member for members in merged.values() for member in members}
    by_folder = defaultdict[Path, list[Path]](list)
    for path in dict.fromkeys(table.path for table in tables if 0 < table.rows <= MAX_MEMBER_ROWS):
        if path not in done:
            by_folder[path.parent].append(path)
    for paths in by_folder.values():
        yield from (batch for batch in batched(paths, MAX_MEMBERS) if len(batch) >= MIN_MEMBERS)


def merge_tables(db: duckdb.DuckDBPyConnection, members: Sequence[Path]) -> None:
    """If the folder is read-only or full, or a member has gone, the members are read singly."""
    with suppress(duckdb.Error, OSError), new_merged_table(members) as draft:
        write_table(db, f"FROM {read_tables(members)}", draft)


def read_merged(tables: Sequence[Path], merged: Merged) -> tuple[str, list[Path]]:
    """As `derive.read_tables`, but from merged tables where that is quicker. Also lists the files read."""
    unread = {table: index for index, table in reversed(list(enumerate(tables)))}
    files, indexes = [], list[int]()
    for file, members in merged.items():
        if sum(member in unread for member in members) >= MIN_MEMBERS_READ:
            files.append(file)
            indexes += [unread.pop(member, -1) for member in members] + [-1] * (MAX_MEMBERS - len(members))
    if not files:
        return read_tables(tables), list(tables)
    number = f"{indexes}[file_index::INTEGER * {MAX_MEMBERS} + file + 1]"
    rows = f"SELECT * REPLACE ({number} AS file) FROM {read_parquet(files)}"
    taken = set(indexes)
    if len(taken - {-1}) < sum(len(merged[file]) for file in files):
        rows = f"FROM ({rows}) WHERE file >= 0"
    if others := [index for index in range(len(tables)) if index not in taken]:
        singles = [tables[index] for index in others]
        rows += f" UNION ALL SELECT *, {others}[file_index::INTEGER + 1] FROM {read_parquet(singles)}"
        files += singles
    return f"({rows})", files
