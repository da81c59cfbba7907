"""Publishing a dataset into one tier's folder, which is laid out like a hub and can be served as it is."""

import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryFile

from tracetap_capture.scrub import RULES_VERSION, Scrubber
from tracetap_hub import index
from tracetap_hub.card_statistics import CardStatistics
from tracetap_hub.cleaning.cleaner import CleaningSettings
from tracetap_hub.copies import note_copy
from tracetap_hub.dataset import verified_records, write_card, write_dataset
from tracetap_hub.publishing import catalogue, tiers
from tracetap_hub.publishing.free_text import FreeText
from tracetap_hub.publishing.tiers import PUBLIC, REGISTERED, TIERS, Tier
from tracetap_hub.summary import entry_of, json_line, summary_of
from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.keys import Keys, load_keys
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.record import Record
from tracetap_store.access import open_to_everyone
from tracetap_store.card import Card, TimeRange, read_card
from tracetap_store.hub_folder import HubFolder


def publish(
    hub: HubFolder,
    name: str,
    tier_name: str,
    out: Path,
    settings: CleaningSettings,
    progress: Progress = no_progress,
    confirm: Callable[[dict[str, list[str]]], bool] = lambda _: True,
) -> Card:
    """Return the published card. With `content: none` in the settings, the text is left out.

    `confirm` gets the free-text values by field before anything is exposed, and returns whether to go on.
    """
    require_extra("data", "matplotlib", "jinja2")
    if not (tier := TIERS.get(tier_name.lower())):
        raise TracetapError(f"No tier '{tier_name}'. Choose from: {', '.join(TIERS)}.")
    folder = hub.find(name)
    card = read_card(folder).model_copy(update={"name": name.removesuffix("/")})
    tiers.require_publishable(card, tier)
    hub.refuse_inside(out)
    catalogue.refuse_other_contents(out, tier)
    keys = load_keys(settings.secret)
    had_text = not card.statistics or card.statistics.with_text > 0
    keeps_text = had_text and tier is not PUBLIC and settings.content == "scrubbed"
    scrubber = _scrubber(keys, settings, keeps_text=keeps_text)
    base_card = tiers.published_card(card, tier, _scrubbing_notes(tier, had_text, keeps_text))
    records = tracked(verified_records(folder, card), progress, "Publishing", card.request_count)
    target = HubFolder(out)
    free_text, new_parents = FreeText(), [parent for parent in out.parents if not parent.exists()]
    with target.draft() as draft:
        if tiers.is_aggregated(card, tier):
            published = _write_statistics(draft, tiers.aggregated_records(records, card, scrubber), base_card)
        else:
            # The same input gives the same bytes, and no two publications share a key.
            own_keys = Keys(
                keys.derive(f"publish/{tier.name}/{keeps_text}/{card.name}/{card.content_hash}").hex()
            )
            records = tiers.published_records(records, card, tier, scrubber, own_keys)
            written = write_dataset(draft, map(entry_of, free_text.gathering(records)), base_card)
            assert written
            published = written
        free_text.add(published.model_dump(), "card")
        if not confirm(free_text.by_field()):
            return published
        if not tiers.is_aggregated(card, tier) and os.access(hub.root, os.W_OK):
            note_copy(hub, out / card.name, "publication", card)
        with target.locked():
            catalogue.mark_tier(out, tier)
            index.discard(target)  # An index left by an earlier query may list erased records.
            target.commit(draft, card.name)
            catalogue.write(target)
    for parent in new_parents if tier is PUBLIC else ():
        open_to_everyone(parent)
    return published


def _scrubber(keys: Keys, settings: CleaningSettings, *, keeps_text: bool) -> Scrubber:
    if not keeps_text:
        return Scrubber(keys, settings.model_copy(update={"content": "none"}))
    try:
        return Scrubber(keys, settings, names=True)
    except TracetapError as error:
        raise TracetapError(f"{str(error).rstrip('.')}. Or publish with --no-text.") from None


def _scrubbing_notes(tier: Tier, had_text: bool, keeps_text: bool) -> str:
    if keeps_text:
        text = (
            f"All text was scanned by rules (version {RULES_VERSION}) and by a name model, and what they "
            "found was replaced by placeholders. Both miss things: it is pseudonymised, not anonymous."
        )
    else:
        text = "All text was left out." if had_text else "There is no text, only times and sizes."
    if tier is REGISTERED:
        text += " Ids are new. Placeholders, and hashes of hidden text, hold only within a conversation."
    return text


def _write_statistics(folder: Path, records: Iterator[Record], card: Card) -> Card:
    """Write a card without records, and without the exact time of any request."""
    with TemporaryFile() as summaries:  # Their ids and times stay out of the publication's folder.
        summaries.writelines(json_line(summary_of(record)) for record in records)
        collected = CardStatistics(summaries)
    card = collected.filled(card)
    assert card.time_range
    assert card.statistics
    card.time_range = TimeRange(start=card.time_range.start[:10], end=card.time_range.end[:10])
    card.content_hash = f"sha256:{hashlib.sha256(card.statistics.model_dump_json().encode()).hexdigest()}"
    card.notes = [*card.notes, "Statistics only: the requests themselves are not public."]
    return write_card(folder, card, collected, with_load=False)
