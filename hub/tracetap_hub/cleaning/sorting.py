"""Sorting more lines than fit in memory, through unlinked temporary files that a kill cannot leave behind.

The lines hold whole conversations. DuckDB ran out of memory on 340 MB of them with a limit of 300 MB.
"""

import heapq
import io
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

RUN_BYTES = 128 * 2**20
MAX_OPEN_RUNS = 128  # Each costs a file descriptor and about 1 MB while runs are merged.
_LINE_OVERHEAD_BYTES = 48


class _Run:
    """Sorted lines in a compressed file, to be read once. Each ends with its only newline."""

    def __init__(self, lines: Iterable[bytes], folder: Path | None = None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (closed when it has been read)
        with zstandard.ZstdCompressor(level=1).stream_writer(self._file, closefd=False) as writer:
            for line in lines:
                writer.write(line)

    def __iter__(self) -> Iterator[bytes]:
        with self._file:
            self._file.seek(0)
            yield from io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(self._file), 2**17)


def sort_lines(lines: Iterable[bytes], folder: Path | None = None) -> Iterator[bytes]:
    """Sort in memory up to RUN_BYTES, and past that through spill files in `folder`."""
    merged: list[_Run] = []
    runs: list[_Run] = []
    run: list[bytes] = []
    size = 0
    for line in lines:
        run.append(line)
        size += len(line) + _LINE_OVERHEAD_BYTES
        if size >= RUN_BYTES:
            run.sort()
            runs.append(_Run(run, folder))
            run, size = [], 0
        if len(runs) == MAX_OPEN_RUNS:
            merged.append(_Run(heapq.merge(*runs), folder))
            runs = []
    run.sort()
    return heapq.merge(*merged, *runs, run)
