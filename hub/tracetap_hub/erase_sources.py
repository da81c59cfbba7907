"""`tracetap erase` over any mix of capture folders, S3 prefixes and hubs."""

from collections.abc import Sequence
from pathlib import Path

from tracetap_hub.erase import erase_from_hub, is_hub
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress
from tracetap_store.erase import Erasure, erase_from_store
from tracetap_store.erase_selection import EraseSelection
from tracetap_store.hub_folder import CARD_FILE
from tracetap_store.store import open_store


def check_sources(sources: Sequence[str], *, by_key: bool) -> None:
    """When erasing by key, a stray argument may be the key itself, so no message repeats it."""
    for number, source in enumerate(sources, 1):
        if source.startswith("s3://"):
            continue
        if not (folder := Path(source)).is_dir():
            name = f"Source {number}" if by_key else source
            hint = " --key takes no value: give the key on stdin." if by_key else ""
            raise TracetapError(f"{name} is not a capture folder, an s3:// prefix or a hub.{hint}")
        # Rewriting a hub's files as if they were segments would leave its cards and index behind.
        if not is_hub(folder) and any(folder.rglob(CARD_FILE)):
            raise TracetapError(
                f"{source} holds a hub's datasets. "
                "Give the hub's own folder, and each capture folder separately."
            )


def erase_sources(
    sources: Sequence[str], selection: EraseSelection, apply: bool, progress: Progress
) -> Erasure:
    erasure = Erasure()
    hubs = [source for source in dict.fromkeys(sources) if is_hub(source)]
    others = [source for source in dict.fromkeys(sources) if source not in hubs]
    # Folders come before buckets, so that a segment uploaded meanwhile is found in the bucket.
    for store in [open_store(source) for source in sorted(others, key=lambda source: "://" in source)]:
        erase_from_store(store, selection, apply, erasure, progress)
    for hub in hubs:
        progress(f"Reading {hub}", 0, None)
        erase_from_hub(hub, selection, apply, erasure)
    for key_id in sorted(selection.other_secrets):
        erasure.unchanged[f"records with key_id {key_id}"] = (
            "Another secret made their hashes. Erase again with TRACETAP_SECRET set to it."
        )
    for trace_id in sorted(selection.longer_ids):
        erasure.unchanged[f"trace {trace_id}"] = "Only the start of its id was given. Give the whole id."
    return erasure
