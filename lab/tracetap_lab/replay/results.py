"""Turning raw replies into records, with the capture's own code, and writing them to the run's folder."""

import re
import secrets
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from tracetap_analysis.reports.overview import Overview
from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import Values
from tracetap_capture.builder import RecordBuilder
from tracetap_capture.dialects import Reply, parse_reply
from tracetap_capture.exchange import Exchange
from tracetap_capture.scrub import RULES_VERSION
from tracetap_capture.selection import LeftOut
from tracetap_capture.settings import Settings
from tracetap_exporters.open_segment import Line, OpenSegment
from tracetap_lab.replay.connection import MAX_REPLY_BYTES
from tracetap_lab.replay.orders import RawReply
from tracetap_lab.replay.planning import PlannedRequest, TargetSet
from tracetap_lab.replay.selection import MAX_NAMED_REQUESTS
from tracetap_record import fields
from tracetap_record.keys import load_keys
from tracetap_record.record import Record
from tracetap_store.jsonl import encode_record
from tracetap_store.manifest import Counts, EngineFacts, Manifest
from tracetap_store.reader import open_requests
from tracetap_store.segment_format import new_stem
from tracetap_store.store import FolderStore

CONTEXT_OVERFLOW = "context_overflow"
_PAST_CONTEXT = re.compile(r"context (length|size|window)|max_model_len|maximum model length|too long", re.I)
_UNIX_MINUS_MONOTONIC_S = time.time() - time.monotonic()


def _exchange(planned: PlannedRequest, raw: RawReply) -> Exchange:
    """The reply as an exchange. Its arrival is the scheduled time, so latencies include any send lag."""
    return Exchange(
        arrival_order=raw.number,
        arrived_at=raw.due + _UNIX_MINUS_MONOTONIC_S,
        trace_id=planned.trace_id,
        path=planned.writer.path,
        request_headers=planned.target.headers
        | {"x-session-id": planned.request.session or planned.trace_id},
        request_body=planned.body,
        sent_s=raw.sent_s,
        status=raw.status,
        reply_headers=raw.headers,
        chunks=raw.chunks,
        chunk_times_s=raw.chunk_times_s,
        reply_too_large=raw.is_too_large,
        ended_s=raw.ended_s,
        ending=raw.ending,
    )


def parsed_reply(planned: PlannedRequest, raw: RawReply) -> Reply:
    return parse_reply(_exchange(planned, raw), MAX_REPLY_BYTES)


def _is_past_context(planned: PlannedRequest, raw: RawReply) -> bool:
    """Judged by the raw reply, since a record without text has no error message."""
    error = parsed_reply(planned, raw).error or {}
    return bool(_PAST_CONTEXT.search(error.get("message") or ""))


class ReplayRecorder:
    def __init__(self, target_set: TargetSet) -> None:
        keys, self.instance = load_keys(), f"replay-{secrets.token_hex(3)}"
        self._target_set, self._keys = target_set, keys
        # Generated words are not worth storing. A real prompt's reply is scrubbed like any other.
        self._builders = {
            True: self._builder(content="none", scrub_cache="1MiB"),
            False: self._builder(content="scrubbed", scrub_cache="16MiB"),
        }

    def _builder(self, **given: str) -> RecordBuilder:
        settings = Settings.model_validate({"upstream": self._target_set.targets[0].url, **given})
        return RecordBuilder(settings, self._keys, self.instance, keep_all=True)

    def record(self, planned: PlannedRequest, raw: RawReply) -> Record:
        record = self._builders[planned.is_generated].build(_exchange(planned, raw), planned.target.engine)
        assert not isinstance(record, LeftOut)
        original = planned.request.record
        record["replay_of"] = original["request_id"]
        # Copy who sent the original, so that grouping works and `erase` finds this record too.
        record["client"], record["scenario"] = original.get("client"), original.get("scenario")
        if labels := original.get("labels"):
            record["labels"] = labels
        if parent := original.get("parent_session_id"):
            record["parent_session_id"] = parent
        record["session_id"] = original.get("session_id") or record.get("session_id")
        record["timing"] = timing = fields.timing(record)
        timing["send_lag_ms"] = None if raw.sent_s is None else round(raw.sent_s * 1000, 3)
        if planned.turn_wait_s:
            timing["turn_wait_ms"] = round(planned.turn_wait_s * 1000, 3)
        if len(self._target_set.targets) > 1:
            record["engine"] = (record.get("engine") or {}) | {"replica": planned.target.url}
        if planned.is_generated:
            fields.add_flag(record, "generated_prompt")
        if error := record.get("error"):
            error["message"] = raw.problem or error.get("message")
            if _is_past_context(planned, raw):
                error["kind"] = CONTEXT_OVERFLOW
        return record

    def open_segment(self, folder: Path) -> OpenSegment:
        engine = self._target_set.targets[0].engine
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

    length_rules: Counter[str] = field(default_factory=Counter)  # requests, by `PlannedRequest.length_rule`
    tool_calls_off: int = 0
    translated: Counter[str] = field(default_factory=Counter)  # requests with text, by their recorded API
    counted: int = 0  # good replies with token counts; the next four are about these
    other_output_length: int = 0
    other_forced_length: int = 0
    asked_prompt_tokens: int = 0
    got_prompt_tokens: int = 0
    recorded_cached_tokens: int = 0
    recorded_cacheable_tokens: int = 0
    refused_for_context: list[str] = field(default_factory=list)
    error_messages: dict[str, str] = field(default_factory=dict)  # the first of each kind
    model_versions: Counter[str] = field(default_factory=Counter)
    turn_waits_ms: Values = field(default_factory=Values)

    def add(self, planned: PlannedRequest, record: Record) -> None:
        original, error = fields.usage(planned.request.record), record.get("error")
        if planned.writer.api.generates:
            self.length_rules[planned.length_rule] += 1
        self.tool_calls_off += planned.has_tool_calls_off
        if planned.is_translated and not planned.is_generated:
            self.translated[fields.api(planned.request.record) or "chat"] += 1
        if planned.turn_wait_s:
            self.turn_waits_ms.add(planned.turn_wait_s * 1000)
        if (cached := original.get("cached_tokens")) is not None:
            self.recorded_cached_tokens += cached
            self.recorded_cacheable_tokens += planned.request.prompt_tokens
        if version := record.get("model_version"):
            self.model_versions[version] += 1
        prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
        if error:
            self.error_messages.setdefault(fields.failure(record) or "error", error.get("message") or "")
            if error.get("kind") == CONTEXT_OVERFLOW and len(self.refused_for_context) < MAX_NAMED_REQUESTS:
                self.refused_for_context.append(planned.request.record["request_id"])
        elif prompt is not None and output is not None:
            self.counted += 1
            if planned.length_rule != "free":
                is_other = output != planned.output_tokens * len(fields.choices(record))
                self.other_output_length += is_other
                self.other_forced_length += planned.length_rule == "forced" and is_other
            self.asked_prompt_tokens += prompt if planned.request.is_estimated else planned.prompt_tokens
            self.got_prompt_tokens += prompt


class Results:
    """One folder of records, and what they add up to. Use it in a `with`, which seals the segment."""

    def __init__(
        self, recorder: ReplayRecorder, folder: Path, slo: Slo, on_record: Callable[[int], None]
    ) -> None:
        self.folder, self.fidelity, self._slo = folder, Fidelity(), slo
        self._recorder, self._on_record = recorder, on_record
        self._segment = recorder.open_segment(folder)

    def add(self, planned: PlannedRequest, raw: RawReply) -> None:
        record = self._recorder.record(planned, raw)
        line = Line(encode_record(record), record["timestamp"], record.get("session_id"))
        self._segment.append([line], announce=lambda _: None)
        self.fidelity.add(planned, record)
        self._on_record(self._segment.records)

    @cached_property
    def overview(self) -> Overview:
        """The summary of the results. Call it only after the run."""
        return Overview(open_requests(self.folder), self._slo)

    def __enter__(self) -> "Results":
        self._on_record(0)
        return self

    def __exit__(self, *_: object) -> None:
        written = self._segment.records
        self._segment.seal(Counts(seen=written, written=written), complete=True)
