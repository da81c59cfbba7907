"""Fetching lines by file and position, in any order, with one pass over each compressed file."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO

import zstandard

type Place = tuple[int, int]  # a file's number, and a line's position in it


def fetch_lines(
    places: Iterable[Place], wanted_lines: Callable[[int], Iterator[tuple[int, bytes]]]
) -> Iterator[bytes | None]:
    """The line at each place, or None if it is gone.

    `wanted_lines` gives the positions and lines of one file, for the places that are in it. Lines that are
    read before their turn wait in an unlinked temporary file. Only one file is open at a time.
    """
    begun: set[int] = set()
    current, lines = -1, iter(list[tuple[int, bytes]]())
    with tempfile.TemporaryFile() as file:
        waiting = _Waiting(file)
        for number, position in places:
            if number not in begun:
                for other, line in lines:
                    waiting.put((current, other), line)
                begun.add(number)
                current, lines = number, wanted_lines(number)
            found = waiting.take((number, position))
            while found is None and number == current and (item := next(lines, None)):
                if item[0] == position:
                    found = item[1]
                else:
                    waiting.put((current, item[0]), item[1])
            yield found


class _Waiting:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._end = file, 0
        self._spans: dict[Place, tuple[int, int]] = {}
        self._compressor, self._decompressor = (
            zstandard.ZstdCompressor(level=-1),
            zstandard.ZstdDecompressor(),
        )

    def put(self, place: Place, line: bytes) -> None:
        start = self._file.seek(self._end if self._spans else 0)
        size = self._file.write(self._compressor.compress(line))
        self._spans[place], self._end = (start, size), start + size

    def take(self, place: Place) -> bytes | None:
        if (span := self._spans.pop(place, None)) is None:
            return None
        self._file.seek(span[0])
        return self._decompressor.decompress(self._file.read(span[1]))
