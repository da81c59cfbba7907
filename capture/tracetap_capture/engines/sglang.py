"""SGLang: timings in a choice's `meta_info` if the client asked for it, else in a tree of spans."""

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

_QUEUE_SPAN, _PREFILL_SPAN = "prefill_waiting", "prefill_forward"
_GAUGE_SETTINGS = {"sglang:page_size": "block_size", "sglang:max_total_num_tokens": "kv_tokens"}


def _cache_settings(samples: Sequence[Sample]) -> dict[str, Any]:
    return {_GAUGE_SETTINGS[sample.name]: int(sample.value) for sample in samples if sample.value}


class Sglang(Adapter):
    name = "sglang"
    ask_usage = True
    sends_spans = True
    abilities = Abilities(
        apis=OPENAI_APIS | {"responses", "messages", "ollama"},
        # No `forces_length_with_tools`: for some models any tool brings a grammar, whose end ends the reply.
        priority_sign=-1,
        has_cache_salt=True,
        checks_model=False,
        sampling=WIDER_SAMPLING,
        counters=(count_by_tokenize, count_by_usage),
    )
    series = Series(
        {
            "running": ["sglang:num_running_reqs"],
            "waiting": ["sglang:num_queue_reqs"],
            "kv_cache_usage": ["sglang:token_usage"],
            "queue_delay_ms": ["sglang:queue_time_seconds"],
            "prefill_dur_ms": [f"sglang:per_stage_req_latency_seconds {_PREFILL_SPAN}"],
            "cached_tokens": ["sglang:cached_tokens_total"],
            "prompt_tokens": ["sglang:prompt_tokens_total"],
        },
        config=list(_GAUGE_SETTINGS),
        settings=_cache_settings,
    )
    fix_hints: ClassVar[Mapping[str, str]] = {
        "spans": "start SGLang with --enable-trace --otlp-traces-endpoint http://{otlp}/v1/traces, "
        "SGLANG_TRACE_LEVEL=1 and OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf",
        "cached_tokens": "Start SGLang with --enable-cache-report.",
        "load": "Start SGLang with --enable-metrics.",
    }

    def probe(self, get: Get) -> EngineInfo | None:
        if not (models := served_models(get, "sglang")):
            return None
        server = get("/server_info") or get("/get_server_info")
        no_cache = dig(server, "disable_radix_cache")
        snapshot = _weights(get("/model_info") or get("/get_model_info")) or label(dig(server, "revision"))
        return self.info(
            label(dig(server, "version")),
            scheduler=label(dig(server, "schedule_policy")),
            priority_sign=1 if dig(server, "schedule_low_priority_values_first") else None,
            settings=known(
                prefix_cache=not no_cache if isinstance(no_cache, bool) else None,
                block_size=count(dig(server, "page_size")),
                kv_tokens=count(dig(server, "max_total_num_tokens")),
                tensor_parallel=count(dig(server, "tp_size")),
                slots=count(dig(server, "max_running_requests")),
                token_budget=count(dig(server, "chunked_prefill_size")),
            ),
            models={model["id"]: None if model.get("parent") else snapshot for model in models},
        )

    def matches_reply(self, answer: Answer) -> bool:
        return isinstance(answer.extras.get("meta_info") or answer.extras.get("sglext"), dict)

    def read_reply(self, answer: Answer) -> Figures:
        meta = answer.extras.get("meta_info")
        total_ms = millis(dig(meta, "e2e_latency"), 1000)
        ttft_ms = millis(dig(meta, "first_token_latency"), 1000)
        # After a preemption `queue_time` also holds the later waits, which are not our queue time.
        preempted = dig(meta, "num_retractions")
        return Figures(
            queue_delay_ms=None if preempted else millis(dig(meta, "queue_time"), 1000),
            prefill_dur_ms=millis(dig(meta, "prefill_latency"), 1000),
            decode_dur_ms=None if total_ms is None or ttft_ms is None else millis(total_ms - ttft_ms),
            ttft_ms=ttft_ms,
            derived=("decode_dur_ms",),
            cached_tokens=count(dig(meta, "cached_tokens")),
            model_version=_weights(meta),
        )

    def is_request_span(self, span: Span) -> bool:
        return "rid" in span.attributes and "Req " in span.name

    def is_inner_span(self, span: Span) -> bool:
        """Stages hang below a span for each thread."""
        return span.name in (_QUEUE_SPAN, _PREFILL_SPAN) or "thread_label" in span.attributes

    def read_spans(self, request: Span, below: Sequence[Span]) -> Figures:
        def stage_ms(name: str) -> float | None:
            first = min((span for span in below if span.name == name), key=lambda s: s.start_ns, default=None)
            return millis(first.end_ns - first.start_ns, 1e-6) if first else None

        # The root's `time_in_model_prefill` includes the queue, and its `time_in_queue` is never set.
        value = request.attributes.get
        return Figures(
            queue_delay_ms=stage_ms(_QUEUE_SPAN),
            prefill_dur_ms=stage_ms(_PREFILL_SPAN),
            decode_dur_ms=millis(value("gen_ai.latency.time_in_model_decode"), 1000),
            ttft_ms=millis(value("gen_ai.latency.time_to_first_token"), 1000),
            prompt_tokens=count(value("gen_ai.usage.prompt_tokens")),
            completion_tokens=count(value("gen_ai.usage.completion_tokens")),
            cached_tokens=count(value("gen_ai.usage.cached_tokens")),
        )


def _weights(holder: Any) -> str | None:
    version = label(dig(holder, "weight_version"))
    return None if version == "default" else version
