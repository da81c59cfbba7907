"""Adding a dataset: read, clean, write a draft, and commit it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from tracetap_hub import index
from tracetap_hub.adding import new_card
from tracetap_hub.adding.options import AddOptions
from tracetap_hub.cleaning import join
from tracetap_hub.cleaning.cleaner import Cleaner, CleaningJob, SamplePool
from tracetap_hub.cleaning.local import build_locally
from tracetap_hub.cleaning.notices import StepCounts
from tracetap_hub.cleaning.spark import build_on_spark
from tracetap_hub.dataset import rewrite_card
from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.keys import load_keys
from tracetap_record.progress import Progress, no_progress
from tracetap_record.selection import PortableSelection
from tracetap_store.card import Card, read_card
from tracetap_store.data_info import describe_parts
from tracetap_store.hub_folder import CARD_FILE, HubFolder, checked_name
from tracetap_store.importers import RECORDS
from tracetap_store.inputs import is_dataset
from tracetap_store.parts import SourcePart
from tracetap_store.reader import Reader


def add(
    hub: HubFolder,
    paths: list[str],
    name: str,
    options: AddOptions,
    progress: Progress = no_progress,
    warn: Callable[[str], None] = print,
) -> tuple[Card, bool]:
    """Return the dataset's card, and whether the hub changed. Adding the same input again does nothing."""
    require_extra("data", "matplotlib", "jsonschema_rs")
    name = checked_name(name)
    hub.place(name)
    reader = Reader(paths, hub.root, progress, options.reading)
    if empty := [place for place, parts in reader.places.items() if not parts]:
        raise TracetapError(f"{empty[0]} holds no captures and no data files.")
    chosen = options.selection.filter(reader.clock)
    parts, missing = reader.parts_during(chosen.period), reader.missing(chosen.period)
    infos = [describe_parts(place, group) for place, group in reader.places.items()]
    if others := chosen.other_secrets(manifest.key_id for manifest in reader.manifests(chosen.period)):
        warn(chosen.secret_problem(others))
    for sentence in filter(None, (chosen.describe_times(), *missing.sentences())):
        warn(sentence)
    earlier = [read_card(Path(place)) for place in reader.places if is_dataset(place)]
    steps = StepCounts(warn, options.skips_bad_rows, options.allows_damage)
    card = new_card.first_draft(name, infos, earlier, options)
    with hub.draft() as draft:
        job = _job(name, options, parts, draft.parent, PortableSelection.of(options.selection, chosen))
        cleaner = Cleaner(job)  # Refuses bad rules or a bad tokenizer before any work starts.
        if options.spark:
            written = build_on_spark(parts, job, draft, card, steps, progress, options.spark)
        else:
            written = build_locally(parts, job, draft, card, steps, progress, cleaner)
        if written is None:
            raise TracetapError(_why_empty(+steps.counts))
        card = new_card.with_outcome(written, steps.counts, cleaner.tokenizer_name, options)
        card = new_card.with_missing(card, missing, earlier, steps.damaged_segments)
        rewrite_card(draft, card)
        return _commit(hub, draft, card, options.replaces)


def _job(
    name: str,
    options: AddOptions,
    parts: list[SourcePart],
    scratch: Path,
    selection: PortableSelection | None,
) -> CleaningJob:
    logs = scratch.absolute() / "logs.sqlite" if options.logs else None
    if logs:
        join.build_table(list(options.logs), replace(options.reading, columns=options.log_columns), logs)
    return CleaningJob(
        keys=load_keys(options.reading.secret),
        settings=options.settings,
        scenario=name.split("/")[2],
        thresholds=options.thresholds,
        pool=SamplePool(options.per_stratum, options.reading.seed) if name.startswith("samples/") else None,
        renumbers=all(part.format != RECORDS.name for part in parts),
        selection=selection,
        model_version=options.model_version,
        logs=logs,
    )


def _commit(hub: HubFolder, draft: Path, card: Card, replaces: bool) -> tuple[Card, bool]:
    with hub.locked():
        if (hub.place(card.name) / CARD_FILE).exists() and not replaces:
            present = read_card(hub.place(card.name))
            stated = ("content_hash", "sources", "usage_limits", "filtered")
            if differing := [item for item in stated if getattr(present, item) != getattr(card, item)]:
                raise TracetapError(
                    f"{card.name} exists, and differs in its {differing[0].replace('_', ' ')}. "
                    "Choose another name, or add --replace."
                )
            return present, False
        index.commit(hub, draft, card.name)
        return card, True


def _why_empty(counts: Counter[str]) -> str:
    removed = ", ".join(
        f"{n:,} {step}" for step, n in sorted(counts.items()) if step.startswith(("noise", "left out"))
    )
    if not removed:
        return "The input holds no requests, so nothing was added."
    hint = " To keep noise and bots, add --no-filter." if "noise" in removed or "bot" in removed else ""
    return f"No request is left to add ({removed}).{hint}"
