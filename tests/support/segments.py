"""Real segments, written as the recorder writes them but without its process."""

from datetime import UTC, datetime

from tracetap_exporters.open_segment import Line, OpenSegment
from tracetap_record.fields import arrival_s
from tracetap_store.jsonl import encode_record, parse_record, read_lines
from tracetap_store.manifest import Counts, Manifest
from tracetap_store.segment_format import new_stem
from tracetap_store.store import FolderStore


def open_segment(folder, records, instance="test-000000", **facts):
    """A locked open segment that started with its first record, each record flushed apart."""
    start = datetime.fromtimestamp(arrival_s(records[0]), UTC)
    stem = new_stem(start, instance, records[0]["arrival_order"])
    segment = OpenSegment(FolderStore(folder), stem, Manifest(instance=instance, **facts))
    for record in records:
        segment.append(
            [Line(encode_record(record), record["timestamp"], record.get("session_id"))], lambda _: None
        )
    return segment


def write_segment(folder, records, **facts):
    """A sealed segment and its manifest."""
    counts = Counts(seen=len(records), written=len(records))
    open_segment(folder, records, **facts).seal(counts, complete=True)


def stored_records(store):
    found = []
    for segment in store.segments():
        with store.open(segment) as file:
            found += [parse_record(line, segment.name, n) for n, line in read_lines(file, segment.name)]
    return found
