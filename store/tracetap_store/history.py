"""Finding what a store holds of a span of time, by the manifests alone."""

from collections.abc import Iterator
from contextlib import suppress

from tracetap_record.times import parse_timestamp
from tracetap_store.jsonl import read_lines
from tracetap_store.manifest import UnreadableManifest
from tracetap_store.store import Segment, Store


def segments_between(store: Store, since_s: float | None, until_s: float | None) -> Iterator[Segment]:
    """The segments that may hold an arrival in that span. One without a usable manifest may."""
    for segment in store.segments():
        manifest = None
        if (since_s is not None or until_s is not None) and not segment.is_open:
            with suppress(UnreadableManifest):
                manifest = store.manifest(segment)
        if manifest and manifest.first_timestamp and manifest.last_timestamp:
            if since_s is not None and parse_timestamp(manifest.last_timestamp) < since_s:
                continue
            if until_s is not None and parse_timestamp(manifest.first_timestamp) > until_s:
                continue
        yield segment


def segment_name(store: Store, segment: Segment) -> str:
    return f"{store.location.rstrip('/')}/{segment.name}"


def segment_lines(store: Store, segment: Segment) -> Iterator[tuple[int, bytes]]:
    """Nothing, if the segment has been uploaded or has expired since it was listed."""
    try:
        source = store.open(segment)
    except FileNotFoundError:
        return
    with source:
        yield from read_lines(source, segment_name(store, segment))
