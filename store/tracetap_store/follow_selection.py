"""Following the records that a selection matches, after those that are stored."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from tracetap_record.selection import Filter, Selection
from tracetap_store.follow import FOLLOWING, FollowNotice, Item, follow
from tracetap_store.importers import RECORDS
from tracetap_store.importers.context import ImportOptions
from tracetap_store.inputs import is_dataset, locate, parts_of
from tracetap_store.reader import Reader, Requests

# A record that ends while stored ones are printed may come twice: stored and live. It is among the newest.
REMEMBERED_IDS = 100_000


def can_grow(source: str, hub: Path) -> bool:
    """False for a dataset, a public trace, and a file other than plain lines or an open segment."""
    place = locate(source, hub)
    if isinstance(place, str) or not place.is_file():
        return not is_dataset(place)
    if place.suffix.lower() not in (".jsonl", ".open"):
        return False
    return not place.stat().st_size or parts_of(place, ImportOptions())[0].format == RECORDS.name


def follow_selection(
    sources: Sequence[str], selection: Selection, hub: Path, *, from_start: bool
) -> Iterator[Item | None]:
    """Yield the stored records, then follow for ever. Following starts first, so that no record is missed."""
    chosen = selection.filter()  # A bad filter is refused before anything is read.
    growing = [str(locate(source, hub)) for source in sources if can_grow(source, hub)]
    new = follow(growing, from_start=False)
    shown: set[str] = set()
    if from_start:
        starting = list(_until_all_follow(new, len(set(growing))))
        stored = Reader(sources, hub).select(selection)
        chosen = selection.filter(stored.reader.clock)
        yield from _remarks(stored)
        yield from stored.records(halves=True)
        newest = f"SELECT request_id FROM all_records ORDER BY ended_s DESC LIMIT {REMEMBERED_IDS}"
        shown = {request_id for (request_id,) in stored.stream(newest)}
        new = chain(starting, new)
    elif labels := sorted(chosen.context.assumed_labels):
        yield FollowNotice(f"Treating {', '.join(labels)} as a label, since no field has that name")
    yield from _matching(new, chosen, shown)


def _until_all_follow(items: Iterator[Item | None], count: int) -> Iterator[Item | None]:
    while count:
        yield (item := next(items))
        count -= isinstance(item, FollowNotice) and item.text.startswith(FOLLOWING)


def _remarks(stored: Requests) -> Iterator[FollowNotice]:
    yield from map(FollowNotice, stored.remarks)
    yield from (FollowNotice(f"Warning: {text}", is_warning=True) for text in stored.missing.sentences())


def _matching(items: Iterator[Item | None], chosen: Filter, shown: set[str]) -> Iterator[Item | None]:
    key_ids: set[str | None] = set()
    for item in items:
        if item is None or isinstance(item, FollowNotice):
            yield item
            continue
        if item.get("key_id") not in key_ids:
            key_ids.add(item.get("key_id"))
            if others := chosen.other_secrets([item.get("key_id")]):
                yield FollowNotice(chosen.secret_problem(others), is_warning=True)
        if item["request_id"] not in shown and chosen.matches(item):
            yield item
