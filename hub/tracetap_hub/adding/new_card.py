"""The parts of a new dataset's card that are not computed from its records."""

from collections import Counter
from dataclasses import asdict, replace

from tracetap_capture.scrub import RULES_VERSION
from tracetap_hub.adding.options import AddOptions
from tracetap_record.errors import TracetapError
from tracetap_store.card import Card
from tracetap_store.data_info import DataInfo, agreed
from tracetap_store.missing import Missing
from tracetap_store.provenance import CLOSED_LICENCES, OWN, Source, spell_licence

_STEPS = (
    "read",
    "noise",
    "recounted",
    "joined",
    "not joined",
    "scrubbed",
    "given",
    "flagged",
    "left out",
    "kept",
)


def first_draft(name: str, infos: list[DataInfo], earlier: list[Card], options: AddOptions) -> Card:
    """The card as it is known before any record is read."""
    sources = list(dict.fromkeys(_declared(source, options) for info in infos for source in info.sources))
    inherited = " ".join(dict.fromkeys(card.usage_limits or "" for card in earlier))
    manifests = [manifest for info in infos for manifest in info.manifests]
    notes = [note for card in earlier for note in card.notes]
    if len({manifest.key_id for manifest in manifests} - {None}) > 1:
        notes.append("The captures used different secrets, so their hashes do not match one another.")
    return Card(
        name=name,
        usage_limits=options.usage_limits or inherited or _usage_limits(sources),
        tokenizer=next((card.tokenizer for card in earlier), None),
        seeds={purpose: seed for card in earlier for purpose, seed in card.seeds.items()},
        licence=" and ".join(sorted({source.licence for source in sources})),
        sources=sources,
        filtered=options.thresholds is not None,
        thresholds=asdict(options.thresholds) if options.thresholds else {},
        engine_settings=agreed([info.engine_settings for info in infos]),
        sample_rate=min(info.sample_rate for info in infos),
        notes=notes,
    )


def _declared(source: Source, options: AddOptions) -> Source:
    licence = spell_licence(options.licence) if options.licence else source.licence
    if source.licence in CLOSED_LICENCES and licence != source.licence:
        raise TracetapError(
            f"The {source.licence} terms forbid passing the data on, and --licence cannot change that."
        )
    return source.model_copy(update={"licence": licence, "credit": options.credit or source.credit})


def _usage_limits(sources: list[Source]) -> str:
    def limit(source: Source) -> str:
        if source.licence in CLOSED_LICENCES:
            return f"Do not pass this on: the {source.licence} terms forbid it."
        if source.is_open:
            return (
                "Generated load; no user's data."
                if source.licence == OWN
                else f"Credit the source, under {source.licence}."
            )
        if source.licence == OWN or source.origin == "captured":
            return "For research on serving systems only. Do not try to identify anyone."
        return f"The licence is {source.licence}: check the source's terms before any use outside your team."

    return " ".join(dict.fromkeys(map(limit, sources)))


def with_outcome(card: Card, counts: Counter[str], tokenizer: str | None, options: AddOptions) -> Card:
    assert card.statistics
    seeds, notes = dict(card.seeds), list(card.notes)
    if "simulated_arrival" in card.statistics.flags:
        seeds.setdefault("arrivals", options.reading.seed)
    if card.name.startswith("samples/"):
        seeds["samples"] = options.reading.seed
    if card.name.startswith("logs/") and not card.statistics.with_server_metrics:
        notes.append("No request has server metrics. Add engine logs or spans with --join.")
    if bad := counts["left out: bad row"]:
        notes.append(f"Bad rows left out of the source: {bad:,}.")
    steps = {"read": 0, "noise": 0, "recounted": 0, "joined": 0, "scrubbed": 0, "left out: duplicate": 0}
    steps |= {
        "left out: bot": 0,
        **counts,
        "noise": sum(n for s, n in counts.items() if s.startswith("noise")),
    }
    scrubbing = (
        f"Personal data and secrets were replaced by placeholders (rules version {RULES_VERSION}). The text "
        "is pseudonymised, not anonymous: the rules miss some names and values."
    )
    outcome = {
        "scrubbing_notes": scrubbing
        if card.statistics.with_text
        else "There is no text, only times and sizes.",
        "tokenizer": tokenizer or card.tokenizer,
        "seeds": seeds,
        "notes": notes,
        "cleaning": dict(sorted(steps.items(), key=lambda step: (_rank(step[0]), step[0]))),
    }
    return card.model_copy(update=outcome)


def with_missing(card: Card, missing: Missing, earlier: list[Card], damaged_segments: int) -> Card:
    """Cards are shared, so they count damaged files without naming them."""
    damage = [text for one in earlier if one.missing_requests for text in one.missing_requests.damage]
    if damaged_segments:
        damage.append(f"Damaged segments whose records are partly or wholly missing: {damaged_segments:,}.")
    missing = replace(missing, damage=damage)
    if not (sentences := missing.sentences()):
        return card
    notes = list(dict.fromkeys([*sentences, *card.notes]))
    return card.model_copy(update={"missing_requests": missing, "notes": notes})


def _rank(step: str) -> int:
    return next(place for place, start in enumerate(_STEPS) if step.startswith(start))
