"""One dataset's folder: its records, and the card, README and plots that follow from them."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import zstandard

from tracetap_analysis.statistics import Tally
from tracetap_hub.card_page import readme
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.card import Card
from tracetap_store.documents import write_document
from tracetap_store.hub_folder import CARD_FILE, RECORDS_FILE
from tracetap_store.jsonl import encode_record, parse_record, read_lines

README_FILE = "README.md"
WINDOW_LOG = 24  # A turn repeats the turns before it, which lie far back in a busy flow.
_MAX_NAMED_VERSIONS = 5


def write_dataset(folder: Path, records: Iterable[Record], card: Card) -> Card | None:
    """Write records, which come in order of arrival, and complete their card. None if there are none."""
    tally, digest = Tally(with_strata=card.name.startswith("samples/")), hashlib.sha256()
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=WINDOW_LOG, write_checksum=1, threads=1
    )
    with zstandard.open(
        folder / RECORDS_FILE, "wb", zstandard.ZstdCompressor(compression_params=parameters)
    ) as file:
        for record in records:
            line = encode_record(record)
            digest.update(line)
            file.write(line)
            tally.add(record)
    if not tally.requests:
        (folder / RECORDS_FILE).unlink()
        return None
    card = completed(card, tally).model_copy(update={"content_hash": f"sha256:{digest.hexdigest()}"})
    return write_card(folder, card, tally, with_load=not card.name.startswith("samples/"))


def completed(card: Card, tally: Tally) -> Card:
    statistics = tally.statistics()
    versions = statistics.model_versions
    named = [f"{name} ({count:,})" for name, count in versions.items()][:_MAX_NAMED_VERSIONS]
    mixed = f"{len(versions)} mixed: {', '.join(named)}"
    figures = {
        "time_range": tally.time_range(),
        "request_count": tally.requests,
        "mean_input_length": statistics.input and statistics.input.mean,
        "mean_output_length": statistics.output and statistics.output.mean,
        "model_version": mixed if len(versions) > 1 else next(iter(versions), "not recorded by the source"),
        "mixed_model_versions": len(versions) > 1,
        "length_unit": tally.unit,
        "statistics": statistics,
    }
    return card.model_copy(update=figures)


def write_card(folder: Path, card: Card, tally: Tally, *, with_load: bool) -> Card:
    from tracetap_analysis.drawing import svg  # Matplotlib is slow to import, and optional.

    figures = [tally.lengths_figure(), *([tally.load_figure()] if with_load else [])]
    card = card.model_copy(update={"plots": [f"{figure.stem}.svg" for figure in figures]})
    for figure, name in zip(figures, card.plots, strict=True):
        (folder / name).write_text(svg(figure), "utf-8")
    rewrite_card(folder, card)
    return card


def rewrite_card(folder: Path, card: Card) -> None:
    (folder / README_FILE).write_text(readme(card), "utf-8")
    write_document(folder / CARD_FILE, card)


def verified_records(folder: Path, card: Card) -> Iterator[Record]:
    """The records. If they are not the ones that the card describes, the end raises."""
    path, digest = folder / RECORDS_FILE, hashlib.sha256()
    with path.open("rb") as file:
        for number, line in read_lines(file, str(path)):
            digest.update(line)
            yield parse_record(line, str(path), number)
    if card.content_hash != f"sha256:{digest.hexdigest()}":
        raise TracetapError(f"{path} does not match its card's content hash. Add the dataset again.")
