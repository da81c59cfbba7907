"""The simulated engine's timings in vLLM's three forms: reply fields, Prometheus series and spans."""

import time
from collections.abc import Mapping
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from tracetap_lab.engine.options import BLOCK_TOKENS, EngineOptions
from tracetap_lab.engine.runner import RealTimeScheduler
from tracetap_lab.scheduler.job import Job

_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 480)
_COUNTERS = (
    "prompt_tokens",
    "generation_tokens",
    "prefix_cache_queries",
    "prefix_cache_hits",
    "num_preemptions",
)
# For each field of Timings: its histogram and its span attribute.
_NAMES = (
    ("request_queue_time_seconds", "time_in_queue"),
    ("request_prefill_time_seconds", "time_in_model_prefill"),
    ("request_decode_time_seconds", "time_in_model_decode"),
    ("request_inference_time_seconds", "time_in_model_inference"),
    ("time_to_first_token_seconds", "time_to_first_token"),
    ("e2e_request_latency_seconds", "e2e"),
)


class Timings(NamedTuple):
    queue_s: float
    prefill_s: float
    decode_s: float
    inference_s: float
    ttft_s: float
    e2e_s: float


def timings(job: Job) -> Timings:
    arrived, scheduled, first, last = job.arrival_s, job.scheduled_s, job.first_token_s, job.finished_s
    return Timings(
        scheduled - arrived,
        first - scheduled,
        last - first,
        last - scheduled,
        first - arrived,
        last - arrived,
    )


def reply_metrics(job: Job) -> dict[str, float | None]:
    took = timings(job)
    return {
        "time_to_first_token_ms": took.prefill_s * 1000,  # As in vLLM, this leaves the queue out.
        "generation_time_ms": took.decode_s * 1000,
        "queue_time_ms": took.queue_s * 1000,
        "mean_itl_ms": took.decode_s * 1000 / (job.output_tokens - 1) if job.output_tokens > 1 else None,
        "tokens_per_second": job.output_tokens / took.inference_s if took.inference_s else None,
    }


class Metrics:
    def __init__(self, options: EngineOptions, runner: RealTimeScheduler) -> None:
        self.registry = registry = CollectorRegistry()
        self._labels = labels = {"engine": "0", "model_name": options.model_name}

        def gauge(name: str, labels: Mapping[str, object]) -> Gauge:
            return Gauge(f"vllm:{name}", name, list(labels), registry=registry).labels(**labels)

        scheduler = runner.scheduler
        gauge("num_requests_running", labels).set_function(lambda: len(scheduler.running))
        gauge("num_requests_waiting", labels).set_function(lambda: runner.waiting)
        gauge("kv_cache_usage_perc", labels).set_function(
            lambda: scheduler.memory.used_tokens / options.kv_tokens
        )
        config = {
            "engine": "0",
            "block_size": BLOCK_TOKENS,
            "num_gpu_blocks": options.kv_tokens // BLOCK_TOKENS,
            "enable_prefix_caching": options.profile.prefix_cache,
        }
        gauge("cache_config_info", config).set(1)
        self._counters = [
            Counter(f"vllm:{name}", name, list(labels), registry=registry).labels(**labels)
            for name in _COUNTERS
        ]
        self._histograms = [
            Histogram(f"vllm:{name}", name, list(labels), registry=registry, buckets=_BUCKETS_S).labels(
                **labels
            )
            for name, _ in _NAMES
        ]
        self._ended = Counter(
            "vllm:request_success", "requests", [*labels, "finished_reason"], registry=registry
        )

    def observe(self, job: Job, finish_reason: str) -> None:
        self._ended.labels(**self._labels, finished_reason=finish_reason).inc()
        if finish_reason == "abort":
            return
        amounts = (
            job.prompt_tokens,
            job.output_tokens,
            job.prompt_tokens,
            job.cached_tokens,
            job.preemptions,
        )
        for counter, amount in zip(self._counters, amounts, strict=True):
            counter.inc(amount)
        for histogram, seconds in zip(self._histograms, timings(job), strict=True):
            histogram.observe(seconds)


class Spans:
    """Sends `llm_request` spans over OTLP/HTTP. As in vLLM, OTEL_BSP_SCHEDULE_DELAY sets their delay."""

    def __init__(self, endpoint: str) -> None:
        # These imports take longer than all the rest of the engine's start.
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        url = endpoint.rstrip("/").removesuffix("/v1/traces") + "/v1/traces"
        self._provider = TracerProvider()
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(url)))
        self._tracer = self._provider.get_tracer("tracetap.engine")

    def send(self, job: Job, request_id: str, headers: Mapping[str, str]) -> None:
        from opentelemetry.propagate import extract
        from opentelemetry.trace import SpanKind

        took = timings(job)
        attributes: dict[str, float | str] = {
            **{f"gen_ai.latency.{name}": seconds for (_, name), seconds in zip(_NAMES, took, strict=True)},
            "gen_ai.request.id": request_id,
            "gen_ai.usage.prompt_tokens": job.prompt_tokens,
            "gen_ai.usage.completion_tokens": job.output_tokens,
        }
        start_ns = time.time_ns() - int(took.e2e_s * 1e9)
        self._tracer.start_span(
            "llm_request", extract(headers), SpanKind.SERVER, attributes, None, start_ns
        ).end()

    def close(self) -> None:
        self._provider.shutdown()
