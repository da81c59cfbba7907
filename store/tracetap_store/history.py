"""A store's lines from a period, as a sidecar sends them to a viewer. It must not import DuckDB."""

from collections.abc import Iterator
from contextlib import suppress

from tracetap_record.times import parse_timestamp
from tracetap_store.integrity import checked_lines
from tracetap_store.manifest import Manifest, UnreadableManifest
from tracetap_store.store import Segment, Store


def segments_between(store: Store, since_s: float | None, until_s: float | None) -> Iterator[Segment]:
    """The segments that may hold an arrival in that span. One without a usable manifest may."""
    for segment in store.segments():
        manifest = None if since_s is None and until_s is None else _manifest(store, segment)
        if manifest and manifest.first_timestamp and manifest.last_timestamp:
            if since_s is not None and parse_timestamp(manifest.last_timestamp) < since_s:
                continue
            if until_s is not None and parse_timestamp(manifest.first_timestamp) > until_s:
                continue
        yield segment


def segment_name(store: Store, segment: Segment) -> str:
    return f"{store.location.rstrip('/')}/{segment.name}"


def segment_lines(store: Store, segment: Segment) -> Iterator[tuple[int, bytes]]:
    """Yield the segment's lines, or nothing if it was uploaded or expired since it was listed."""
    try:
        source = store.open(segment)
    except FileNotFoundError:
        return
    with source:
        yield from checked_lines(source, segment_name(store, segment), _manifest(store, segment))


def _manifest(store: Store, segment: Segment) -> Manifest | None:
    with suppress(UnreadableManifest):
        return None if segment.is_open else store.manifest(segment)
    return None
