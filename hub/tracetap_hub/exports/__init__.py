"""Exporting a dataset for other tools. To add a format, write a function and list it in FORMATS."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tracetap_hub.copies import note_copy
from tracetap_hub.dataset import verified_records
from tracetap_hub.exports import parquet, traces
from tracetap_record import lengths
from tracetap_record.errors import TracetapError
from tracetap_record.fields import is_flagged
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.record import Record
from tracetap_store.card import Card, read_card
from tracetap_store.hub_folder import HubFolder
from tracetap_store.jsonl import write_records

FLAGGED, UNCOUNTED = "flagged", "without token counts"


@dataclass(frozen=True, slots=True)
class Format:
    write: Callable[[Iterator[Record], Path, Card], str | None]  # Returns how the other tool loads it.
    takes: Callable[[Record], bool] = lambda _: True


@dataclass(frozen=True, slots=True)
class Exported:
    path: Path
    written: int
    left_out: dict[str, int]
    usage: str | None


def _write_jsonl(records: Iterator[Record], path: Path, _: Card) -> None:
    write_records(path, records)


FORMATS = {
    "jsonl": Format(_write_jsonl),
    "parquet": Format(parquet.write),
    "aiperf": Format(
        traces.write_aiperf, lambda record: traces.is_counted(record) or lengths.has_text(record)
    ),
    "guidellm": Format(traces.write_guidellm, traces.is_counted),
    "vidur": Format(traces.write_vidur, traces.is_counted),
}


def export(
    hub: HubFolder,
    name: str,
    form: str,
    out: Path,
    *,
    with_flagged: bool = False,
    progress: Progress = no_progress,
) -> Exported:
    if (form := form.lower()) not in FORMATS:
        raise TracetapError(f"No export format '{form}'. Choose from: {', '.join(FORMATS)}.")
    folder = hub.find(name)
    hub.refuse_inside(out)
    counts: Counter[str] = Counter()

    def chosen(card: Card) -> Iterator[Record]:
        for record in tracked(verified_records(folder, card), progress, "Exporting", card.request_count):
            if is_flagged(record) and not with_flagged:
                counts[FLAGGED] += 1
            elif not FORMATS[form].takes(record):
                counts[UNCOUNTED] += 1
            else:
                counts["written"] += 1
                yield record

    with hub.locked():  # Without the lock, a concurrent erasure would miss this copy.
        card = read_card(folder)
        records = chosen(card)
        if (first := next(records, None)) is None:
            hint = "Add it again with --tokenizer." if counts[UNCOUNTED] else "To export them, add --all."
            raise TracetapError(f"Every request of {name} is {' or '.join(counts)}. {hint}")
        if os.access(hub.root, os.W_OK):
            note_copy(hub, out, form, card)
        usage = FORMATS[form].write(chain([first], records), out, card)
    return Exported(out, counts.pop("written"), dict(counts), usage)
