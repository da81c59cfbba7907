"""The cleaning steps that need only one record. Local workers and Spark's executors both run them."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from tracetap_capture.noise import NoiseRules
from tracetap_capture.prefix import PrefixHasher
from tracetap_capture.scenario import infer_scenario
from tracetap_capture.scrub import RULES_VERSION, Scrubber
from tracetap_capture.sessions import history_of, new_session_id
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_capture.tokenizer import load_tokenizer
from tracetap_hub.cleaning.filters import Thresholds, bot_key, fault_flags, outlier_flags
from tracetap_hub.cleaning.join import EngineLogs
from tracetap_hub.cleaning.notices import Notice
from tracetap_hub.cleaning.validity import checked
from tracetap_hub.summary import json_line, summary_of
from tracetap_record import fields, lengths
from tracetap_record.keys import Keys
from tracetap_record.record import Record
from tracetap_record.selection import PortableSelection
from tracetap_store.importers.cells import BadRow, NoRequest
from tracetap_store.integrity import DamageError, matches_manifest
from tracetap_store.parts import Line, SegmentPart, SourcePart
from tracetap_store.record_lines import parse_line, sort_key

CHECKSUM_CHARS = 8
MAX_SUMMARY_BYTES = 2**20  # DuckDB refuses a line of 16 MiB.
_ADDED_AFTER_SCRUBBING = ("labels", "scenario", "model_version", "recount")  # by the sidecar, or by `Cleaner`
# What `selection` needs of a record, so that it never reads the text.
FACTS = {
    "place": "BIGINT",  # where the line is kept; the caller adds it
    "id": "STRING",  # the sort key, then a checksum that tells differing copies of a record apart
    "steps": "STRING",  # a JSON list of the steps that changed the record or left it out
    "has_line": "BOOLEAN",  # false if a step left it out, and then the columns below are null
    "arrival_s": "DOUBLE",
    "session_id": "STRING",
    "opening": "BIGINT",  # These two are for inferring a session where the record has none.
    "history": "STRING",
    "bot_key": "STRING",
    "wanted": "BOOLEAN",  # whether it matches --where
    "stratum": "STRING",  # null for a flagged record, which no sample pool takes
}

type Cleaned = tuple[dict[str, Any], bytes]
"""The `FACTS`, and a line with the record, a tab and its summary (blank if left out)."""


class Damaged(BadRow):
    """Takes the place of the lines of a segment that could not be read."""


class CleaningSettings(SelectionSettings, ScrubSettings):
    """The sidecar's own rules and patterns, from the same config file and variables."""


@dataclass(frozen=True, slots=True)
class SamplePool:
    per_stratum: int
    seed: int


@dataclass(frozen=True, slots=True)
class CleaningJob:
    """The settings of one `hub add`. It is pickled for other processes."""

    keys: Keys
    settings: CleaningSettings
    scenario: str  # for requests whose text suggests none
    thresholds: Thresholds | None  # None switches the noise rules and both filters off
    pool: SamplePool | None = None  # for a dataset of samples
    renumbers: bool = False  # Imported records get a new `arrival_order`.
    selection: PortableSelection | None = None
    model_version: str | None = None
    logs: Path | None = None


class Origin(NamedTuple):
    """Where a line comes from."""

    name: str
    is_scrubbed: bool  # by a sidecar with this release's rules, and unchanged since

    @classmethod
    def of(cls, part: SourcePart) -> "Origin":
        if (
            isinstance(part, SegmentPart)
            and part.manifest
            and part.manifest.scrub_rules_version == RULES_VERSION
        ):
            with suppress(FileNotFoundError), part.open() as file:
                return cls(part.name, matches_manifest(file, part.manifest))
        return cls(part.name, False)


class Cleaner:
    def __init__(self, job: CleaningJob) -> None:
        self._job, settings = job, job.settings
        self._noise = NoiseRules(settings)
        self._tokenizer = load_tokenizer(settings.tokenizer) if settings.tokenizer else None
        self._hasher = PrefixHasher(job.keys, self._tokenizer)
        self._logs = EngineLogs(job.logs) if job.logs else None
        self._scrubber = Scrubber(job.keys, settings)
        own_rules = (settings.scrub_patterns, settings.scrub_terms, settings.scrub_terms_file)
        self._scrubs_more = any(own_rules) or settings.content != "scrubbed" or bool(job.logs)
        # --where keeps whole conversations, while the other flags select single requests.
        self._is_wanted = job.selection and job.selection.filter(only_where=True).matches
        self._is_selected = job.selection and job.selection.filter(only_where=False).matches
        self.tokenizer_name = self._tokenizer.name if self._tokenizer else None

    def clean(self, origin: Origin, line: Line) -> Cleaned | Notice:
        try:
            return self._cleaned(checked(parse_line(*line)), origin.is_scrubbed)
        except Damaged as damage:
            return Notice("damage", str(damage))
        except NoRequest:
            return Notice("no request")
        except (BadRow, orjson.JSONEncodeError) as fault:
            return Notice("bad row", f"{origin.name}, line {line[0]}: {fault}")

    def _cleaned(self, record: Record, is_scrubbed: bool) -> Cleaned:
        key = sort_key(record)
        if self._is_selected and not self._is_selected(record):
            return _left_out(key, "left out: not selected")
        if self._job.thresholds and (rule := self._noise.match(record)):
            return _left_out(key, f"noise: {rule}")
        steps = self._apply_steps(record, is_scrubbed)
        facts: dict[str, Any] = {"has_line": True, "wanted": not self._is_wanted or self._is_wanted(record)}
        if not record.get("session_id") and record.get("messages"):
            steps.append("given a session")
            facts |= self._session_facts(record)
        record.pop("offset_ms", None)
        summary, body = summary_of(record), orjson.dumps(record)
        facts["id"] = (b"%b%0*x" % (key, CHECKSUM_CHARS, zlib.crc32(body))).decode()
        facts["steps"] = orjson.dumps(steps).decode()
        facts["arrival_s"], facts["session_id"] = fields.arrival_s(record), summary["session_id"] or None
        if self._job.thresholds:
            facts["bot_key"] = bot_key(record, self._job.thresholds)
        if self._job.pool and not summary["flagged"]:
            facts["stratum"] = lengths.stratum(*lengths.rough_tokens(record))
        if len(key) + len(encoded := json_line(summary)) > MAX_SUMMARY_BYTES:
            raise BadRow(f"its ids, names and flags should take under {MAX_SUMMARY_BYTES >> 20} MiB")
        return facts, b"\t".join((body, encoded))

    def _apply_steps(self, record: Record, is_scrubbed: bool) -> list[str]:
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
        if is_scrubbed and not self._needs_second_scrub(record, done):
            return done
        before = record.get("scrubbed")
        self._scrubber.record(record)
        return [*done, "scrubbed"] if record.get("scrubbed") != before else done

    def _needs_second_scrub(self, record: Record, steps: list[str]) -> bool:
        """Scrubbing is the slowest step, and the same rules find nothing new in a sidecar's record."""
        if self._scrubs_more or record.get("replay_of"):
            return True
        if not (steps or record.get("labels") or self._job.model_version):
            return False
        added = {name: record.get(name) for name in _ADDED_AFTER_SCRUBBING}
        scrubbed: Any = orjson.loads(orjson.dumps(added))
        self._scrubber.record(scrubbed)
        return bool(scrubbed != added)

    def _recount(self, record: Record) -> bool:
        """Count tokens. Imported text also gets its prefix hashes here, before it is scrubbed."""
        counted_by = (record.get("recount") or {}).get("tokenizer")
        if record.get("origin") == "imported" and not (record.get("prefix") or record.get("scrubbed")):
            if lengths.has_text(record):
                self._hasher.annotate(record)
        elif self._tokenizer and counted_by != self._tokenizer.name and lengths.has_text(record):
            record["recount"] = self._tokenizer.recount(record)
        return (record.get("recount") or {}).get("tokenizer") != counted_by

    def _session_facts(self, record: Record) -> dict[str, Any]:
        new_ids = [new_session_id(self._job.keys, record, is_first) for is_first in (False, True)]
        if history := history_of(record, _digest):
            return {"opening": history.opening, "history": orjson.dumps([tuple(history), new_ids]).decode()}
        record["session_id"] = new_ids[True]
        return {}


def lines_of(part: SourcePart) -> Iterator[Line]:
    try:
        yield from part.lines()
    except DamageError as error:
        yield 0, Damaged(str(error))


def _left_out(key: bytes, step: str) -> Cleaned:
    steps = orjson.dumps([step]).decode()
    return {"id": key.decode() + "0" * CHECKSUM_CHARS, "steps": steps, "has_line": False}, b"\n"


def _digest(value: object) -> int:
    """Like `hash`, but the same in every process."""
    digest = hashlib.blake2b(orjson.dumps(value), digest_size=8).digest()
    return int.from_bytes(digest, signed=True) if value else 0
