"""Writing and reading one dataset's folder: its records, card, README and plots."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

from tracetap_hub.card_page import readme
from tracetap_hub.card_statistics import CardStatistics
from tracetap_hub.index import SUMMARIES_FILE
from tracetap_hub.summary import Entry
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.card import Card
from tracetap_store.documents import write_document
from tracetap_store.hub_folder import CARD_FILE, RECORDS_FILE
from tracetap_store.jsonl import parse_record, read_lines

README_FILE = "README.md"
WINDOW_LOG = 24  # 16 MiB, since a turn repeats earlier turns that lie far back in a busy flow.


def write_dataset(draft: Path, entries: Iterable[Entry], card: Card) -> Card | None:
    """Write records, which come in order of arrival, and complete their card. None if there are none."""
    content_hash = write_entries(entries, draft)
    if not (written := describe_dataset(draft, content_hash, card)):
        (draft / RECORDS_FILE).unlink()
    return written


def write_entries(entries: Iterable[Entry], draft: Path) -> str:
    """Write the records as one zstd frame, and their summaries beside the draft. Return their hash."""
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=WINDOW_LOG, write_checksum=1, threads=2
    )
    compressor, digest = zstandard.ZstdCompressor(compression_params=parameters), hashlib.sha256()
    with (
        zstandard.open(draft / RECORDS_FILE, "wb", compressor) as file,
        (draft.parent / SUMMARIES_FILE).open("wb", 2**20) as summaries,
    ):
        for line, summary in entries:
            digest.update(line)
            file.write(line)
            summaries.write(summary)
    return f"sha256:{digest.hexdigest()}"


def describe_dataset(draft: Path, content_hash: str, card: Card) -> Card | None:
    """Write the card, README and plots of the draft's records. None if there are none."""
    is_pool = card.name.startswith("samples/")
    with (draft.parent / SUMMARIES_FILE).open("rb") as summaries:
        collected = CardStatistics(summaries, draft.parent)
    with collected.db:
        if not collected.requests:
            return None
        card = collected.filled(card, with_strata=is_pool).model_copy(update={"content_hash": content_hash})
        return write_card(draft, card, collected, with_load=not is_pool)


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
