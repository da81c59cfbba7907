"""Building a record from an exchange: parse, select, hash, then scrub. Only scrubbed records are returned."""

import logging
import math
import os
from dataclasses import replace

from tracetap_capture.agents import is_compaction, session_names, user_name
from tracetap_capture.client import describe_client
from tracetap_capture.dialects import ParsedRequest, Reply, parse_reply, parse_request
from tracetap_capture.dialects.events import OutputTimes
from tracetap_capture.dialects.reply import COMPACTED, REPLY_ID
from tracetap_capture.dialects.untrusted_json import string
from tracetap_capture.engines import EngineInfo, apply_reply
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.error_messages import without_echoes
from tracetap_capture.estimates import add_estimate
from tracetap_capture.exchange import Exchange
from tracetap_capture.labels import Labeler
from tracetap_capture.prefix import PrefixHasher
from tracetap_capture.scenario import SCENARIOS, infer_scenario
from tracetap_capture.scrub import Scrubber, drop_text
from tracetap_capture.selection import CaptureFilter, LeftOut
from tracetap_capture.sessions import Session, SessionTracker
from tracetap_capture.settings import Settings
from tracetap_capture.tokenizer import load_tokenizer
from tracetap_record.errors import describe_bug
from tracetap_record.fields import add_flag, bare_id, choices, usage
from tracetap_record.keys import Keys
from tracetap_record.record import SCHEMA_VERSION, Record, ServerMetrics, Timing
from tracetap_record.routes import api_of
from tracetap_record.times import format_timestamp

log = logging.getLogger("tracetap.builder")

MAX_ERROR_CHARS = 2000
MAX_REASON_CHARS = 40
MAX_NAME_CHARS = 256  # Clients choose the model's name.

# Every captured record has the core fields, null or not, so that they are columns in any reader.
_UNKNOWN_METRICS: ServerMetrics = {
    "scheduler": None,
    "queue_delay_ms": None,
    "prefill_dur_ms": None,
    "decode_dur_ms": None,
    "ttft_ms": None,
    "cache_hit": None,
    "kv_cache_hit_ratio": None,
    "gpu_util": None,
}


class RecordBuilder:
    def __init__(self, settings: Settings, keys: Keys, instance: str, *, keep_all: bool = False) -> None:
        """With `keep_all`, as in a replay, neither noise rules nor sampling leave a request out."""
        self._keys, self._instance, self._keep_all = keys, instance, keep_all
        self._tokenizer_setting: str | None = None
        self.tokenizer_name: str | None = None
        self._hasher = PrefixHasher(keys, None)
        self._sessions, self._labeler = SessionTracker(keys), Labeler(keys)
        self.reconfigure(settings)

    def reconfigure(self, settings: Settings) -> None:
        """Apply all of the new settings, or raise and keep all of the old ones."""
        selection, scrubber = CaptureFilter(settings, self._keys), Scrubber(self._keys, settings)
        if settings.tokenizer != self._tokenizer_setting:
            tokenizer = load_tokenizer(settings.tokenizer) if settings.tokenizer else None
            self._hasher, self._tokenizer_setting = PrefixHasher(self._keys, tokenizer), settings.tokenizer
            self.tokenizer_name = tokenizer.name if tokenizer else None
        self._settings, self._selection, self._scrubber = settings, selection, scrubber

    def build(
        self, exchange: Exchange, engine: EngineInfo | None = None, reply: Reply | None = None
    ) -> Record | LeftOut:
        """Give `reply` if it was parsed as it arrived. Otherwise it is parsed from the exchange's chunks."""
        opt_out = self._selection.opt_out(exchange)
        request = parse_request(exchange, self._keys, self._settings.max_body_bytes)
        reply = reply or parse_reply(exchange, self._settings.max_body_bytes)
        record = self._assemble(exchange, request, reply)
        labels = self._labeler.labels(exchange, request.metadata, self._settings, self._scrubber.text)
        left_out = LeftOut("opt_out") if opt_out == "record" else None
        if not left_out:
            session = self._set_session(record, exchange, request, reply)
            record["scenario"] = self._scenario(record, exchange)
            left_out = None if self._keep_all else self._selection.left_out(record, exchange, session.root_id)
        declared = self._settings.declared(self._settings.upstream)
        apply_reply(record, exchange, reply.extras, engine, declared, request.extras, self._keys)
        if left_out:
            add_estimate(record, exchange, reply.output.events)
            return replace(left_out, summary=self._summary(record, labels))
        record["server_metrics"] = _UNKNOWN_METRICS | (record.get("server_metrics") or {})
        try:
            keeps_line = adapter_for((record["engine"] or {}).get("name")).keeps_billing_line
            self._hasher.annotate(record, request.cache_salt, request.token_ids, keep_billing_line=keeps_line)
        except Exception as error:  # A tokenizer or its template may raise anything. Keep the record.
            log.warning("No prefix hashes for a record: %s", describe_bug(error))
            add_flag(record, "prefix_failed")
        add_estimate(record, exchange, reply.output.events)
        # The reply to a request that could not be read may quote it, in a form that no rule expects.
        if opt_out == "text" or request.messages is None or reply.lacks_text or exchange.skip_text:
            drop_text(record)
        if exchange.skip_text:
            add_flag(record, "text_dropped")
        if reply.lacks_text:
            _forget_reply_size(record)
        self._scrubber.record(record)
        _shorten(record)
        if labels:  # Added last, so that the operator's own values are not scrubbed.
            record["labels"] = labels
        return record

    def _summary(self, record: Record, labels: dict[str, str]) -> Record:
        """The fields that totals and metrics need, for a request that gets no record."""
        completion = record["completion"] or {}
        summary: Record = {
            "request_id": record["request_id"],
            "timestamp": record["timestamp"],
            "arrival_order": record["arrival_order"],
            "client": {"api_key_hash": (record["client"] or {}).get("api_key_hash")},
            "model": record["model"],
            "stream": record["stream"],
            "status": record["status"],
            "error": {"kind": error["kind"]} if (error := record["error"]) else None,
            "completion": {"finish_reason": completion.get("finish_reason"), "usage": usage(record)},
            "estimate": record.get("estimate"),
            "engine": record["engine"],
            "timing": record["timing"],
            "server_metrics": record.get("server_metrics"),
        }
        self._scrubber.record(summary)
        _shorten(summary)
        summary["labels"] = labels
        return summary

    def _assemble(self, exchange: Exchange, request: ParsedRequest, reply: Reply) -> Record:
        if reply.error and (message := reply.error.get("message")):
            reply.error["message"] = without_echoes(message, exchange, request, self._keys)
        record: Record = {
            "schema_version": SCHEMA_VERSION,
            # Time first, so that ids sort by arrival.
            "request_id": f"req_{int(exchange.arrived_at * 1000):012x}{os.urandom(8).hex()}",
            "trace_id": exchange.trace_id,
            "span_id": exchange.span_id,
            "instance": self._instance,
            "key_id": self._keys.key_id,
            "origin": "captured",
            "timestamp": format_timestamp(exchange.arrived_at),
            "arrival_order": exchange.arrival_order,
            "client": describe_client(exchange, user_name(request), self._keys, self._settings),
            "model": string(reply.extras.get("model")) if request.messages is None else request.model,
            "endpoint": exchange.path,
            "api": api_of(exchange.path),
            "stream": reply.streamed or (exchange.status is None and request.stream),
            "status": exchange.status,
            "error": reply.error,
            "sampling": request.sampling,
            "messages": request.messages,
            "tools": request.tools,
            "completion": reply.completion,
            "timing": _timing(exchange, reply.output),
            "flags": list(dict.fromkeys(request.flags + reply.flags)),
        }
        if request.batch:
            record["batch"] = request.batch
        if exchange.parent_span_id:
            record["parent_span_id"] = exchange.parent_span_id
        if exchange.otel_trace_id not in (None, bare_id(exchange.trace_id)):
            record["otel_trace_id"] = exchange.otel_trace_id
        return record

    def _set_session(
        self, record: Record, exchange: Exchange, request: ParsedRequest, reply: Reply
    ) -> Session:
        reply_id = reply.extras.get(REPLY_ID) if request.can_be_continued else None
        if reply_id:
            record["reply_id"] = self._keys.hash("reply", reply_id)
        if request.previous_id:
            record["previous_reply_id"] = self._keys.hash("reply", request.previous_id)
        if is_compaction(exchange.request_headers, request) or COMPACTED in reply.extras:
            record["compaction"] = True
        names = session_names(exchange.request_headers, request, self._settings.session_header)
        session = self._sessions.find(record, names, (request.previous_id, request.compacted))
        self._sessions.remember(record, session, (reply_id, reply.extras.get(COMPACTED)))
        record["session_id"] = session.id
        if session.parent_id:
            record["parent_session_id"] = session.parent_id
        return session

    def _scenario(self, record: Record, exchange: Exchange) -> str | None:
        asked = exchange.request_headers.get("x-scenario", "").strip().lower()
        listed = (name for name in (*SCENARIOS, *self._settings.scenarios) if name.lower() == asked)
        return next(listed, None) or infer_scenario(record)


def _ms(seconds: float) -> float:
    return round(max(seconds, 0.0) * 1000, 3)


def _timing(exchange: Exchange, output: OutputTimes) -> Timing:
    gaps_s, count = sorted(output.gaps_s), output.events - 1

    def gap(share: float) -> float | None:
        if count < 1 or not output.is_complete:
            return None
        zeros = count - len(gaps_s)  # Gaps of zero sort first, and are not in the list.
        rank = math.ceil(share * count) - zeros
        return _ms(gaps_s[rank - 1]) if rank > 0 else 0.0

    timing: Timing = {
        "ttft_ms": None if output.first_s is None else _ms(output.first_s),
        "e2e_ms": _ms(exchange.ended_s),
        "itl_p50_ms": gap(0.5),
        "itl_p99_ms": gap(0.99),
        "itl_max_ms": gap(1),
    }
    if exchange.client_stall_s is not None:
        timing["client_stall_ms"] = _ms(exchange.client_stall_s)
    return timing


def _shorten(record: Record) -> None:
    """Cut long names and errors. Call this after scrubbing, or half a secret could be left unrecognised."""
    if (error := record.get("error")) and (message := error.get("message")):
        error["message"] = message[:MAX_ERROR_CHARS]
    if model := record.get("model"):
        record["model"] = model[:MAX_NAME_CHARS]
    for choice in choices(record):
        if reason := choice.get("native_finish_reason"):
            choice["native_finish_reason"] = reason[:MAX_REASON_CHARS]


def _forget_reply_size(record: Record) -> None:
    """If a reply's text was not kept, its size and its hashes are unknown."""
    completion = record["completion"] or {}
    for choice in (completion, *(completion.get("other_choices") or ())):
        choice["size"] = None
    if prefix := record.get("prefix"):
        prefix["reply_hashes"] = None
