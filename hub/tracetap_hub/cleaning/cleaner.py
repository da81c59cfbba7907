"""The steps that need only one record. They are the same code in this process, in a worker and on Spark."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson

from tracetap_capture.noise import NoiseRules
from tracetap_capture.prefix import PrefixHasher
from tracetap_capture.scenario import infer_scenario
from tracetap_capture.scrub import Scrubber
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_capture.tokenizer import load_tokenizer
from tracetap_hub.cleaning.filters import Thresholds, fault_flags, flood_mark, outlier_flags
from tracetap_hub.cleaning.join import EngineLogs
from tracetap_record import fields, lengths
from tracetap_record.keys import Keys
from tracetap_record.record import Record
from tracetap_record.schema import first_fault
from tracetap_record.selection import PortableSelection
from tracetap_store.importers.cells import MAX_COUNT, BadRow, NoRequest
from tracetap_store.inputs import Line, parse_line, sort_key

# Lines that hold no record start with this, which sorts before every key.
NOTICE = b"!"


class Damaged(BadRow):
    """Stands for the part of a segment that could not be read."""


class CleaningSettings(SelectionSettings, ScrubSettings):
    """The sidecar's own rules and patterns, from the same config file and variables."""


@dataclass(frozen=True, slots=True)
class Job:
    """All that a `Cleaner` is made from. It travels to other processes."""

    keys: Keys
    settings: CleaningSettings
    scenario: str  # for requests that show none
    thresholds: Thresholds | None  # None switches the noise rules and both filters off
    skips_bad_rows: bool = False
    wants_strata: bool = False
    selection: PortableSelection | None = None
    allows_damage: bool = False
    model_version: str | None = None
    logs: Path | None = None


class Facts(NamedTuple):
    """What `selection` needs of a record, so that it need not parse it."""

    done: list[str]  # the steps that did something to it
    timestamp: str = ""
    session_id: str | None = None
    has_messages: bool = False
    flood: str | None = None
    is_wanted: bool = True
    stratum: str | None = None  # None for a flagged record, which no pool takes


class Cleaner:
    def __init__(self, job: Job) -> None:
        self._job, settings = job, job.settings
        self._noise = NoiseRules(settings)
        self._tokenizer = load_tokenizer(settings.tokenizer) if settings.tokenizer else None
        self._hasher = PrefixHasher(job.keys, self._tokenizer)
        self._logs = EngineLogs(job.logs) if job.logs else None
        self._scrubber = Scrubber(job.keys, settings)
        # --where keeps whole conversations, while the other flags select single requests.
        self._is_wanted = job.selection and job.selection.filter(only_where=True).matches
        self._is_selected = job.selection and job.selection.filter(only_where=False).matches
        self.tokenizer_name = self._tokenizer.name if self._tokenizer else None

    def clean(self, file: str, line: Line) -> bytes:
        """One line of key, facts and record, between tabs. Noise has no record, and a bad row is a notice."""
        try:
            return self._cleaned(_valid(parse_line(*line)))
        except Damaged as damage:
            return notice({"damage": str(damage)})
        except NoRequest:
            return notice(None)
        except (BadRow, orjson.JSONEncodeError) as fault:
            return notice([file, f"{line[0]:020}", str(fault)])

    def _cleaned(self, record: Record) -> bytes:
        key = sort_key(record)
        if self._is_selected and not self._is_selected(record):
            return b"%b\t%b\t\n" % (key, orjson.dumps(tuple(Facts(["left out: not selected"]))))
        if self._job.thresholds and (rule := self._noise.match(record)):
            return b"%b\t%b\t\n" % (key, orjson.dumps(tuple(Facts([f"noise: {rule}"]))))
        facts = self._facts(record, self._apply_steps(record))
        return b"%b\t%b\t%b\n" % (key, orjson.dumps(tuple(facts)), orjson.dumps(record))

    def _apply_steps(self, record: Record) -> list[str]:
        done = ["recounted"] if self._recount(record) else []
        if self._logs:
            done.append("joined" if self._logs.join(record) else "not joined")
        if not record.get("scenario"):
            record["scenario"] = infer_scenario(record) or self._job.scenario
            done.append("given a scenario")
        if self._job.model_version and not record.get("model_version"):
            record["model_version"] = self._job.model_version
        limits = self._job.thresholds
        for flag in fault_flags(record) + (outlier_flags(record, limits) if limits else []):
            fields.add_flag(record, flag)
            done.append(f"flagged: {flag}")
        before = record.get("scrubbed")
        self._scrubber.record(record)
        return [*done, "scrubbed"] if record.get("scrubbed") != before else done

    def _recount(self, record: Record) -> bool:
        """Imported text is still raw here, so this is also the moment for its prefix hashes."""
        counted_by = (record.get("recount") or {}).get("tokenizer")
        if record.get("origin") == "imported" and not (record.get("prefix") or record.get("scrubbed")):
            if lengths.has_text(record):
                self._hasher.annotate(record)
        elif self._tokenizer and counted_by != self._tokenizer.name and lengths.has_text(record):
            record["recount"] = self._tokenizer.recount(record)
        return (record.get("recount") or {}).get("tokenizer") != counted_by

    def _facts(self, record: Record, done: list[str]) -> Facts:
        limits = self._job.thresholds
        return Facts(
            done,
            record["timestamp"],
            record.get("session_id"),
            bool(record.get("messages")),
            flood_mark(record, limits) if limits else None,
            self._is_wanted(record) if self._is_wanted else True,
            lengths.stratum(record) if self._job.wants_strata and not fields.is_flagged(record) else None,
        )


def notice(content: dict[str, str] | list[str] | str | None) -> bytes:
    """None for a row without a request, file, line and fault for a bad one, or why a file was unreadable."""
    return NOTICE + json.dumps(content).encode() + b"\n"  # A file's name need not be UTF-8, as orjson wants.


def _valid(record: Record) -> Record:
    if fault := first_fault(record):
        raise BadRow(fault)
    if max(lengths.rough_tokens(record)) > MAX_COUNT:
        raise BadRow("its token counts should be below 2^31")
    return record
