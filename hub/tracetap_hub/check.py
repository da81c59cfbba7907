"""Whether a dataset's folder meets the contribution spec."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tracetap_analysis.statistics import Tally
from tracetap_capture.scrub import Scrubber
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_hub.dataset import README_FILE, completed, verified_records
from tracetap_record import schema
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.card import Card, read_card
from tracetap_store.hub_folder import RECORDS_FILE, HubFolder, is_name
from tracetap_store.provenance import UNKNOWN
from tracetap_store.scratch import scratch_database

MAX_FAULTS = 20
_DERIVED_ITEMS = ("time_range", "request_count", "mean_input_length", "mean_output_length")


@dataclass(frozen=True, slots=True)
class Result:
    dataset: str
    faults: list[str]
    warnings: list[str]  # What a hub allows, but stops a dataset from being published.


def check_all(hub: HubFolder, given: list[str], progress: Progress = no_progress) -> list[Result]:
    """Each is a dataset's name, a dataset's folder, or a whole hub or publication. None means this hub."""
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
    """`name` is the one that its place in a hub gives it."""
    faults: list[str] = []
    warnings: list[str] = []
    try:
        card = read_card(folder)
        warnings = _warnings(card)
        faults += _card_faults(folder, card, name)
        if card.tier != "public" or (folder / RECORDS_FILE).exists():
            for problem in islice(_record_faults(folder, card), MAX_FAULTS):
                faults.append(problem)
    except TracetapError as error:
        faults.append(str(error))
    except FileNotFoundError as error:
        faults.append(f"{error.filename} is missing.")
    return Result(name or str(folder), faults, warnings)


def _warnings(card: Card) -> list[str]:
    tests = {
        "It is unfiltered, so it cannot be published.": not card.filtered,
        "Its licence is unknown, so only the internal tier takes it.": any(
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
    tally, latest, is_sound = Tally(with_strata=False), "", True
    with closing(scratch_database()) as ids:
        ids.execute("CREATE TABLE ids (id)")
        for line, record in enumerate(verified_records(folder, card), 1):
            wrong = schema.refusals(record)
            if wrong:
                is_sound = False
            else:
                tally.add(record)
                ids.execute("INSERT INTO ids VALUES (?)", (record["request_id"],))
                wrong = ["out of order"] * (record["timestamp"] < latest) + _unscrubbed(record, scrubber)
                latest = record["timestamp"]
            yield from (f"{RECORDS_FILE}, line {line}: {problem}." for problem in wrong)
        for (twice,) in ids.execute("SELECT id FROM ids GROUP BY id HAVING count(*) > 1"):
            yield f"Several records have the request_id {twice}."
    if is_sound and tally.requests:
        actual = completed(card, tally)
        differing = (
            item for item in _DERIVED_ITEMS if getattr(card, item) not in (None, getattr(actual, item))
        )
        yield from (f"The card's {item} is not that of the records." for item in differing)


def _unscrubbed(record: Record, scrubber: Scrubber) -> list[str]:
    record["scrubbed"] = None
    scrubber.record(record)
    found = record.get("scrubbed")
    return [f"text that is not scrubbed ({', '.join(found)})"] if found else []
