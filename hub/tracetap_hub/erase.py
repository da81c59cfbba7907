"""Removing records from a hub: its datasets, cards, index, and the copies that it can still reach.

Each dataset and each file changes atomically, and no state is kept between them. After a kill, running
the same command again finishes the erasure.
"""

import glob
from pathlib import Path

from tracetap_hub import index
from tracetap_hub.copies import Copy, copies_of
from tracetap_hub.dataset import write_dataset
from tracetap_hub.exports import parquet
from tracetap_hub.publishing import catalogue
from tracetap_hub.summary import entry_of
from tracetap_record.errors import TracetapError, require_extra
from tracetap_store.card import read_card
from tracetap_store.erase import Erasure, Matches
from tracetap_store.hub_folder import RECORDS_FILE, HubFolder
from tracetap_store.jsonl import read_records, write_records
from tracetap_store.table_files import forget_tables


def is_hub(path: str | Path) -> bool:
    return Path(path).is_dir() and HubFolder(Path(path)).exists()


def erase_from_hub(hub: str | Path, matches: Matches, apply: bool, erasure: Erasure) -> None:
    require_extra("data", "matplotlib", "pyarrow")
    folder = HubFolder(Path(hub))
    with folder.locked():  # Taking the lock also removes what killed writers left.
        for name in folder.names():
            try:
                if count := _erase_from_dataset(folder, name, matches, apply):
                    erasure.counts[str(folder.root / name)] = count
            except TracetapError as error:
                erasure.unchanged[str(folder.root / name)] = str(error)
        if apply and catalogue.is_publication(folder.root):
            catalogue.write(folder)
        hashes = index.content_hashes(folder)
        for copy in copies_of(folder):
            loses_records = str(folder.root / copy.dataset) in erasure.counts
            is_outdated = loses_records or hashes.get(copy.dataset) != copy.content_hash
            _erase_from_copy(copy, is_outdated, matches, apply, erasure)
        for draft in folder.drafts():
            erasure.unchanged[str(draft)] = "A dataset is being added. Erase again when that has finished."


def _erase_from_dataset(hub: HubFolder, name: str, matches: Matches, apply: bool) -> int:
    path = hub.place(name) / RECORDS_FILE
    count = sum(map(matches, read_records(path))) if path.exists() else 0
    if count and apply:
        card = read_card(path.parent)
        card.cleaning["erased since"] = card.cleaning.get("erased since", 0) + count
        with hub.draft() as draft:
            others = (entry_of(record) for record in read_records(path) if not matches(record))
            write_dataset(draft, others, card)
            index.commit(hub, draft, name)
        forget_tables(str(path))
    return count


def _erase_from_copy(copy: Copy, is_outdated: bool, matches: Matches, apply: bool, erasure: Erasure) -> None:
    place = str(copy.path)
    if apply:
        _discard_drafts(copy)
    if copy.path.exists() and copy.form in ("jsonl", "parquet"):
        try:
            if count := _erase_from_files(copy, matches, apply):
                erasure.counts[place] = count
        except (TracetapError, OSError) as error:
            erasure.unchanged[place] = str(error)
    elif is_outdated and not copy.path.exists():
        erasure.unchanged[place] = f"This copy of {copy.dataset} was moved or deleted. Find and remove it."
    elif is_outdated and copy.form == "publication":
        erasure.unchanged[place] = f"Publish {copy.dataset} again, and tell those who fetched it."
    elif is_outdated:
        erasure.unchanged[place] = f"The {copy.form} format holds no ids. Export {copy.dataset} again."


def _erase_from_files(copy: Copy, matches: Matches, apply: bool) -> int:
    if copy.form == "parquet":
        return sum(parquet.erase(path, matches, apply) for path in sorted(copy.path.rglob("*.parquet")))
    count = sum(map(matches, read_records(copy.path)))
    if count and apply:
        write_records(copy.path, (record for record in read_records(copy.path) if not matches(record)))
        forget_tables(str(copy.path))
    return count


def _discard_drafts(copy: Copy) -> None:
    """Delete temporary files left by a killed export or erasure. The hub's lock shows that none is in use."""
    if copy.form == "parquet":
        parquet.discard_leftovers(copy.path)
        drafts = copy.path.rglob(".*.parquet.*.tmp")
    else:
        drafts = copy.path.parent.glob(f".{glob.escape(copy.path.name)}.*.tmp")
    for draft in list(drafts):
        draft.unlink()
