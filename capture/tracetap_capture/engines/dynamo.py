"""NVIDIA Dynamo's frontend: timings and the worker's id in the reply's `nvext`, when the request asks.

The frontend measures everything itself. Its `prefill_time_ms` includes the worker's queue and its
`kv_hit_rate` is the router's forecast, so neither is recorded.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tracetap_capture.engines.abilities import WIDER_SAMPLING, Abilities, count_by_usage
from tracetap_capture.engines.adapter import Adapter, EngineInfo, EngineReply, Figures, Get, elapsed_ms
from tracetap_capture.engines.asks import Asks, ExtraFields
from tracetap_capture.engines.series import MetricSeries, Sample, gauge_settings
from tracetap_record.values import dig, millis

_SETTINGS = {
    "dynamo_frontend_model_total_kv_blocks": "kv_blocks",
    "dynamo_frontend_model_kv_cache_block_size": "block_size",
    "dynamo_frontend_model_max_num_seqs": "slots",
    "dynamo_frontend_model_max_num_batched_tokens": "token_budget",
    "dynamo_frontend_model_context_length": "context_tokens",
}


def _worker_settings(samples: Sequence[Sample]) -> dict[str, Any]:
    return gauge_settings(samples, _SETTINGS)


class Dynamo(Adapter):
    name = "dynamo"
    owner = "nvidia"
    is_frontend = True
    asks = Asks(usage=True, fields=ExtraFields("nvext", "extra_fields", ("timing", "worker_id")))
    reply_fields = ("nvext",)
    timings = ("decode_dur_ms", "ttft_ms")
    abilities = Abilities(
        priority_sign=None,  # It takes a priority only inside `nvext`.
        sampling=WIDER_SAMPLING,
        counters=(count_by_usage,),
    )
    series = MetricSeries(
        {
            "running": ["dynamo_frontend_active_requests", "dynamo_frontend_inflight_requests"],
            # Not `queued_requests`, which also counts requests that are in prefill.
            "waiting": ["dynamo_frontend_router_queue_pending_requests"],
        },
        config=list(_SETTINGS),
        settings=_worker_settings,
        model_label="model",
        source="frontend",
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "timings": "Start Dynamo's frontend without DYN_DISABLE_FRONTEND_NVEXT.",
        "load": "Start Dynamo's frontend without DYN_METRICS_PREFIX.",
    }
    doctor_note = "Dynamo cannot tell a worker's queue from its prefill, and its load covers all workers."

    def probe(self, get: Get) -> EngineInfo | None:
        """Recognise Dynamo by the workers on its health page.

        Other NVIDIA servers give the same `owned_by`.
        """
        is_dynamo = self.served_models(get) and isinstance(dig(get("/health"), "instances"), list)
        return self.info() if is_dynamo else None

    def matches_reply(self, reply: EngineReply) -> bool:
        return any(dig(reply.extras, "nvext", name) for name in ("timing", "worker_id"))

    def read_reply(self, reply: EngineReply) -> Figures:
        timing = dig(reply.extras, "nvext", "timing")
        worker = dig(reply.extras, "nvext", "worker_id", "decode_worker_id")
        ttft_ms = millis(dig(timing, "ttft_ms"))
        return Figures(
            frontend_wait_ms=millis(dig(timing, "prefill_wait_time_ms")),
            ttft_ms=ttft_ms,
            decode_dur_ms=elapsed_ms(ttft_ms, millis(dig(timing, "total_time_ms"))),
            derived=("decode_dur_ms",),
            replica=str(worker) if type(worker) is int else None,
        )
