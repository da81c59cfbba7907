"""TensorRT-LLM (`trtllm-serve`): timings in `Server-Timing` when the request asks, or on a span."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from tracetap_capture.counts import count
from tracetap_capture.engines.abilities import WIDER_SAMPLING, Abilities, count_by_usage
from tracetap_capture.engines.adapter import (
    Adapter,
    EngineInfo,
    EngineReply,
    Figures,
    Get,
    Role,
    Split,
    elapsed_ms,
)
from tracetap_capture.engines.asks import Asks, MetricsHeader
from tracetap_capture.engines.series import MetricSeries, Sample, gauge_settings
from tracetap_capture.engines.spans import EngineSpan
from tracetap_record.values import dig, label, millis

_TIMING = re.compile(r"\b((?:server|ctx|gen|disagg)_(?:queue|ttft|e2e|kv_transfer));dur=(\d+(?:\.\d+)?)")
_ROLES: dict[str, Role] = {"context_only": "prefill", "generation_only": "decode"}
_SETTINGS = {
    "trtllm_kv_cache_max_blocks": "kv_blocks",
    "trtllm_kv_cache_tokens_per_block": "block_size",
    "trtllm_max_batch_size_runtime": "slots",
    "trtllm_max_num_tokens_runtime": "token_budget",
}


def _cache_settings(samples: Sequence[Sample]) -> dict[str, Any]:
    return gauge_settings(samples, _SETTINGS)


class TensorRtLlm(Adapter):
    name = "tensorrt-llm"
    aliases = ("tensorrt_llm", "tensorrtllm", "trtllm", "trt-llm")
    owner = "tensorrt_llm"
    asks = Asks(
        usage=True,
        options_to_disable=("continuous_usage_stats",),
        header=MetricsHeader(
            "x-trtllm-return-metrics",
            "1",
            reply_headers=(
                "server-timing",
                "x-trtllm-start-end-time",
                "x-trtllm-step-metrics",
                "x-trtllm-ctx-chunk-metrics",
            ),
            event="trtllm.perf_metrics",
        ),
    )
    request_fields = ("disaggregated_params",)
    reply_fields = ("Server-Timing",)  # in the event that follows a stream's [DONE]
    sends_spans = True
    abilities = Abilities(
        priority_sign=None,  # It refuses a request with a field that it does not know.
        has_cache_salt=True,
        checks_model=False,
        sampling=WIDER_SAMPLING,
        counters=(count_by_usage,),
    )
    series = MetricSeries(
        {
            "running": ["trtllm_num_requests_running"],
            "waiting": ["trtllm_num_requests_waiting"],
            "kv_cache_usage": ["trtllm_kv_cache_utilization"],
            "queue_delay_ms": ["trtllm_request_queue_time_seconds"],
            "prefill_dur_ms": ["trtllm_request_prefill_time_seconds"],
            "decode_dur_ms": ["trtllm_request_decode_time_seconds"],
        },
        cache_counters=[
            # The histogram's sum comes first because the counter is absent until the first hit.
            ("trtllm_prompt_cached_tokens_per_request_sum", "trtllm_prompt_tokens_total"),
            ("trtllm_prompt_cached_tokens_total", "trtllm_prompt_tokens_total"),
        ],
        config=list(_SETTINGS),
        settings=_cache_settings,
        path="/prometheus/metrics",
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "timings": "Put return_perf_metrics: true in trtllm-serve's --extra_llm_api_options file.",
        "spans": "for releases without Server-Timing, also start it with --otlp_traces_endpoint "
        "http://{otlp}/v1/traces and OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        "cached_tokens": "Upgrade TensorRT-LLM: early releases do not report cached tokens.",
        "load": "Put return_perf_metrics: true and enable_iter_perf_stats: true in trtllm-serve's "
        "--extra_llm_api_options file.",
    }

    def probe(self, get: Get) -> EngineInfo | None:
        """The front server of a disaggregated deployment may list no models."""
        is_listed = self.served_models(get)
        is_frontend = (is_listed or not get("/v1/models")) and isinstance(get("/cluster_info"), dict)
        version = label(dig(get("/version"), "version")) if is_listed or is_frontend else None
        return self.info(version, is_frontend=bool(is_frontend)) if is_listed or version else None

    def matches_reply(self, reply: EngineReply) -> bool:
        return bool(_server_timing(reply))

    def is_harmful_page(self, text: str) -> bool:
        """Never read its /metrics.

        That is a JSON list, and reading it empties it and can pause streams for 2 s.
        """
        return text.lstrip().startswith("[")

    def read_reply(self, reply: EngineReply) -> Figures:
        ms = _server_timing(reply).get
        if ms("server_ttft") is not None or ms("server_queue") is not None:
            return _phases(ms("server_queue"), ms("server_ttft"), ms("server_e2e"), ms("server_kv_transfer"))
        # The disaggregated front server reports both workers' times, and its own.
        return replace(
            _phases(ms("ctx_queue"), ms("ctx_ttft"), None, ms("gen_kv_transfer")),
            decode_dur_ms=elapsed_ms(ms("gen_ttft"), ms("gen_e2e")),
            ttft_ms=ms("disagg_ttft"),
            frontend_wait_ms=ms("disagg_queue"),
        )

    def read_split(self, reply: EngineReply) -> Split:
        params = reply.request.get("disaggregated_params")
        key = dig(params, "disagg_request_id")
        return Split(_ROLES.get(str(dig(params, "request_type"))), str(key) if type(key) is int else None)

    def is_request_span(self, span: EngineSpan) -> bool:
        """Recognise TensorRT-LLM's span. vLLM's has the same name, but also has the prefill time."""
        return span.name == "llm_request" and "gen_ai.latency.time_in_model_prefill" not in span.attributes

    def read_spans(self, request: EngineSpan, below: Sequence[EngineSpan]) -> Figures:
        value = request.attributes.get
        names = ("time_in_queue", "time_to_first_token", "e2e", "kv_cache_transfer_time")
        return replace(
            _phases(*(millis(value(f"gen_ai.latency.{name}"), 1000) for name in names)),
            prompt_tokens=count(value("gen_ai.usage.prompt_tokens")),
            completion_tokens=count(value("gen_ai.usage.completion_tokens")),
        )


def _server_timing(reply: EngineReply) -> dict[str, float | None]:
    text = reply.extras.get("Server-Timing") or reply.exchange.reply_headers.get("server-timing")
    found = _TIMING.findall(text) if isinstance(text, str) else ()
    return {name: millis(float(duration)) for name, duration in found}


def _phases(
    queue_ms: float | None, ttft_ms: float | None, total_ms: float | None, transfer_ms: float | None
) -> Figures:
    """Split the times into phases. The first three are all counted from the request's arrival."""
    return Figures(
        queue_delay_ms=queue_ms,
        prefill_dur_ms=elapsed_ms(queue_ms, ttft_ms),
        decode_dur_ms=elapsed_ms(ttft_ms, total_ms),
        ttft_ms=ttft_ms,
        kv_transfer_ms=transfer_ms or None,
        derived=("prefill_dur_ms", "decode_dur_ms"),
    )
