"""Engines' spans, cut down to ids, times and the few attributes that hold no text."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

_NUMBER_PREFIXES = ("gen_ai.latency.", "gen_ai.usage.")
_MARKERS = ("rid", "thread_label")  # Only their presence matters: it tells the kind of span.
MAX_ATTRIBUTES = 16
MAX_NAME_CHARS = 64


@dataclass(frozen=True, slots=True)
class Span:
    """Ids are lower-case hex."""

    trace_id: str
    span_id: str
    parent_span_id: str
    name: str
    start_ns: int
    end_ns: int
    attributes: Mapping[str, Any]


def decode_spans(body: bytes, *, is_json: bool = False) -> list[Span]:
    """Read one OTLP export. Raises ValueError if it is none."""
    # Imported here, so that a sidecar without a span receiver does not carry protobuf.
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
        Span(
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
    """OTLP's JSON writes ids in hex, which protobuf takes for base64: that gives 12 or 24 bytes."""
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
