"""A segment as a store lists it."""

from dataclasses import dataclass, field
from typing import IO

import zstandard

from tracetap_store.integrity import matches_manifest
from tracetap_store.jsonl import decoded
from tracetap_store.manifest import Manifest
from tracetap_store.segment_format import OPEN, SEALED, Contents, stem_of

_MAX_FRAME_HEADER_BYTES = 18


@dataclass(frozen=True, order=True)
class Segment:
    name: str  # The path within the store, with its suffix.
    size: int
    version: str = field(default="", compare=False)  # Changes whenever the file is written.

    @property
    def is_open(self) -> bool:
        return self.name.endswith(OPEN)

    @property
    def stem(self) -> str:
        """The name without its suffix, which is the same before and after sealing."""
        return stem_of(self.name)


def after_rewrite(manifest: Manifest, contents: Contents) -> Manifest:
    rewritten = contents.describe(manifest)
    rewritten.counts.erased = max(0, manifest.counts.written - contents.records)
    return rewritten


def is_damaged(file: IO[bytes], manifest: Manifest | None) -> bool:
    """Whether a sealed segment's content is not what its manifest was written for. Rewinds the file."""
    try:
        if not (manifest and manifest.sha256) or matches_manifest(file, manifest):
            return False
        # `erase` replaces a segment before its manifest. In between, zstd's own checksum decides.
        file.seek(0)
        if not zstandard.get_frame_parameters(file.read(_MAX_FRAME_HEADER_BYTES)).has_checksum:
            return True
        file.seek(0)
        text = decoded(file, SEALED, may_be_open=False)
        while text.read(2**20):
            pass
        return False
    except zstandard.ZstdError:
        return True
    finally:
        file.seek(0)
