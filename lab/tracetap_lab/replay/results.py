"""From receipts to records, by the capture's own code, and into a folder that is valid DATA."""

import re
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from tracetap_analysis.reports.overview import Overview
from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import Values
from tracetap_analysis.tally import failure_kind
from tracetap_capture.builder import RecordBuilder
from tracetap_capture.dialects import parse_reply
from tracetap_capture.exchange import Exchange
from tracetap_capture.scrub import RULES_VERSION
from tracetap_capture.selection import LeftOut
from tracetap_capture.settings import Settings
from tracetap_exporters.open_segment import Line, OpenSegment
from tracetap_lab.replay.connection import MAX_REPLY_BYTES
from tracetap_lab.replay.jobs import Fleet, Job
from tracetap_lab.replay.orders import Receipt
from tracetap_lab.replay.selection import MAX_NAMED_REQUESTS
from tracetap_record import fields
from tracetap_record.keys import load_keys
from tracetap_record.record import Record
from tracetap_record.transcript import turn_text
from tracetap_store.jsonl import encode_record
from tracetap_store.manifest import Counts, EngineFacts, Manifest
from tracetap_store.segment_format import new_stem
from tracetap_store.store import FolderStore

CONTEXT_OVERFLOW = "context_overflow"
_PAST_CONTEXT = re.compile(r"context (length|size|window)|max_model_len|maximum model length|too long", re.I)
_UNIX_MINUS_MONOTONIC_S = time.time() - time.monotonic()


def _exchange(job: Job, receipt: Receipt) -> Exchange:
    """It arrives at its scheduled time, so every latency includes any lag in sending."""
    return Exchange(
        arrival_order=job.number,
        arrived_at=receipt.due + _UNIX_MINUS_MONOTONIC_S,
        trace_id=job.trace_id,
        path=job.path,
        request_headers=job.target.headers | {"x-session-id": job.request.session or job.trace_id},
        request_body=job.body,
        sent_s=receipt.sent_s,
        status=receipt.status,
        reply_headers=receipt.headers,
        chunks=receipt.chunks,
        chunk_times_s=receipt.chunk_times_s,
        reply_too_large=receipt.is_too_large,
        ended_s=receipt.ended_s,
        ending=receipt.ending,
    )


def live_reply(job: Job, receipt: Receipt) -> tuple[str | None, int]:
    """The reply's text and tokens, if a later turn can repeat it."""
    reply = parse_reply(_exchange(job, receipt), MAX_REPLY_BYTES)
    completion = reply.completion
    if reply.error or completion.get("reasoning"):
        return None, 0
    tokens = (completion.get("usage") or {}).get("completion_tokens") or job.output_tokens
    return turn_text(completion) or None, min(tokens, job.output_tokens)


def _is_past_context(job: Job, receipt: Receipt) -> bool:
    """By the reply itself, since a record without text has lost the engine's words."""
    error = parse_reply(_exchange(job, receipt), MAX_REPLY_BYTES).error or {}
    return bool(_PAST_CONTEXT.search(error.get("message") or ""))


class Recorder:
    def __init__(self, fleet: Fleet) -> None:
        keys, self.instance = load_keys(), f"replay-{secrets.token_hex(3)}"
        self._fleet, self._keys = fleet, keys
        # Generated words are not worth storing. A real prompt's reply is scrubbed like any other.
        self._builders = {
            True: self._builder(content="none", scrub_cache="1MiB"),
            False: self._builder(content="scrubbed", scrub_cache="16MiB"),
        }

    def _builder(self, **given: str) -> RecordBuilder:
        settings = Settings.model_validate({"upstream": self._fleet.targets[0].url, **given})
        return RecordBuilder(settings, self._keys, self.instance, keep_all=True)

    def record(self, job: Job, receipt: Receipt) -> Record:
        record = self._builders[job.is_generated].build(_exchange(job, receipt), job.target.engine)
        assert not isinstance(record, LeftOut)
        original = job.request.record
        record["replay_of"] = original["request_id"]
        # Whose request it was carries over, so that grouping works and `erase` finds this copy too.
        record["client"], record["scenario"] = original.get("client"), original.get("scenario")
        record["session_id"] = original.get("session_id") or record.get("session_id")
        record["timing"] = timing = fields.timing(record)
        timing["send_lag_ms"] = None if receipt.sent_s is None else round(receipt.sent_s * 1000, 3)
        if job.turn_wait_s:
            timing["turn_wait_ms"] = round(job.turn_wait_s * 1000, 3)
        if len(self._fleet.targets) > 1:
            record["engine"] = (record.get("engine") or {}) | {"replica": job.target.url}
        if job.is_generated:
            fields.add_flag(record, "generated_prompt")
        if error := record.get("error"):
            error["message"] = receipt.problem or error.get("message")
            if _is_past_context(job, receipt):
                error["kind"] = CONTEXT_OVERFLOW
        return record

    def open_segment(self, folder: Path) -> OpenSegment:
        engine = self._fleet.targets[0].engine
        template = Manifest(
            instance=self.instance,
            content="scrubbed",
            sample_rate=1,
            key_id=self._keys.key_id,
            scrub_rules_version=RULES_VERSION,
            engine=EngineFacts.model_validate(engine, from_attributes=True) if engine else None,
        )
        return OpenSegment(FolderStore(folder), new_stem(datetime.now(UTC), self.instance, 0), template)


@dataclass(slots=True)
class Fidelity:
    """How close the run came to what was asked for."""

    unforced: int = 0  # requests whose output length was not forced
    counted: int = 0  # good replies with token counts; the next three are about these
    other_output_length: int = 0
    asked_prompt_tokens: int = 0
    got_prompt_tokens: int = 0
    recorded_cached_tokens: int = 0
    recorded_cacheable_tokens: int = 0
    refused_for_context: list[str] = field(default_factory=list)
    error_messages: dict[str, str] = field(default_factory=dict)  # the first of each kind
    model_versions: Counter[str] = field(default_factory=Counter)
    turn_waits_ms: Values = field(default_factory=Values)

    def add(self, job: Job, record: Record) -> None:
        original, error = fields.usage(job.request.record), record.get("error")
        self.unforced += not job.is_forced
        if job.turn_wait_s:
            self.turn_waits_ms.add(job.turn_wait_s * 1000)
        if (cached := original.get("cached_tokens")) is not None:
            self.recorded_cached_tokens += cached
            self.recorded_cacheable_tokens += job.request.prompt_tokens
        if version := record.get("model_version"):
            self.model_versions[version] += 1
        prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
        if error:
            self.error_messages.setdefault(failure_kind(record), error.get("message") or "")
            if error.get("kind") == CONTEXT_OVERFLOW and len(self.refused_for_context) < MAX_NAMED_REQUESTS:
                self.refused_for_context.append(job.request.record["request_id"])
        elif prompt is not None and output is not None:
            self.counted += 1
            if job.is_forced or not job.target.abilities.forces_length:
                self.other_output_length += output != job.output_tokens * len(fields.choices(record))
            self.asked_prompt_tokens += job.asked_prompt_tokens or prompt
            self.got_prompt_tokens += prompt


class Results:
    """One folder of records, and what they add up to. Use it in a `with`, which seals the segment."""

    def __init__(self, recorder: Recorder, folder: Path, slo: Slo, on_record: Callable[[int], None]) -> None:
        self.folder, self.overview, self.fidelity = folder, Overview(slo), Fidelity()
        self._recorder, self._on_record = recorder, on_record
        self._segment = recorder.open_segment(folder)

    def add(self, job: Job, receipt: Receipt) -> None:
        record = self._recorder.record(job, receipt)
        line = Line(encode_record(record), record["timestamp"], record.get("session_id"))
        self._segment.append([line], announce=lambda _: None)
        self.overview.add(record)
        self.fidelity.add(job, record)
        self._on_record(self.overview.total.requests)

    def __enter__(self) -> "Results":
        self._on_record(0)
        return self

    def __exit__(self, *_: object) -> None:
        written = self._segment.records
        self._segment.seal(Counts(seen=written, written=written), complete=True)
