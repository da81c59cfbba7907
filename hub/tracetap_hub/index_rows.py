"""The index's rows. They are kept apart from `index` so that a query starts without these imports."""

from pathlib import Path

from tracetap_hub.summary import Summary
from tracetap_store.card import read_card
from tracetap_store.hub_folder import CARD_FILE


def request_row(dataset: str, row: Summary) -> tuple[object, ...]:
    return (
        *(dataset, row.scenario, row.prompt_tokens, row.completion_tokens, row.flagged, row.timestamp),
        *(",".join(row.flags or ()) or None, row.request_id, row.trace_id, row.session_id),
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
