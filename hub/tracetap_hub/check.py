"""Checking that a dataset's folder meets the contribution spec."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile

import orjson

from tracetap_capture.scrub import Scrubber
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_hub.card_statistics import CardStatistics
from tracetap_hub.dataset import README_FILE, verified_records
from tracetap_hub.summary import json_line, summary_of
from tracetap_record import schema
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.card import Card, read_card
from tracetap_store.hub_folder import RECORDS_FILE, HubFolder, is_name
from tracetap_store.provenance import UNKNOWN

MAX_FAULTS = 20
_DERIVED_ITEMS = ("time_range", "request_count", "mean_input_length", "mean_output_length")


@dataclass(frozen=True, slots=True)
class Result:
    dataset: str
    faults: list[str]
    warnings: list[str]  # Allowed in a hub, but they limit publishing.


def check_all(hub: HubFolder, given: list[str], progress: Progress = no_progress) -> list[Result]:
    """`given` has dataset names, dataset folders, hubs or publications. If empty, check this hub."""
    datasets: list[tuple[Path, str | None]] = []
    if not given:
        hub.require()
    for entry in given or [str(hub.root)]:
        if (other := HubFolder(Path(entry))).exists():
            datasets += [(other.root / name, name) for name in other.names()]
        else:
            datasets.append(
                (Path(entry), None) if Path(entry).is_dir() else (hub.find(entry), entry.rstrip("/"))
            )
    results: list[Result] = []
    for folder, name in datasets:
        progress("Checking", len(results), len(datasets))
        results.append(_check(folder, name))
    return results


def _check(folder: Path, name: str | None) -> Result:
    """`name` is the folder's path within a hub, if it is in one."""
    faults: list[str] = []
    warnings: list[str] = []
    try:
        card = read_card(folder)
        warnings = _warnings(card)
        faults += _card_faults(folder, card, name)
        if card.tier != "public" or (folder / RECORDS_FILE).exists():
            for problem in islice(_record_faults(folder, card), MAX_FAULTS):
                faults.append(problem)
    except (TracetapError, orjson.JSONEncodeError) as error:
        faults.append(str(error))
    except FileNotFoundError as error:
        faults.append(f"{error.filename} is missing.")
    return Result(name or str(folder), faults, warnings)


def _warnings(card: Card) -> list[str]:
    tests = {
        "It is unfiltered, so it cannot be published.": not card.filtered,
        "Its licence is unknown, so it can be published only in the internal tier.": any(
            s.licence == UNKNOWN for s in card.sources
        ),
    }
    return [warning for warning, applies in tests.items() if applies]


def _card_faults(folder: Path, card: Card, name: str | None) -> Iterator[str]:
    if missing := card.missing():
        yield f"The card lacks {', '.join(missing)}."
    if not is_name(card.name) or card.name != (name or card.name):
        yield f"The card's name is '{card.name}', not {name or 'KIND/SOURCE/SCENARIO/DATE'}."
    yield from (f"{file} is missing." for file in (README_FILE, *card.plots) if not (folder / file).is_file())


def _record_faults(folder: Path, card: Card) -> Iterator[str]:
    scrubber = Scrubber(Keys("only whether anything is found matters"), ScrubSettings.model_validate({}))
    latest, all_valid = "", True
    with TemporaryFile() as summaries:
        for line, record in enumerate(verified_records(folder, card), 1):
            wrong = schema.refusals(record)
            if wrong:
                all_valid = False
            else:
                summaries.write(json_line(summary_of(record)))
                wrong = ["out of order"] * (record["timestamp"] < latest) + _unscrubbed(record, scrubber)
                latest = record["timestamp"]
            yield from (f"{RECORDS_FILE}, line {line}: {problem}." for problem in wrong)
        collected = CardStatistics(summaries)
    for (twice,) in collected.stream(
        "SELECT request_id FROM summaries GROUP BY 1 HAVING count(*) > 1 ORDER BY 1"
    ):
        yield f"Several records have the request_id {twice}."
    if all_valid and collected.requests:
        actual = collected.filled(card)
        differing = (
            item for item in _DERIVED_ITEMS if getattr(card, item) not in (None, getattr(actual, item))
        )
        yield from (f"The card's {item} does not match the records." for item in differing)


def _unscrubbed(record: Record, scrubber: Scrubber) -> list[str]:
    record["scrubbed"] = None
    scrubber.record(record)
    found = record.get("scrubbed")
    return [f"text that is not scrubbed ({', '.join(found)})"] if found else []
