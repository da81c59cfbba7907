"""Writing and reading one dataset's folder: its records, card, README and plots."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

from tracetap_hub.card_page import readme
from tracetap_hub.card_statistics import CardStatistics
from tracetap_hub.summary import Entry
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.card import Card
from tracetap_store.documents import write_document
from tracetap_store.hub_folder import CARD_FILE, RECORDS_FILE
from tracetap_store.jsonl import parse_record, read_lines

README_FILE = "README.md"
WINDOW_LOG = 24  # 16 MiB, since a turn repeats earlier turns that lie far back in a busy flow.
_MAX_NAMED_VERSIONS = 5


def write_dataset(folder: Path, entries: Iterable[Entry], card: Card) -> Card | None:
    """Write records, which come in order of arrival, and complete their card. None if there are none."""
    if not (written := describe_dataset(folder, storing(entries, folder / RECORDS_FILE), card)):
        (folder / RECORDS_FILE).unlink()
    return written


def storing(entries: Iterable[Entry], path: Path) -> Iterator[Entry]:
    """Yield the entries, and write their lines to `path` as one zstd frame."""
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=WINDOW_LOG, write_checksum=1, threads=1
    )
    with zstandard.open(path, "wb", zstandard.ZstdCompressor(compression_params=parameters)) as file:
        for entry in entries:
            file.write(entry[0])
            yield entry


def describe_dataset(folder: Path, entries: Iterable[Entry], card: Card) -> Card | None:
    """Write the card, README and plots of these records. None if there are none."""
    collected, digest = CardStatistics(with_strata=card.name.startswith("samples/")), hashlib.sha256()
    for line, summary in entries:
        digest.update(line)
        collected.add(summary)
    if not collected.requests:
        return None
    card = with_statistics(card, collected).model_copy(
        update={"content_hash": f"sha256:{digest.hexdigest()}"}
    )
    return write_card(folder, card, collected, with_load=not card.name.startswith("samples/"))


def with_statistics(card: Card, collected: CardStatistics) -> Card:
    statistics = collected.statistics()
    versions = statistics.model_versions
    named = [f"{name} ({count:,})" for name, count in versions.items()][:_MAX_NAMED_VERSIONS]
    mixed = f"{len(versions)} mixed: {', '.join(named)}"
    figures = {
        "time_range": collected.time_range(),
        "request_count": collected.requests,
        "mean_input_length": statistics.input and statistics.input.mean,
        "mean_output_length": statistics.output and statistics.output.mean,
        "model_version": mixed if len(versions) > 1 else next(iter(versions), "not recorded by the source"),
        "mixed_model_versions": len(versions) > 1,
        "length_unit": collected.unit,
        "statistics": statistics,
    }
    return card.model_copy(update=figures)


def write_card(folder: Path, card: Card, collected: CardStatistics, *, with_load: bool) -> Card:
    from tracetap_analysis.drawing import svg  # Matplotlib is slow to import, and optional.

    figures = [collected.lengths_figure(), *([collected.load_figure()] if with_load else [])]
    card = card.model_copy(update={"plots": [f"{figure.stem}.svg" for figure in figures]})
    for figure, name in zip(figures, card.plots, strict=True):
        (folder / name).write_text(svg(figure), "utf-8")
    rewrite_card(folder, card)
    return card


def rewrite_card(folder: Path, card: Card) -> None:
    (folder / README_FILE).write_text(readme(card), "utf-8")
    write_document(folder / CARD_FILE, card)


def verified_records(folder: Path, card: Card) -> Iterator[Record]:
    """Yield the records, then raise TracetapError if they do not match the card's content hash."""
    path, digest = folder / RECORDS_FILE, hashlib.sha256()
    with path.open("rb") as file:
        for number, line in read_lines(file, str(path)):
            digest.update(line)
            yield parse_record(line, str(path), number)
    if card.content_hash != f"sha256:{digest.hexdigest()}":
        raise TracetapError(f"{path} does not match its card's content hash. Add the dataset again.")
