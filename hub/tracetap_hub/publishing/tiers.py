"""The three tiers: which datasets each accepts, and how it changes their records and card."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from tracetap_capture.scrub import Scrubber
from tracetap_capture.settings.engine import ENGINE_FACTS
from tracetap_hub.publishing import whitelist
from tracetap_hub.publishing.free_text import remove_paths, without_path
from tracetap_hub.publishing.rekey import Rekeyer
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys
from tracetap_record.record import Record
from tracetap_store.card import Card
from tracetap_store.provenance import CLOSED_LICENCES, NON_COMMERCIAL_LICENCES, OPEN_LICENCES, OWN

MIN_AGGREGATED_REQUESTS = 5
MIN_LABEL_SHARE = 0.05


@dataclass(frozen=True, slots=True)
class Tier:
    name: str
    licences: tuple[str, ...] | None  # None accepts any licence that allows sharing
    terms: str


PUBLIC = Tier(
    "public",
    (OWN, *OPEN_LICENCES),
    "Open to anyone, under each dataset's licence and with its credit. It holds no user's text and no "
    "captured request.",
)
REGISTERED = Tier(
    "registered",
    (OWN, *OPEN_LICENCES, *NON_COMMERCIAL_LICENCES),
    "For registered readers, and for non-commercial research only. Do not pass it on, do not try to identify "
    "anyone, and delete it when the publisher asks. A source's own licence continues to apply.",
)
INTERNAL = Tier("internal", None, "For the publisher's own staff only. Do not pass it on.")
TIERS = {tier.name: tier for tier in (PUBLIC, REGISTERED, INTERNAL)}


def require_publishable(card: Card, tier: Tier) -> None:
    if not card.filtered:
        raise TracetapError(f"{card.name} is unfiltered. Add it again without --no-filter to publish it.")
    if missing := card.missing():
        raise TracetapError(f"The card of {card.name} is incomplete: it lacks {', '.join(missing)}.")
    for licence in {source.licence for source in card.sources} | set((card.licence or "").split(" and ")):
        if licence in CLOSED_LICENCES:
            raise TracetapError(f"{card.name} cannot be published: its licence, {licence}, forbids it.")
        if tier.licences and licence not in tier.licences:
            raise TracetapError(
                f"The {tier.name} tier does not accept {card.name}: its licence is {licence}. "
                "If you hold the rights, add it again with --licence."
            )
    if is_aggregated(card, tier) and (card.request_count or 0) < MIN_AGGREGATED_REQUESTS:
        raise TracetapError(
            f"{card.name} has under {MIN_AGGREGATED_REQUESTS} requests, so its statistics would reveal them."
        )


def is_aggregated(card: Card, tier: Tier) -> bool:
    """Whether only statistics may be published."""
    return tier is PUBLIC and not _is_open(card)


def published_records(
    records: Iterable[Record], card: Card, tier: Tier, scrubber: Scrubber, keys: Keys
) -> Iterator[Record]:
    if tier is INTERNAL:
        for record in records:
            scrubber.record(record)
            yield record
        return
    with closing(Rekeyer(keys, is_open=_is_open(card))) as rekeyer:
        for original in records:
            if _is_open(card) and _was_captured(original, card):
                raise TracetapError(f"{card.name} holds captured requests, which its card does not say.")
            record = whitelist.only(whitelist.PUBLIC if tier is PUBLIC else whitelist.REGISTERED, original)
            remove_paths(record)
            scrubber.record(record)
            yield rekeyer.rekeyed(record, original)


def aggregated_records(records: Iterable[Record], card: Card, scrubber: Scrubber) -> Iterator[Record]:
    """The records for statistics. Rare model names are hidden, since a user may have typed them."""
    floor = max(MIN_AGGREGATED_REQUESTS, MIN_LABEL_SHARE * (card.request_count or 0))
    versions = card.statistics.model_versions if card.statistics else {}
    for original in records:
        record = whitelist.only(whitelist.LOAD, original)
        if (label := record.get("model_version") or record.get("model")) and versions.get(label, 0) < floor:
            record["model_version"] = "other"
        record["model"] = None if record.get("model_version") else record.get("model")
        remove_paths(record)
        scrubber.record(record)
        yield record


def published_card(card: Card, tier: Tier, scrubbing_notes: str) -> Card:
    """The card's items that are not computed from records. Only the items listed here are published."""
    stated = {"scrubbing_notes": scrubbing_notes, "tier": tier.name}
    if tier is INTERNAL:
        return card.model_copy(update=stated | {"usage_limits": f"{tier.terms} {card.usage_limits}"})
    shows_engine = tier is PUBLIC and _is_open(card)
    return Card(
        name=card.name,
        usage_limits=f"{tier.terms} {card.usage_limits}" if tier is REGISTERED else card.usage_limits,
        tokenizer=card.tokenizer and without_path(card.tokenizer),
        seeds=card.seeds,
        licence=card.licence,
        sources=card.sources,
        filtered=card.filtered,
        thresholds=card.thresholds,
        cleaning=card.cleaning,
        engine_settings={k: v for k, v in card.engine_settings.items() if shows_engine and k in ENGINE_FACTS},
        sample_rate=card.sample_rate,
        notes=card.notes,
    ).model_copy(update=stated)


def _is_open(card: Card) -> bool:
    return all(source.is_open for source in card.sources)


def _was_captured(record: Record, card: Card) -> bool:
    """A replay's results are captured too, but they name the request that was replayed."""
    is_result = bool(record.get("replay_of")) and any(source.is_run for source in card.sources)
    return record.get("origin") not in ("imported", "synthetic") and not is_result
