"""The rows of a CSV, JSON, JSONL or Parquet file, plain or compressed. The content decides which."""

import csv
import gzip
import io
import json
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, cast

import orjson
import zstandard

from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.plurals import plural
from tracetap_store.importers.cells import BadRow, FileRow, column_key, decimal_mark
from tracetap_store.jsonl import MAX_LINE_BYTES, ZstdReader, read_lines

MAX_TITLE_LINES = 50
PARQUET_BATCH_ROWS = 256
_PEEK_BYTES = 2**16
_SEPARATORS = ",;\t|"
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_QUOTED = re.compile(r'"[^"]*"')
_ARRAY = re.compile(rb"\[\s*[{\]]")

type IsHeader = Callable[[set[str]], bool]


def read_rows(path: Path, is_header: IsHeader) -> Iterator[FileRow]:
    """`is_header` is given the column keys of a CSV's first lines, to tell the header from a title."""
    with opened(path) as file:
        start = _start(file)
        if start.startswith(b"version https://git-lfs"):
            raise TracetapError(f"{path} is only a Git LFS pointer. Fetch the data with: git lfs pull")
        if start.startswith(b"PK\x03\x04"):
            raise TracetapError(f"{path} is a zip file or a spreadsheet. Unpack it, or save it as CSV.")
        if not start:
            raise TracetapError(f"{path} is empty.")
        if start.startswith(b"PAR1"):
            yield from _parquet_rows(path)
        elif is_json_lines(file):
            yield from (FileRow(number, _parsed(line)) for number, line in json_lines(file, path))
        else:
            with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
                is_json = start.startswith(b"{") or _ARRAY.match(start)
                yield from _json_rows(text, path) if is_json else _csv_rows(text, path, is_header)


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    """The file's bytes, decompressed."""
    with path.open("rb") as raw:
        magic = raw.peek(4)
        stream: IO[bytes] = raw
        if magic.startswith(b"\x1f\x8b"):
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=raw))
        elif magic.startswith(zstandard.FRAME_HEADER) or magic[1:4] == b"\x2a\x4d\x18":  # a skippable frame
            stream = cast(IO[bytes], ZstdReader(raw, may_be_open=path.suffix == ".open"))
        try:
            yield io.BufferedReader(cast(io.RawIOBase, stream), _PEEK_BYTES)
        except (zstandard.ZstdError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise TracetapError(f"{path} is damaged or cut short ({error}).") from None
        except UnicodeDecodeError:
            raise TracetapError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None


def is_json_lines(file: io.BufferedReader) -> bool:
    """Whether each line holds one object. The first line may be damaged, or longer than we can see."""
    first, *rest = _start(file).split(b"\n", 2)
    if rest and rest[0].startswith(b'{"'):
        return not first.startswith(b"[")
    return (
        first.startswith(b"{") and (not rest or first.rstrip().endswith(b"}")) and b"\r" not in first.rstrip()
    )


def json_lines(file: io.BufferedReader, path: Path) -> Iterator[tuple[int, bytes]]:
    # read_lines would decompress a second time if the name ended as the file's does.
    return read_lines(file, f"'{path}'")


def _start(file: io.BufferedReader) -> bytes:
    return file.peek(_PEEK_BYTES).removeprefix(BOM_UTF8).lstrip()


def _parsed(line: bytes) -> dict[str, Any] | BadRow:
    try:
        return _object(orjson.loads(line))
    except orjson.JSONDecodeError:
        try:  # Python's own writer leaves NaN and halves of surrogate pairs, which orjson refuses.
            return _object(json.loads(line))
        except (ValueError, RecursionError) as error:
            return BadRow(f"not JSON ({getattr(error, 'msg', 'not UTF-8, or nested too deeply')})")


def _object(value: Any) -> dict[str, Any] | BadRow:
    return value if isinstance(value, dict) else BadRow("should be a JSON object")


def _json_rows(text: IO[str], path: Path) -> Iterator[FileRow]:
    """Yield the items of one big array, or consecutive objects, without holding them all in memory."""
    decoder, line = json.JSONDecoder(), 1
    buffer = text.read(_PEEK_BYTES)
    in_array = buffer.lstrip().startswith("[")
    position = counted = 0
    if in_array:
        position = buffer.index("[") + 1
    while True:
        position = cast(re.Match[str], _BETWEEN_VALUES.match(buffer, position)).end()
        line += buffer.count("\n", counted, position)
        counted = position
        if in_array and buffer.startswith("]", position):
            in_array, position = False, position + 1
            continue
        try:
            value, position = decoder.raw_decode(buffer, position)
        except RecursionError:
            raise TracetapError(f"{path}, line {line}: nested too deeply.") from None
        except json.JSONDecodeError as error:
            pending = len(buffer) - position
            more = text.read(max(pending, _PEEK_BYTES)) if pending < MAX_LINE_BYTES else ""
            if more:
                buffer, position, counted = buffer[position:] + more, 0, 0
                continue
            if not pending and not in_array:
                return
            line += buffer.count("\n", position, error.pos)
            raise TracetapError(f"{path}, line {line}: not JSON, or cut short ({error.msg}).") from None
        yield FileRow(line, _object(value))


def _csv_rows(text: IO[str], path: Path, is_header: IsHeader) -> Iterator[FileRow]:
    csv.field_size_limit(MAX_LINE_BYTES)
    lines = iter(lambda: text.readline(MAX_LINE_BYTES), "")
    opening = list(islice(lines, MAX_TITLE_LINES))
    skipped, separator = _find_header(opening, is_header)
    reader = csv.reader(
        chain(opening[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True
    )
    line, mark = skipped + 1, decimal_mark(opening[skipped:], separator)
    try:
        header = next(reader)
        keys = [column_key(name) for name in header]
        if twice := [name for name, key in zip(header, keys, strict=True) if key and keys.count(key) > 1]:
            raise TracetapError(f"{path}, line {line}: two columns are called {twice[0]}. Rename one.")
        line = skipped + reader.line_num + 1
        for cells in reader:
            if len(cells) > len(header) and "".join(cells[len(header) :]).strip():
                yield FileRow(
                    line, BadRow(f"has {plural(len(cells), 'cell')}, but the header has {len(header)}")
                )
            elif "".join(cells).strip() and cells != header:  # Files that were joined repeat the header.
                yield FileRow(line, dict(zip(header, cells, strict=False)), mark)
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise TracetapError(f"{path}, line {line}: not CSV ({error}). Is a quote left open?") from None


def _find_header(opening: list[str], is_header: IsHeader) -> tuple[int, str]:
    """The number of lines above the header, and its separator.

    Without a known header, use the widest line.
    """
    candidates = [(index, separator) for index in range(len(opening)) for separator in _SEPARATORS]
    for index, separator in candidates:
        if is_header({column_key(cell) for cell in opening[index].split(separator)}):
            return index, separator
    return max(candidates, key=lambda candidate: _QUOTED.sub("", opening[candidate[0]]).count(candidate[1]))


def _parquet_rows(path: Path) -> Iterator[FileRow]:
    require_extra("data", "pyarrow")
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            rows = (row for batch in file.iter_batches(PARQUET_BATCH_ROWS) for row in batch.to_pylist())
            yield from (FileRow(number, row) for number, row in enumerate(rows, 1))
    except pyarrow.ArrowException as error:
        raise TracetapError(f"{path} is damaged Parquet ({str(error).splitlines()[0]}).") from None
