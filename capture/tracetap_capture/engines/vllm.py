"""vLLM: timings in the reply's `metrics`, or on the span `llm_request`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from prometheus_client.samples import Sample

from tracetap_capture.dialects.loose import count
from tracetap_capture.engines.abilities import (
    OPENAI_APIS,
    WIDER_SAMPLING,
    Abilities,
    count_by_tokenize,
    count_by_usage,
)
from tracetap_capture.engines.adapter import Adapter, Answer, EngineInfo, Figures, Get, served_models
from tracetap_capture.engines.series import Series
from tracetap_capture.engines.spans import Span
from tracetap_record.values import dig, known, label, millis

_FINGERPRINT = re.compile(
    r"vllm-(?P<version>.+?)(?P<degrees>(?:-tp(?P<tp>\d{1,4}))?(?:-pp\d+)?(?:-dp\d+)?(?:-ep)?)-\w+"
)
_SNAPSHOT_FOLDER = re.compile(r"/snapshots/([0-9a-f]{40})\b")


def _cache_settings(samples: Sequence[Sample]) -> dict[str, Any]:
    """With data parallelism each engine has a cache of its own; these are the settings of one."""
    labels = samples[0].labels if samples else {}
    numbers = {name: int(text) for name, text in labels.items() if re.fullmatch("[0-9]{1,15}", text)}
    block_size = numbers.get("block_size")
    return known(
        prefix_cache={"True": True, "False": False}.get(labels.get("enable_prefix_caching", "")),
        block_size=block_size,
        kv_tokens=numbers.get("kv_cache_size_tokens")
        or (block_size or 0) * numbers.get("num_gpu_blocks", 0)
        or None,
    )


class Vllm(Adapter):
    name = "vllm"
    owner = "vllm"
    ask_usage = True
    sends_spans = True
    abilities = Abilities(
        apis=OPENAI_APIS | {"responses", "messages"},
        forced_length_apis=frozenset({"chat", "completions", "responses"}),
        forces_length_with_tools=True,
        has_cache_salt=True,
        sampling=WIDER_SAMPLING,
        counters=(count_by_tokenize, count_by_usage),
    )
    series = Series(
        {
            "running": ["vllm:num_requests_running"],
            "waiting": ["vllm:num_requests_waiting"],
            "kv_cache_usage": ["vllm:kv_cache_usage_perc", "vllm:gpu_cache_usage_perc"],
            "queue_delay_ms": ["vllm:request_queue_time_seconds", "vllm:time_in_queue_requests"],
            "prefill_dur_ms": ["vllm:request_prefill_time_seconds"],
            "decode_dur_ms": ["vllm:request_decode_time_seconds"],
            "cached_tokens": ["vllm:prefix_cache_hits_total", "vllm:gpu_prefix_cache_hits_total"],
            "prompt_tokens": ["vllm:prefix_cache_queries_total", "vllm:gpu_prefix_cache_queries_total"],
        },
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
        if not (models := served_models(get, self.owner)):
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
        # A degree of 1 is left out, but so is every degree under --fingerprint-mode hash.
        tensor_parallel = int(found["tp"] or 1) if found["degrees"] else None
        return self.info(found["version"], settings=known(tensor_parallel=tensor_parallel))

    def matches_reply(self, answer: Answer) -> bool:
        metrics = answer.extras.get("metrics")
        return isinstance(metrics, dict) and {"queue_time_ms", "time_to_first_token_ms"} <= metrics.keys()

    def read_reply(self, answer: Answer) -> Figures:
        metrics = answer.extras.get("metrics")
        return Figures(
            queue_delay_ms=millis(dig(metrics, "queue_time_ms")),
            # Despite its name this starts at scheduling, unlike the span attribute of the same name.
            prefill_dur_ms=millis(dig(metrics, "time_to_first_token_ms")),
            decode_dur_ms=millis(dig(metrics, "generation_time_ms")),
        )

    def is_request_span(self, span: Span) -> bool:
        return span.name == "llm_request"

    def read_spans(self, request: Span, below: Sequence[Span]) -> Figures:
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
    """A LoRA adapter names its base model as `parent`, and does not share its revision."""
    folder = _SNAPSHOT_FOLDER.search(str(model.get("root")))
    return folder[1] if folder else None if model.get("parent") else revision
