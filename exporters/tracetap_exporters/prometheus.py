"""Requests as Prometheus metrics, whether or not they get a record. Unknown figures are not observed."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Histogram

from tracetap_capture.labels import OTHER
from tracetap_capture.settings.labels import LabelSettings
from tracetap_exporters.table import ExporterContext
from tracetap_record import fields
from tracetap_record.record import Record
from tracetap_record.series import LATENCY_BUCKETS_S, status_class

# Clients choose models, keys and label values, so each has a cap past which new values count as `other`.
MAX_MODELS = 100  # `other` and `unknown` included
MAX_LABEL_VALUES = 50  # for each label, besides `other` and no value
MAX_LABEL_SETS = 200  # combinations of values
NO_MODEL = "unknown"
MAX_MODEL_CHARS = 128
MAX_EXEMPLAR_CHARS = 120  # OpenMetrics allows 128 with the label's name.

_GAP_BUCKETS_S = (0.0025, 0.005, 0.01, 0.015, 0.02, 0.03, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5)


def _ttft_or_wait_ms(record: Record) -> float | None:
    """The TTFT. For a request abandoned before any output, its wait, which is a lower bound."""
    ttft_ms = fields.ttft_ms(record)
    if ttft_ms is None and fields.finish_reason(record) == "abort":
        return fields.timing(record).get("e2e_ms")
    return ttft_ms


def _e2e_ms(record: Record) -> float | None:
    """The total time. Errors are left out, because quick refusals would make a failing engine look fast."""
    return None if _is_error(record) else fields.timing(record).get("e2e_ms")


def _at(path: str) -> Callable[[Record], float | None]:
    return lambda record: fields.lookup(record, path)


# Name: meaning, and the figure in milliseconds.
_HISTOGRAMS = {
    "ttft": ("Time to first token, or the wait of a request abandoned before it.", _ttft_or_wait_ms),
    "e2e": ("Time to the reply's last byte, or until the client left.", _e2e_ms),
    "queue": ("Time in the engine's queue.", _at("server_metrics.queue_delay_ms")),
    "prefill": ("The engine's prefill time.", _at("server_metrics.prefill_dur_ms")),
    "decode": ("The engine's decode time.", _at("server_metrics.decode_dur_ms")),
    "inter_token": ("Each stream's median gap between events.", _at("timing.itl_p50_ms")),
    "inter_token_max": ("Each stream's longest gap between events.", _at("timing.itl_max_ms")),
}
_PREFILL_HISTOGRAMS = ("queue", "prefill")
# Name: meaning, and the record's field.
_TOKENS = {
    "prompt_tokens": ("Prompt tokens, cached ones included.", "completion.usage.prompt_tokens"),
    "completion_tokens": ("Generated tokens.", "completion.usage.completion_tokens"),
    "cached_tokens": ("Prompt tokens that came from the prefix cache.", "completion.usage.cached_tokens"),
    "prompt_tokens_estimated": ("Prompt tokens that the engine did not report.", "estimate.prompt_tokens"),
    "completion_tokens_estimated": (
        "Generated tokens that the engine did not report.",
        "estimate.completion_tokens",
    ),
}


class PrometheusExporter:
    name = "prometheus"

    def __init__(self, registry: CollectorRegistry, settings: LabelSettings) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"tracetap_{name}", meaning, labels, registry=registry)

        self._histograms = {
            name: Histogram(
                f"tracetap_{name}_seconds",
                meaning,
                ["model"],
                buckets=_GAP_BUCKETS_S if name == "inter_token" else LATENCY_BUCKETS_S,
                registry=registry,
            )
            for name, (meaning, _) in _HISTOGRAMS.items()
        }
        self._requests = counter("requests", "Requests.", "model", "finish_reason", "status_class")
        self._tokens = {name: counter(name, meaning, "model") for name, (meaning, _) in _TOKENS.items()}
        self._prefill_halves = counter("prefill_halves", "Requests whose decode ran on another replica.")
        self._cache_known = counter(
            "cache_reported_tokens", "Prompt tokens of requests whose cached count is known.", "model"
        )
        self._cache_lookups = counter("cache_requests", "Requests by prefix cache result.", "model", "result")
        self._timing_source = counter(
            "engine_timings", "Answered requests by source of their prefill time.", "source"
        )
        self._replacements = counter("scrub_replacements", "Replacements by the scrubber.", "kind")
        self._scrub_failures = counter("scrub_failures", "Records stored without text as scrubbing failed.")
        self._models = {OTHER, NO_MODEL}
        self._registry = registry
        self._clients = _ClientSeries(registry, settings.label_names)

    def reconfigure(self, settings: LabelSettings) -> None:
        if settings.label_names != self._clients.label_names:
            self._clients.unregister()
            self._clients = _ClientSeries(self._registry, settings.label_names)

    def export(self, record: Record, line: bytes) -> None:
        self.count(record)
        for kind, count in (record.get("scrubbed") or {}).items():
            self._replacements.labels(kind).inc(count)
        if "scrub_failed" in (record.get("flags") or ()):
            self._scrub_failures.inc()
        if not fields.is_flagged(record):
            sources = fields.server_metrics(record).get("source") or {}
            self._timing_source.labels(sources.get("prefill_dur_ms", "none")).inc()

    def count(self, record: Record, left_out: str | None = None) -> None:
        """Count a record, or the summary of a request that was left out for this reason."""
        model, is_half = self._model_label(record), fields.is_prefill_half(record)
        tokens = {
            name: count
            for name, (_, path) in _TOKENS.items()
            if (count := fields.lookup(record, path)) is not None and (name == "cached_tokens" or not is_half)
        }
        for name, count in tokens.items():
            self._tokens[name].labels(model).inc(count)
        if "cached_tokens" in tokens and (prompt := fields.usage(record).get("prompt_tokens")) is not None:
            self._cache_known.labels(model).inc(prompt)
            self._cache_lookups.labels(model, "hit" if tokens["cached_tokens"] else "miss").inc()
        if is_half:
            self._prefill_halves.inc()
        else:
            finish = fields.finish_reason(record) or ("error" if _is_error(record) else "none")
            self._requests.labels(model, finish, status_class(record.get("status"))).inc()
        is_timed = left_out != "noise"  # One-token probes would make the percentiles look better.
        for name in () if not is_timed else _PREFILL_HISTOGRAMS if is_half else _HISTOGRAMS:
            _observe(self._histograms[name].labels(model), _HISTOGRAMS[name][1](record), record)
        self._clients.count(record, tokens, _ttft_or_wait_ms(record) if is_timed else None)

    def close(self) -> None:
        """Nothing to flush, since Prometheus pulls."""

    def _model_label(self, record: Record) -> str:
        """A model gets its own series only after a request for it is accepted, so typos cannot use up the
        cap.
        """
        model = (record.get("model") or NO_MODEL)[:MAX_MODEL_CHARS]
        if _was_accepted(record) and len(self._models) < MAX_MODELS:
            self._models.add(model)
        return model if model in self._models else OTHER


class _ClientSeries:
    """Requests, tokens and TTFT by the operator's labels, or by API key if there are none."""

    def __init__(self, registry: CollectorRegistry, label_names: tuple[str, ...]) -> None:
        self.label_names, self._registry = label_names, registry
        names = label_names or ("api_key_hash",)
        self._requests = Counter(
            "tracetap_client_requests", "Requests.", [*names, "status_class"], registry=registry
        )
        self._tokens = {
            name: Counter(f"tracetap_client_{name}", meaning, names, registry=registry)
            for name, (meaning, _) in _TOKENS.items()
        }
        self._ttft = Histogram(
            "tracetap_client_ttft_seconds",
            _HISTOGRAMS["ttft"][0],
            names,
            buckets=LATENCY_BUCKETS_S,
            registry=registry,
        )
        self._values: list[set[str]] = [set() for _ in names]
        self._sets: set[tuple[str, ...]] = set()

    def unregister(self) -> None:
        for family in (self._requests, self._ttft, *self._tokens.values()):
            self._registry.unregister(family)

    def count(self, record: Record, tokens: dict[str, int], ttft_ms: float | None) -> None:
        values = self._capped_values(record)
        for name, count in tokens.items():
            self._tokens[name].labels(*values).inc(count)
        if not fields.is_prefill_half(record):
            self._requests.labels(*values, status_class(record.get("status"))).inc()
            _observe(self._ttft.labels(*values), ttft_ms, record)

    def _capped_values(self, record: Record) -> tuple[str, ...]:
        labels = record.get("labels") or {}
        sent = [labels.get(name) for name in self.label_names] or [
            fields.lookup(record, "client.api_key_hash")
        ]
        # Otherwise a caller who tries keys could use up the cap.
        may_add = record.get("status") not in (401, 403) and len(self._sets) < MAX_LABEL_SETS
        for known, value in zip(self._values, sent, strict=True):
            if value and value != OTHER and may_add and len(known) < MAX_LABEL_VALUES:
                known.add(value)
        values = tuple(
            (value if value in known else OTHER) if value else ""
            for known, value in zip(self._values, sent, strict=True)
        )
        if len(self._sets) < MAX_LABEL_SETS:
            self._sets.add(values)
        return values if values in self._sets else (OTHER,) * len(values)


def _observe(histogram: Histogram, value_ms: float | None, record: Record) -> None:
    if value_ms is not None:
        trace_id = record.get("trace_id")  # The summary of a request that was left out has none.
        exemplar = {"trace_id": trace_id} if trace_id and len(trace_id) <= MAX_EXEMPLAR_CHARS else None
        histogram.observe(value_ms / 1000, exemplar)


def _is_error(record: Record) -> bool:
    return fields.is_failure(record) and fields.finish_reason(record) != "abort"


def _was_accepted(record: Record) -> bool:
    """Whether the engine accepted the request. An abandoned stream counts if the engine had begun it."""
    is_unanswered = fields.finish_reason(record) == "abort" and record.get("status") is None
    return not (_is_error(record) or is_unanswered)


def create(context: ExporterContext) -> PrometheusExporter:
    return PrometheusExporter(context.registry, context.settings)
