"""Reading a segment that may be damaged: every line that can be trusted, and no line that cannot."""

import hashlib
import os
from collections.abc import Iterator
from typing import IO

import zstandard

from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import decoded, read_lines
from tracetap_store.manifest import Manifest
from tracetap_store.segment_format import OPEN

_MAX_FRAME_HEADER_BYTES = 18


class DamageError(TracetapError):
    """Part or all of one segment cannot be read. Other segments are not affected."""


def matches_manifest(file: IO[bytes], manifest: Manifest | None) -> bool:
    """Whether the file has the checksum that its manifest gives. Rewinds the file."""
    matches = manifest and hashlib.file_digest(file, "sha256").hexdigest() == manifest.sha256  # type: ignore[call-overload]
    file.seek(0)
    return bool(matches)


def is_damaged(file: IO[bytes], manifest: Manifest | None) -> bool:
    """Whether a sealed segment is too damaged to rewrite. Rewinds the file."""
    if not (manifest and manifest.sha256) or matches_manifest(file, manifest):
        return False
    # `erase` replaces a segment before its manifest. In between, zstd's own checksum decides.
    return _may_be_altered(file, has_full_size=True)


def checked_lines(file: IO[bytes], name: str, manifest: Manifest | None) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that can be trusted. If the segment is damaged, DamageError follows them."""
    problem, count = None, 0
    is_unchanged = name.endswith(OPEN) or matches_manifest(file, manifest)
    if not is_unchanged and _may_be_altered(file, has_full_size=_has_full_size(file, manifest)):
        problem = f"{name} fails its checksum, so any of its records may be altered."
    else:
        try:
            for line in read_lines(file, name):
                yield line
                count += 1
        except TracetapError as error:
            problem = str(error)
        if not (problem or is_unchanged) and manifest and manifest.sha256:
            problem = f"{name} has changed: its checksum is not the one in its manifest."
    if problem and manifest and manifest.records > count:
        raise DamageError(f"{problem} Records missing: {manifest.records - count:,} of {manifest.records:,}.")
    if problem:
        raise DamageError(f"{problem} Records read: {count:,}.")


def _has_full_size(file: IO[bytes], manifest: Manifest | None) -> bool:
    return manifest is not None and file.seek(0, os.SEEK_END) == manifest.size_bytes


def _may_be_altered(file: IO[bytes], *, has_full_size: bool) -> bool:
    """Whether the lines that can be read may be wrong: true after a flipped bit, but not after truncation."""
    try:
        file.seek(0)
        text = decoded(file, ".zst", may_be_open=not has_full_size)
        while text.read(2**20):
            pass
        file.seek(0)
        # Segments of version 0.1 have no zstd checksum, so only the manifest's checksum can verify them.
        header = file.read(_MAX_FRAME_HEADER_BYTES)
        return has_full_size and not zstandard.get_frame_parameters(header).has_checksum
    except zstandard.ZstdError:
        return True
    finally:
        file.seek(0)
