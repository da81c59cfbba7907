"""One request's explanation as plain data. `explain --json` prints it, and the text is made from it."""

from dataclasses import asdict
from typing import Any

from tracetap_analysis.explain.case import Case
from tracetap_analysis.explain.cause import likeliest_cause
from tracetap_analysis.explain.evidence import PreviousTurn
from tracetap_record import fields
from tracetap_record.row import LOAD_FIELDS, Row
from tracetap_record.times import format_timestamp

MAX_LISTED = 5


def summarise(case: Case) -> dict[str, Any]:
    metrics, cause = fields.server_metrics(case.record), likeliest_cause(case)
    others = [other for other in case.trace if other.request_id != case.request.request_id]
    others.sort(key=lambda other: -(other.e2e_ms or 0))
    return {
        **_outline(case.request),
        "model": case.request.model,
        "client": case.request.client,
        "labels": case.request.labels or {},
        "instance": case.request.instance,
        "status": case.record.get("status"),
        "finish_reason": fields.finish_reason(case.record),
        "flags": case.record.get("flags") or [],
        "ttft_ms": fields.ttft_ms(case.record),
        "client_stall_ms": fields.timing(case.record).get("client_stall_ms"),
        "timeline": _timeline(case),
        "usual_from_requests": case.usual.peers,
        "previous_turn": _previous_turn(case.previous) if case.previous else None,
        "load": {"in_flight": case.in_flight, **{name: metrics.get(name) for name in LOAD_FIELDS}},
        "ahead": case.ahead
        and {
            "by": case.ahead.senders.by,
            "wait_ms": case.ahead.wait_ms,
            "groups": [asdict(share) for share in case.ahead.shares],
        },
        "long_prefill_count": len(case.long_prefills),
        "long_prefills": [
            _outline(long.request)
            | {"prefill_ms": long.request.prefill_dur_ms, "overlap_ms": round(long.overlap_ms, 1)}
            for long in case.long_prefills[:MAX_LISTED]
        ],
        "requests_in_trace": len(case.trace),
        "others_in_trace": [_outline(other) for other in others[:MAX_LISTED]],
        "cause": {"kind": cause.kind, "cost_ms": _rounded(cause.cost_ms), "sentence": cause.sentence},
    }


def _outline(request: Row) -> dict[str, Any]:
    return {
        "trace_id": request.trace_id,
        "request_id": request.request_id,
        "timestamp": format_timestamp(request.arrival_s),
        "replica": request.replica,
        "e2e_ms": request.e2e_ms,
        "prompt_tokens": request.prompt_tokens,
        "cached_tokens": request.cached_tokens,
        "completion_tokens": request.completion_tokens,
    }


def _timeline(case: Case) -> list[dict[str, Any]]:
    request, usual = case.request, case.usual
    sources = fields.server_metrics(case.record).get("source") or {}
    rows = (
        ("queue", request.queue_delay_ms, usual.queue_ms, sources.get("queue_delay_ms")),
        ("prefill", request.prefill_dur_ms, usual.prefill_ms, sources.get("prefill_dur_ms")),
        ("decode", request.decode_dur_ms, usual.decode_ms, sources.get("decode_dur_ms")),
        ("other", request.outside_ms, usual.outside_ms, None if request.outside_ms is None else "derived"),
    )
    return [
        {"phase": phase, "ms": _rounded(took_ms), "usual_ms": _rounded(usual_ms), "source": source}
        for phase, took_ms, usual_ms, source in rows
    ]


def _previous_turn(previous: PreviousTurn) -> dict[str, Any]:
    return _outline(previous.request) | {
        "idle_ms": _rounded(previous.idle_s * 1000),
        "shared_tokens": previous.shared_tokens,
        "missed_tokens": previous.missed_tokens,
    }


def _rounded(ms: float | None) -> float | None:
    return None if ms is None else round(ms, 3)
