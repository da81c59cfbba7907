"""A segment as a store lists it."""

from dataclasses import dataclass, field

from tracetap_store.manifest import Manifest
from tracetap_store.segment_format import OPEN, Contents, stem_of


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
