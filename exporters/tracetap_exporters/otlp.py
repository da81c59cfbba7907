"""The exporter that sends a span for each request, set up by `otlp_endpoint` and the OTEL_* variables."""

import logging
import os
import threading
from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
from prometheus_client import CollectorRegistry, Counter

from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters import genai
from tracetap_exporters.table import ExporterContext
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.row import PHASE_FIELDS

log = logging.getLogger(__name__)

TRACES_PATH = "/v1/traces"
QUEUE_SPANS = 4096
CLOSE_S = 5.0
NS_PER_MS = 1_000_000


class OtlpExporter:
    name = "otlp"

    def __init__(self, instance: str, registry: CollectorRegistry, settings: RecorderSettings) -> None:
        _check_variables(settings.otlp_endpoint)
        self.reconfigure(settings)
        self._ids = _GivenIds()
        resource = Resource.create({"service.name": "tracetap", "service.instance.id": instance})
        try:
            self._provider = TracerProvider(
                resource=resource.merge(OTELResourceDetector().detect()),
                id_generator=self._ids,
                shutdown_on_exit=False,
            )
            self._provider.add_span_processor(_CountingQueue(registry, settings.otlp_endpoint))
        except (ValueError, OSError) as error:
            raise TracetapError(f"Bad OTEL_* variable: {error}") from None
        self._tracer = self._provider.get_tracer("tracetap")

    def reconfigure(self, settings: RecorderSettings) -> None:
        self._with_text = settings.otlp_text

    def export(self, record: Record, line: bytes) -> None:
        start_ns = round(fields.arrival_s(record) * 1000) * NS_PER_MS
        attributes = genai.attributes(record, with_text=self._with_text)
        trace_id = int(fields.otel_trace_id(record) or "0", 16)
        self._ids.give(trace_id, int(record.get("span_id") or "0", 16))
        span = self._tracer.start_span(
            f"{attributes['gen_ai.operation.name']} {record.get('model') or ''}".rstrip(),
            context=_client_context(trace_id, record.get("parent_span_id")),
            kind=trace.SpanKind.CLIENT,
            attributes=attributes,
            start_time=start_ns,
        )
        if "error.type" in attributes:
            span.set_status(trace.StatusCode.ERROR)
        self._add_phases(record, trace.set_span_in_context(span), start_ns)
        span.end(start_ns + _ns(fields.timing(record).get("e2e_ms") or 0))

    def close(self) -> None:
        """Flush with a deadline, since the SDK would wait 30 s for a collector that is down."""
        flush = threading.Thread(target=self._provider.shutdown, daemon=True)
        flush.start()
        flush.join(CLOSE_S)
        if flush.is_alive():
            log.error("The OTLP endpoint does not answer, so the last spans are lost.")

    def _add_phases(self, record: Record, parent: Context, start_ns: int) -> None:
        """Add a span for each phase. Engines report only durations, so place them around the first token."""
        metrics, timing = fields.server_metrics(record), fields.timing(record)
        first_token_ms = timing.get("ttft_ms")
        if first_token_ms is None and (decode_ms := metrics.get("decode_dur_ms")) is not None:
            first_token_ms = (timing.get("e2e_ms") or 0) - decode_ms
        before_ms = (metrics.get("queue_delay_ms") or 0) + (metrics.get("prefill_dur_ms") or 0)
        at_ns = start_ns + _ns(max(0, (first_token_ms or 0) - before_ms))
        for name, field in PHASE_FIELDS.items():
            if (duration_ms := fields.lookup(record, f"server_metrics.{field}")) is not None:
                source = (metrics.get("source") or {}).get(field)
                attributes = {"tracetap.source": source} if source else None
                phase = self._tracer.start_span(name, parent, attributes=attributes, start_time=at_ns)
                at_ns += _ns(duration_ms)
                phase.end(at_ns)


class _GivenIds(RandomIdGenerator):
    """Gives a request's span the ids that were sent upstream, so that the engine's spans are its children."""

    _trace_id = _span_id = 0

    def give(self, trace_id: int, span_id: int) -> None:
        self._trace_id, self._span_id = trace_id, span_id

    def generate_trace_id(self) -> int:
        return self._trace_id or super().generate_trace_id()

    def generate_span_id(self) -> int:
        given, self._span_id = self._span_id, 0
        return given or super().generate_span_id()


class _CountingSender(OTLPSpanExporter):
    def __init__(self, spans: Counter, endpoint: str | None) -> None:
        super().__init__(endpoint and endpoint.removesuffix(TRACES_PATH) + TRACES_PATH)
        self.finished = 0
        self._spans = spans

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = SpanExportResult.FAILURE
        try:
            result = super().export(spans)
        finally:
            self.finished += len(spans)
            self._spans.labels("sent" if result is SpanExportResult.SUCCESS else "failed").inc(len(spans))
        return result


class _CountingQueue(BatchSpanProcessor):
    """Drops a span itself when the queue is full, because the SDK would not say how many it dropped."""

    def __init__(self, registry: CollectorRegistry, endpoint: str | None) -> None:
        self._spans = Counter(
            "tracetap_otlp_spans", "Spans for the OTLP endpoint.", ["result"], registry=registry
        )
        for result in ("sent", "failed", "dropped"):
            self._spans.labels(result)
        self._sender, self._queued = _CountingSender(self._spans, endpoint), 0
        self._capacity = int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or QUEUE_SPANS)
        super().__init__(self._sender, max_queue_size=self._capacity)

    def on_end(self, span: ReadableSpan) -> None:
        if self._queued - self._sender.finished >= self._capacity:
            self._spans.labels("dropped").inc()
        elif span.context and span.context.trace_flags.sampled:
            self._queued += 1
            super().on_end(span)


def _check_variables(endpoint: str | None) -> None:
    def given(name: str) -> str | None:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(
            f"OTEL_EXPORTER_OTLP_{name}"
        )

    if (protocol := given("PROTOCOL")) not in (None, "", "http/protobuf"):
        raise TracetapError(
            f"Cannot send spans by {protocol}. Set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL=http/protobuf, "
            "and name the collector's HTTP port (4318)."
        )
    if not (endpoint or given("ENDPOINT") or "").startswith(("http://", "https://")):
        raise TracetapError("OTEL_EXPORTER_OTLP_ENDPOINT should be a URL, such as http://collector:4318.")


def _client_context(trace_id: int, parent_span_id: str | None) -> Context:
    if not parent_span_id:
        return Context()
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    parent = trace.SpanContext(trace_id, int(parent_span_id, 16), is_remote=True, trace_flags=sampled)
    return trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())


def _ns(ms: float) -> int:
    return round(ms * NS_PER_MS)


def create(context: ExporterContext) -> OtlpExporter:
    return OtlpExporter(context.instance, context.registry, context.settings)
