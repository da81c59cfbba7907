"""Records as Prometheus metrics. What a record does not know is not observed."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from tracetap_exporters.table import ExporterContext
from tracetap_record import fields
from tracetap_record.record import Record

MAX_MODELS = 100  # Values of the `model` label, the two below included: clients choose the name.
OTHER_MODEL, NO_MODEL = "other", "unknown"
MAX_MODEL_CHARS = 128

_LATENCY_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_GAP_S = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5)
_JOINED_FIELD = "prefill_dur_ms"

# Name: meaning, buckets, and the figure in milliseconds.
_HISTOGRAMS = {
    "ttft": ("Time to first token: the proxy's figure, else the engine's.", _LATENCY_S, fields.ttft_ms),
    "e2e": ("Time to the reply's last byte.", _LATENCY_S, lambda r: fields.timing(r).get("e2e_ms")),
    "queue": (
        "Time in the engine's queue.",
        _LATENCY_S,
        lambda r: fields.server_metrics(r).get("queue_delay_ms"),
    ),
    "prefill": (
        "The engine's prefill time.",
        _LATENCY_S,
        lambda r: fields.server_metrics(r).get("prefill_dur_ms"),
    ),
    "decode": (
        "The engine's decode time.",
        _LATENCY_S,
        lambda r: fields.server_metrics(r).get("decode_dur_ms"),
    ),
    "inter_token": (
        "Each stream's median gap between events.",
        _GAP_S,
        lambda r: fields.timing(r).get("itl_p50_ms"),
    ),
    "inter_token_max": (
        "Each stream's longest gap.",
        _LATENCY_S,
        lambda r: fields.timing(r).get("itl_max_ms"),
    ),
}


class PrometheusExporter:
    name = "prometheus"

    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"tracetap_{name}", meaning, labels, registry=registry)

        self._histograms = [
            (
                Histogram(f"tracetap_{name}_seconds", meaning, ["model"], buckets=buckets, registry=registry),
                read,
            )
            for name, (meaning, buckets, read) in _HISTOGRAMS.items()
        ]
        self._requests = counter("requests", "Recorded requests.", "model", "finish_reason")
        self._prompt = counter("prompt_tokens", "Prompt tokens, cached ones included.", "model")
        self._completion = counter("completion_tokens", "Generated tokens.", "model")
        self._cached = counter("cached_tokens", "Prompt tokens that came from the prefix cache.", "model")
        self._cache_known = counter(
            "cache_reported_tokens", "Prompt tokens of requests whose cached count is known.", "model"
        )
        self._cache_lookups = counter("cache_requests", "Requests by prefix cache result.", "model", "result")
        self._timing_source = counter(
            "engine_timings", "Answered requests by source of their prefill time.", "source"
        )
        self._replacements = counter("scrub_replacements", "Replacements by the scrubber.", "kind")
        self._scrub_failures = counter("scrub_failures", "Records whose text went because scrubbing failed.")
        self._models = {OTHER_MODEL, NO_MODEL}

    def export(self, record: Record, line: bytes) -> None:
        failed = fields.is_failure(record)
        model = self._model_label(record, failed)
        self._requests.labels(model, fields.finish_reason(record) or ("error" if failed else "none")).inc()
        self._count_tokens(record, model)
        for kind, count in (record.get("scrubbed") or {}).items():
            self._replacements.labels(kind).inc(count)
        if "scrub_failed" in (record.get("flags") or ()):
            self._scrub_failures.inc()
        if not fields.is_flagged(record):
            sources = fields.server_metrics(record).get("source") or {}
            self._timing_source.labels(sources.get(_JOINED_FIELD, "none")).inc()
            for histogram, read in self._histograms:
                if (value_ms := read(record)) is not None:
                    histogram.labels(model).observe(value_ms / 1000)

    def close(self) -> None:
        """Prometheus pulls, so nothing waits here."""

    def _count_tokens(self, record: Record, model: str) -> None:
        usage = fields.usage(record)
        prompt, cached = usage.get("prompt_tokens"), usage.get("cached_tokens")
        if prompt is not None:
            self._prompt.labels(model).inc(prompt)
        if (completion := usage.get("completion_tokens")) is not None:
            self._completion.labels(model).inc(completion)
        if prompt is not None and cached is not None:
            self._cached.labels(model).inc(cached)
            self._cache_known.labels(model).inc(prompt)
            self._cache_lookups.labels(model, "hit" if cached else "miss").inc()

    def _model_label(self, record: Record, failed: bool) -> str:
        """A name earns a place only when the engine has served it, so that typos do not use up the places."""
        model = (record.get("model") or NO_MODEL)[:MAX_MODEL_CHARS]
        if not failed and len(self._models) < MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else OTHER_MODEL


def create(context: ExporterContext) -> PrometheusExporter:
    return PrometheusExporter(context.registry)
