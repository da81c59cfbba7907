"""Checking files of records against the schema, and segments against their manifests."""

from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.schema import faults
from tracetap_store.importers.context import ImportOptions
from tracetap_store.inputs import is_segment_file, locate, parts_of
from tracetap_store.jsonl import read_lines
from tracetap_store.parts import SegmentPart, SourcePart
from tracetap_store.segment_format import OPEN, SEALED

MAX_DOCUMENT_BYTES = 256 * 2**20


@dataclass(frozen=True, slots=True)
class Finding:
    file: str
    line: int | None
    field: str | None
    problem: str
    is_warning: bool = False


class Validation:
    def __init__(self) -> None:
        self.files = self.records = 0

    def check(self, source: str, hub: Path) -> Iterator[Finding]:
        """Check a file, or every file of records in a folder, a dataset, an S3 prefix or a sidecar."""
        for item in _files(locate(source, hub)):
            self.files += 1
            name = str(item) if isinstance(item, Path) else item.name
            if isinstance(item, SegmentPart) and item.problem:
                yield Finding(name, None, None, item.problem)
            try:
                yield from self._check_lines(name, _values(item) if isinstance(item, Path) else item.lines())
            except TracetapError as error:
                yield Finding(name, None, None, str(error).removeprefix(name).lstrip(", "))

    def _check_lines(self, name: str, lines: Iterator[tuple[int, object]]) -> Iterator[Finding]:
        warned: set[str] = set()  # A field from a later release is on every line; once is enough.
        for number, data in lines:
            self.records += 1
            try:
                found = faults(orjson.loads(data) if isinstance(data, bytes) else data)
            except orjson.JSONDecodeError as error:
                yield Finding(name, number, None, f"not JSON at column {error.colno} ({error.msg})")
                continue
            for fault in found:
                if fault.field not in warned:
                    yield Finding(name, number, fault.field or None, fault.problem, fault.is_warning)
                if fault.is_warning:
                    warned.add(fault.field)


def _files(place: Path | str) -> list[SourcePart | Path]:
    """Read plain files directly, since the importers would also accept other formats."""
    if isinstance(place, str):
        return list(parts_of(place, ImportOptions()))
    paths = [place]
    if place.is_dir():
        found = (path for path in place.rglob("*") if path.name.lower().endswith((".jsonl", SEALED, OPEN)))
        paths = sorted(path for path in found if path.is_file() and not path.name.startswith("."))
    if not paths:
        raise TracetapError(f"No .jsonl or {SEALED} file under {place}.")
    return [parts_of(path, ImportOptions())[0] if is_segment_file(path) else path for path in paths]


def _values(path: Path) -> Iterator[tuple[int, bytes]]:
    """The lines, or all of a `.json` file that holds one record over many lines."""
    if path.suffix.lower() == ".json" and path.stat().st_size <= MAX_DOCUMENT_BYTES:
        document = path.read_bytes().removeprefix(BOM_UTF8)
        if not document.strip().partition(b"\n")[0].rstrip().endswith(b"}"):
            yield 1, document
            return
    with path.open("rb") as file:
        yield from read_lines(file, str(path))
