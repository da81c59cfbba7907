"""vLLM: timings in the reply's `metrics`, or on the span `llm_request`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from tracetap_capture.counts import count
from tracetap_capture.engines.abilities import (
    WIDER_SAMPLING,
    Abilities,
    count_by_tokenize,
    count_by_usage,
)
from tracetap_capture.engines.adapter import Adapter, EngineInfo, EngineReply, Figures, Get, Split
from tracetap_capture.engines.asks import Asks
from tracetap_capture.engines.series import MetricSeries, Sample
from tracetap_capture.engines.spans import EngineSpan
from tracetap_record.values import dig, known, label, millis

_FINGERPRINT = re.compile(
    r"vllm-(?P<version>.+?)(?P<degrees>(?:-tp(?P<tp>\d{1,4}))?(?:-pp\d+)?(?:-dp\d+)?(?:-ep)?)-\w+"
)
_SNAPSHOT_FOLDER = re.compile(r"/snapshots/([0-9a-f]{40})\b")


def _cache_settings(samples: Sequence[Sample]) -> dict[str, Any]:
    """The cache settings of one rank. With data parallelism, each rank has its own cache."""
    labels = samples[0].labels if samples else {}
    numbers = {name: int(text) for name, text in labels.items() if re.fullmatch("[0-9]{1,15}", text)}
    block_size = numbers.get("block_size")
    return known(
        prefix_cache={"True": True, "False": False}.get(labels.get("enable_prefix_caching", "")),
        block_size=block_size,
        kv_tokens=numbers.get("kv_cache_size_tokens")
        or (block_size or 0) * numbers.get("num_gpu_blocks", 0)
        or None,
        data_parallel=len(samples) if len(samples) > 1 else None,
    )


class Vllm(Adapter):
    name = "vllm"
    owner = "vllm"
    asks = Asks(usage=True)
    request_fields = ("kv_transfer_params",)
    reply_fields = ("metrics", "kv_transfer_params")
    sends_spans = True
    abilities = Abilities(
        forced_length_apis=frozenset({"chat", "completions", "responses"}),
        forces_length_with_tools=True,
        has_cache_salt=True,
        sampling=WIDER_SAMPLING,
        counters=(count_by_tokenize, count_by_usage),
    )
    series: MetricSeries | None = MetricSeries(
        {
            "running": ["vllm:num_requests_running"],
            "waiting": ["vllm:num_requests_waiting"],
            "kv_cache_usage": ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
            "queue_delay_ms": ["vllm:request_queue_time_seconds", "vllm:time_in_queue_requests"],
            "prefill_dur_ms": ["vllm:request_prefill_time_seconds"],
            "decode_dur_ms": ["vllm:request_decode_time_seconds"],
        },
        cache_counters=[
            # This pair covers offloaded caches too, as a reply's `cached_tokens` does. The rest are GPU only.
            ("vllm:prompt_tokens_cached_total", "vllm:prompt_tokens_total"),
            ("vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"),
            ("vllm:gpu_prefix_cache_hits_total", "vllm:gpu_prefix_cache_queries_total"),
        ],
        config=["vllm:cache_config_info"],
        settings=_cache_settings,
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "timings": "Start vLLM with --enable-per-request-metrics.",
        "spans": "start vLLM with --otlp-traces-endpoint http://{otlp}/v1/traces and "
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        "cached_tokens": "Start vLLM with --enable-prompt-tokens-details.",
        "load": "Start vLLM without --disable-log-stats.",
    }

    def probe(self, get: Get) -> EngineInfo | None:
        if not (models := self.served_models(get)):
            return None
        # Only a server in development mode has this route.
        config = dig(get("/server_info?config_format=json"), "vllm_config")
        revision = label(dig(config, "model_config", "revision"))
        return self.info(
            label(dig(get("/version"), "version")),
            scheduler=label(dig(config, "scheduler_config", "policy")),
            settings=known(
                tensor_parallel=count(dig(config, "parallel_config", "tensor_parallel_size")),
                slots=count(dig(config, "scheduler_config", "max_num_seqs")),
                token_budget=count(dig(config, "scheduler_config", "max_num_batched_tokens")),
            ),
            models={model["id"]: _snapshot(model, revision) for model in models},
        )

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        if not (found := _FINGERPRINT.fullmatch(fingerprint)):
            return None
        # vLLM omits a parallel size of 1, but under --fingerprint-mode hash it omits all of them.
        tensor_parallel = int(found["tp"] or 1) if found["degrees"] else None
        return self.info(found["version"], settings=known(tensor_parallel=tensor_parallel))

    def matches_reply(self, reply: EngineReply) -> bool:
        metrics = reply.extras.get("metrics")
        return isinstance(metrics, dict) and {"queue_time_ms", "time_to_first_token_ms"} <= metrics.keys()

    def read_reply(self, reply: EngineReply) -> Figures:
        metrics = reply.extras.get("metrics")
        return Figures(
            queue_delay_ms=millis(dig(metrics, "queue_time_ms")),
            # Despite its name this starts at scheduling, unlike the span attribute of the same name.
            prefill_dur_ms=millis(dig(metrics, "time_to_first_token_ms")),
            decode_dur_ms=millis(dig(metrics, "generation_time_ms")),
        )

    def read_split(self, reply: EngineReply) -> Split:
        params, headers = reply.request.get("kv_transfer_params"), reply.exchange.request_headers
        # llm-d's routing sidecar gets this header. It arranges the prefill and corrects the cached count.
        has_routing_sidecar = "x-prefiller-host-port" in headers
        is_prefill = dig(params, "do_remote_decode") is True
        if not (is_prefill or has_routing_sidecar or dig(params, "do_remote_prefill") is True):
            return Split(key=headers.get("x-request-id"))  # The role may still be declared in the settings.
        # Routers give both halves one X-Request-Id, and vLLM builds the reply's id from it. Without one,
        # the prefill worker's own id travels in its reply and then in the decode request.
        handed_over = reply.extras.get("kv_transfer_params") if is_prefill else params
        has_shared_id = has_routing_sidecar or "x-request-id" in headers
        key = reply.extras.get("id") if has_shared_id else dig(handed_over, "remote_request_id")
        has_count = has_routing_sidecar or count(dig(params, "remote_prefill_cached_tokens")) is not None
        return Split("prefill" if is_prefill else "decode", key if isinstance(key, str) else None, has_count)

    def is_request_span(self, span: EngineSpan) -> bool:
        return span.name == "llm_request" and "gen_ai.latency.time_in_model_prefill" in span.attributes

    def read_spans(self, request: EngineSpan, below: Sequence[EngineSpan]) -> Figures:
        value = request.attributes.get
        return Figures(
            queue_delay_ms=millis(value("gen_ai.latency.time_in_queue"), 1000),
            prefill_dur_ms=millis(value("gen_ai.latency.time_in_model_prefill"), 1000),
            decode_dur_ms=millis(value("gen_ai.latency.time_in_model_decode"), 1000),
            ttft_ms=millis(value("gen_ai.latency.time_to_first_token"), 1000),
            prompt_tokens=count(value("gen_ai.usage.prompt_tokens")),
            completion_tokens=count(value("gen_ai.usage.completion_tokens")),
        )


def _snapshot(model: dict[str, Any], revision: str | None) -> str | None:
    """The model's revision. A LoRA adapter names its base model as `parent`, but has a different revision."""
    folder = _SNAPSHOT_FOLDER.search(str(model.get("root")))
    return folder[1] if folder else None if model.get("parent") else revision
