"""A simulated run as records."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from tracetap_analysis.workload import Workload
from tracetap_lab.simulate.cluster import SimulatedPhases
from tracetap_record.record import SCHEMA_VERSION, FinishReason, Record
from tracetap_record.times import format_timestamp

_SIMULATED = (
    "queue_delay_ms",
    "prefill_dur_ms",
    "decode_dur_ms",
    "ttft_ms",
    "cache_hit",
    "kv_cache_hit_ratio",
)
_SOURCES = dict.fromkeys(("scheduler", *_SIMULATED), "simulated")


def records(
    workload: Workload, phases: SimulatedPhases, policy: str, id_suffix: str = ""
) -> Iterator[Record]:
    """One for each request, with its id, in the order in which they were sent."""
    columns = (phases.arrival_s, phases.queue_ms, phases.ttft_ms, phases.decode_ms, phases.cached_tokens)
    rows = np.column_stack([*columns, phases.replica])
    for order, index in enumerate(np.argsort(phases.arrival_s, kind="stable")):
        request = workload.requests[index]
        arrival_s, queue_ms, seen_ttft_ms, decode_ms, cached, replica = rows[index].tolist()
        ttft_ms = max(seen_ttft_ms - phases.overhead_ms, queue_ms)
        finish_reason = request.finish_reason
        if request.is_failure and finish_reason != "abort":
            finish_reason = "error"
        yield {
            "schema_version": SCHEMA_VERSION,
            "request_id": request.request_id + id_suffix,
            "instance": f"simulate-{policy}",
            "origin": "synthetic",
            "timestamp": format_timestamp(workload.start_s + arrival_s),
            "arrival_order": order,
            "offset_ms": round(arrival_s * 1000, 3),
            "session_id": request.session,
            "scenario": request.scenario,
            "engine": {"name": "tracetap", "replica": f"replica-{replica:.0f}"},
            "completion": {
                "finish_reason": cast(FinishReason | None, finish_reason),
                "usage": {
                    "prompt_tokens": request.prompt_tokens,
                    "completion_tokens": request.output_tokens,
                    "cached_tokens": int(cached),
                    "total_tokens": request.prompt_tokens + request.output_tokens,
                },
            },
            "timing": {"ttft_ms": round(seen_ttft_ms, 3), "e2e_ms": round(seen_ttft_ms + decode_ms, 3)},
            "server_metrics": {
                "scheduler": policy,
                "queue_delay_ms": round(queue_ms, 3),
                "prefill_dur_ms": round(ttft_ms - queue_ms, 3),
                "decode_dur_ms": round(decode_ms, 3),
                "ttft_ms": round(ttft_ms, 3),
                "cache_hit": cached > 0,
                "kv_cache_hit_ratio": round(cached / request.prompt_tokens, 4),
                "source": _SOURCES,
            },
            "flags": ["simulated_engine", "outlier_in_source"]
            if request.is_flagged
            else ["simulated_engine"],
        }
