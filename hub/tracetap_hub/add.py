"""Adding a dataset: read, clean, write a draft, and commit it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from tracetap_capture.errors import TracetapError, require_extra
from tracetap_capture.fields import arrival_s
from tracetap_capture.keys import load_keys
from tracetap_capture.progress import Progress, no_progress
from tracetap_capture.record import Record
from tracetap_capture.scrub import RULES_VERSION
from tracetap_hub import index
from tracetap_hub.card import Card, read_card
from tracetap_hub.cleaning import join, runners
from tracetap_hub.cleaning.cleaner import Cleaner, CleaningSettings, Job
from tracetap_hub.cleaning.filters import Thresholds
from tracetap_hub.cleaning.selection import Pool, Selection
from tracetap_hub.data import DataInfo, agreed, describe_parts
from tracetap_hub.dataset import rewrite_card, write_dataset
from tracetap_hub.folder import CARD_FILE, HubFolder, checked_name
from tracetap_hub.importers import RECORDS
from tracetap_hub.importers.context import ImportOptions
from tracetap_hub.inputs import is_dataset, locate, parts_of
from tracetap_hub.provenance import CLOSED_LICENCES, OWN, Source, spell_licence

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


@dataclass(frozen=True, slots=True)
class AddOptions:
    settings: CleaningSettings
    reading: ImportOptions = field(default_factory=ImportOptions)
    thresholds: Thresholds | None = field(default_factory=Thresholds)  # None leaves the dataset unfiltered
    logs: tuple[Path, ...] = ()
    log_columns: Mapping[str, str] = field(default_factory=dict)
    where: str | None = None
    per_stratum: int = 1000
    licence: str | None = None
    credit: str | None = None
    usage_limits: str | None = None
    model_version: str | None = None
    skips_bad_rows: bool = False
    replaces: bool = False
    spark: str | None = None


def add(
    hub: HubFolder,
    paths: list[str],
    name: str,
    options: AddOptions,
    progress: Progress = no_progress,
    report_bad_row: Callable[[str], None] = print,
) -> tuple[Card, bool]:
    """The dataset's card, and whether the hub changed: adding the same again does nothing."""
    require_extra("data", "matplotlib")
    name = checked_name(name)
    hub.place(name)
    places = [locate(path, hub.root) for path in paths]
    groups = [parts_of(place, options.reading) for place in places]
    parts, infos = [part for group in groups for part in group], list(map(describe_parts, places, groups))
    earlier = [read_card(Path(place)) for place in places if is_dataset(place)]
    pool = Pool(options.per_stratum, options.reading.seed) if name.startswith("samples/") else None
    with hub.draft() as draft:
        job = _job(name, options, draft.parent)
        cleaner = Cleaner(job)  # Refuses bad rules or a bad tokenizer before any work starts.
        if options.spark:
            lines = runners.clean_on_spark(parts, job, options.spark, progress)
        else:
            lines = runners.clean_here(parts, job, cleaner, draft.parent, progress)
        selection = Selection(job, pool, report_bad_row)
        is_imported = all(part.format != RECORDS.name for part in parts)
        records = _placed(selection.records(lines, draft.parent), name, is_imported, progress)
        written = write_dataset(
            draft, index.staging(draft, name, records), _card(name, infos, earlier, options)
        )
        if written is None:
            raise TracetapError(_why_empty(selection.counts))
        card = _with_outcome(written, selection.counts, cleaner.tokenizer_name, options)
        rewrite_card(draft, card)
        return card, _commit(hub, draft, card, options.replaces)


def _job(name: str, options: AddOptions, scratch: Path) -> Job:
    logs = scratch / "logs.sqlite" if options.logs else None
    if logs:
        join.build_table(list(options.logs), replace(options.reading, columns=options.log_columns), logs)
    return Job(
        keys=load_keys(options.reading.secret),
        settings=options.settings,
        scenario=name.split("/")[2],
        thresholds=options.thresholds,
        skips_bad_rows=options.skips_bad_rows,
        wants_strata=name.startswith("samples/"),
        where=options.where,
        model_version=options.model_version,
        logs=logs,
    )


def _placed(records: Iterable[Record], name: str, is_imported: bool, progress: Progress) -> Iterator[Record]:
    """Set each record on the dataset's timeline. A pool has none."""
    start_s = None
    for order, record in enumerate(records):
        if is_imported:
            record["arrival_order"] = order
        if name.startswith("samples/"):
            record.pop("offset_ms", None)
        else:
            at_s = arrival_s(record)
            start_s = at_s if start_s is None else start_s
            record["offset_ms"] = round((at_s - start_s) * 1000)
        if order % 1000 == 0:
            progress("Writing", order, None)
        yield record


def _commit(hub: HubFolder, draft: Path, card: Card, replaces: bool) -> bool:
    with hub.locked():
        if (hub.place(card.name) / CARD_FILE).exists() and not replaces:
            present = read_card(hub.place(card.name))
            stated = ("content_hash", "sources", "usage_limits", "filtered")
            if differing := [item for item in stated if getattr(present, item) != getattr(card, item)]:
                raise TracetapError(
                    f"{card.name} exists, and differs in its {differing[0].replace('_', ' ')}. "
                    "Choose another name, or add --replace."
                )
            return False
        index.commit(hub, draft, card.name)
        return True


def _card(name: str, infos: list[DataInfo], earlier: list[Card], options: AddOptions) -> Card:
    """What is known before the records have been seen."""
    sources = list(dict.fromkeys(_declared(source, options) for info in infos for source in info.sources))
    inherited = " ".join(dict.fromkeys(card.usage_limits or "" for card in earlier))
    manifests = [manifest for info in infos for manifest in info.manifests]
    notes = [note for card in earlier for note in card.notes]
    if lost := sum(sum(manifest.counts.lost.values()) for manifest in manifests):
        notes.append(f"The sidecars served {lost:,} more requests that they could not record.")
    if not all(manifest.complete for manifest in manifests):
        notes.append("A sidecar crashed during the capture, so some requests may be missing.")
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
            f"The {source.licence} terms forbid passing the data on, and --licence cannot lift them."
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


def _with_outcome(card: Card, counts: Counter[str], tokenizer: str | None, options: AddOptions) -> Card:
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
        "is pseudonymised, not anonymous: names in running text remain until it is published."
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


def _rank(step: str) -> int:
    return next(place for place, start in enumerate(_STEPS) if step.startswith(start))


def _why_empty(counts: Counter[str]) -> str:
    gone = ", ".join(f"{n:,} {step}" for step, n in counts.items() if step.startswith(("noise", "left out")))
    if not gone:
        return "The input holds no requests, so nothing was added."
    cure = " To keep noise and bots, add --no-filter." if "noise" in gone or "bot" in gone else ""
    return f"No request is left to add ({gone}).{cure}"
