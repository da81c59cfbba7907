"""Adding a dataset: read, clean, write a draft, and commit it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from tracetap_hub import index
from tracetap_hub.adding import new_card
from tracetap_hub.adding.options import AddOptions
from tracetap_hub.cleaning import join, runners
from tracetap_hub.cleaning.cleaner import Cleaner, Job
from tracetap_hub.cleaning.selection import Pool, Selection
from tracetap_hub.dataset import rewrite_card, write_dataset
from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.fields import with_offsets_ms
from tracetap_record.keys import load_keys
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.record import Record
from tracetap_record.selection import PortableSelection
from tracetap_store.card import Card, read_card
from tracetap_store.data_info import describe_parts
from tracetap_store.hub_folder import CARD_FILE, HubFolder, checked_name
from tracetap_store.importers import RECORDS
from tracetap_store.inputs import is_dataset
from tracetap_store.reader import Reader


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
    reader = Reader(paths, hub.root, progress, options.reading)
    if empty := [place for place, parts in reader.places.items() if not parts]:
        raise TracetapError(f"{empty[0]} holds no captures and no data files.")
    chosen = options.selection.filter(reader.clock)
    parts, missing = reader.parts_during(chosen.period), reader.missing(chosen.period)
    infos = [describe_parts(place, group) for place, group in reader.places.items()]
    if others := chosen.other_secrets(manifest.key_id for manifest in reader.manifests(chosen.period)):
        report_bad_row(chosen.secret_problem(others))
    for sentence in filter(None, (chosen.describe_times(), *missing.sentences())):
        report_bad_row(sentence)
    earlier = [read_card(Path(place)) for place in reader.places if is_dataset(place)]
    pool = Pool(options.per_stratum, options.reading.seed) if name.startswith("samples/") else None
    with hub.draft() as draft:
        job = _job(name, options, draft.parent, PortableSelection.of(options.selection, chosen))
        cleaner = Cleaner(job)  # Refuses bad rules or a bad tokenizer before any work starts.
        if options.spark:
            lines = runners.clean_on_spark(parts, job, options.spark, progress)
        else:
            lines = runners.clean_here(parts, job, cleaner, draft.parent, progress)
        selection = Selection(job, pool, report_bad_row)
        is_imported = all(part.format != RECORDS.name for part in parts)
        records = tracked(
            _placed(selection.records(lines, draft.parent), name, is_imported), progress, "Writing"
        )
        written = write_dataset(
            draft, index.staging(draft, name, records), new_card.first_draft(name, infos, earlier, options)
        )
        if written is None:
            raise TracetapError(_why_empty(selection.counts))
        card = new_card.with_outcome(written, selection.counts, cleaner.tokenizer_name, options)
        card = new_card.with_missing(card, missing, earlier, selection.damaged_segments)
        rewrite_card(draft, card)
        return card, _commit(hub, draft, card, options.replaces)


def _job(name: str, options: AddOptions, scratch: Path, selection: PortableSelection | None) -> Job:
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
        selection=selection,
        allows_damage=options.allows_damage,
        model_version=options.model_version,
        logs=logs,
    )


def _placed(records: Iterable[Record], name: str, is_imported: bool) -> Iterator[Record]:
    """Set each record on the dataset's timeline. A pool has none."""
    for order, (offset_ms, record) in enumerate(with_offsets_ms(records)):
        if is_imported:
            record["arrival_order"] = order
        if name.startswith("samples/"):
            record.pop("offset_ms", None)
        else:
            record["offset_ms"] = offset_ms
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


def _why_empty(counts: Counter[str]) -> str:
    gone = ", ".join(f"{n:,} {step}" for step, n in counts.items() if step.startswith(("noise", "left out")))
    if not gone:
        return "The input holds no requests, so nothing was added."
    cure = " To keep noise and bots, add --no-filter." if "noise" in gone or "bot" in gone else ""
    return f"No request is left to add ({gone}).{cure}"
