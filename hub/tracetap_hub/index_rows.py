"""What the index keeps of a record and of a card. It stands apart so that a query need not import it."""

from pathlib import Path

from tracetap_record import fields
from tracetap_record.record import Record
from tracetap_store.card import read_card
from tracetap_store.hub_folder import CARD_FILE


def request_row(dataset: str, record: Record) -> tuple[object, ...]:
    return (
        dataset,
        record.get("scenario"),
        fields.prompt_tokens(record),
        fields.completion_tokens(record),
        fields.is_flagged(record),
        record["timestamp"],
        ",".join(record.get("flags") or ()) or None,
        record["request_id"],
        record.get("trace_id"),
        record.get("session_id"),
    )


def dataset_row(name: str, folder: Path) -> dict[str, object]:
    card = read_card(folder)
    return {
        "name": name,
        "kind": name.partition("/")[0],
        "requests": card.request_count,
        "start": card.time_range and card.time_range.start,
        "end": card.time_range and card.time_range.end,
        "mean_input": card.mean_input_length,
        "mean_output": card.mean_output_length,
        "unit": card.length_unit,
        "model_version": card.model_version,
        "licence": card.licence,
        "content_hash": card.content_hash,
        "card": (folder / CARD_FILE).read_text("utf-8-sig", "replace"),
    }
