"""Decoding engines' spans. Only ids, times and a few numeric attributes are kept, never text."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from tracetap_record.values import millis

_NUMBER_PREFIXES = ("gen_ai.latency.", "gen_ai.usage.")
_MARKERS = ("rid", "thread_label")  # Their presence identifies the kind of span. Values are dropped.
MAX_ATTRIBUTES = 16
MAX_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class EngineSpan:
    """Ids are lower-case hex."""

    trace_id: str
    span_id: str
    parent_span_id: str
    name: str
    start_ns: int
    end_ns: int
    attributes: Mapping[str, Any]

    @property
    def duration_ms(self) -> float | None:
        return millis(self.end_ns - self.start_ns, 1e-6)


def decode_spans(body: bytes, *, is_json: bool = False) -> list[EngineSpan]:
    """Read one OTLP export. Raises ValueError if the body is not one."""
    # Imported here, so that a sidecar without a span receiver does not load protobuf.
    from google.protobuf import json_format, message
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    export = ExportTraceServiceRequest()
    try:
        if is_json:
            json_format.Parse(body, export, ignore_unknown_fields=True)
        else:
            export.ParseFromString(body)
    except (message.DecodeError, json_format.ParseError, RecursionError):
        raise ValueError("not an OTLP export") from None
    return [
        EngineSpan(
            _hex(span.trace_id),
            _hex(span.span_id),
            _hex(span.parent_span_id),
            span.name[:MAX_NAME_CHARS],
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            _kept(span.attributes),
        )
        for resource in export.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
        if span.trace_id
    ]


def _hex(raw_id: bytes) -> str:
    """An id as hex. OTLP's JSON has hex ids, which protobuf decodes as base64, so undo that."""
    return b64encode(raw_id).decode().lower() if len(raw_id) in (12, 24) else raw_id[:16].hex()


def _kept(attributes: Iterable[Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for attribute in attributes:
        key, kind = attribute.key[:MAX_NAME_CHARS], attribute.value.WhichOneof("value")
        if key in _MARKERS:
            kept[key] = True
        elif key.startswith(_NUMBER_PREFIXES) and kind in ("int_value", "double_value"):
            kept[key] = getattr(attribute.value, kind)
        if len(kept) == MAX_ATTRIBUTES:
            break
    return kept
