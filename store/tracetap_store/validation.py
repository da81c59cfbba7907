"""Checking files of records against the schema, and segments against their manifests."""

import hashlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.schema import faults
from tracetap_store.jsonl import read_lines
from tracetap_store.manifest import parse_manifest
from tracetap_store.segment_format import MANIFEST, OPEN, SEALED, stem_of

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

    def check(self, path: Path) -> Iterator[Finding]:
        """Check a file, or every file of records under a folder."""
        if not path.exists():
            raise TracetapError(f"No such file or folder: {path}")
        if path.is_dir():
            found = (p for p in path.rglob("*") if p.name.lower().endswith((".jsonl", SEALED, OPEN)))
            files = sorted(file for file in found if file.is_file() and not file.name.startswith("."))
            if not files:
                raise TracetapError(f"No .jsonl or {SEALED} file under {path}.")
        for file in files if path.is_dir() else [path]:
            self.files += 1
            try:
                yield from self._check_file(file)
            except TracetapError as error:
                yield Finding(str(file), None, None, str(error).removeprefix(str(file)).lstrip(", "))

    def _check_file(self, path: Path) -> Iterator[Finding]:
        warned: set[str] = set()  # A field from a later release is on every line; once is enough.
        for number, data in _values(path):
            self.records += 1
            try:
                found = faults(orjson.loads(data))
            except orjson.JSONDecodeError as error:
                yield Finding(str(path), number, None, f"not JSON at column {error.colno} ({error.msg})")
                continue
            for fault in found:
                if fault.field not in warned:
                    yield Finding(str(path), number, fault.field or None, fault.problem, fault.is_warning)
                if fault.is_warning:
                    warned.add(fault.field)
        manifest_path = path.with_name(stem_of(path.name) + MANIFEST)
        if path.name.endswith(SEALED) and manifest_path.exists():
            expected = parse_manifest(manifest_path.read_bytes(), str(manifest_path)).sha256
            with path.open("rb") as file:
                if expected and hashlib.file_digest(file, "sha256").hexdigest() != expected:
                    yield Finding(
                        str(path), None, None, f"its checksum is not the one in {manifest_path.name}"
                    )


def _values(path: Path) -> Iterator[tuple[int, bytes]]:
    """The lines, or all of a `.json` file that holds one record over many lines."""
    if path.suffix.lower() == ".json" and path.stat().st_size <= MAX_DOCUMENT_BYTES:
        document = path.read_bytes().removeprefix(BOM_UTF8)
        if not document.strip().partition(b"\n")[0].rstrip().endswith(b"}"):
            yield 1, document
            return
    with path.open("rb") as file:
        yield from read_lines(file, str(path))
