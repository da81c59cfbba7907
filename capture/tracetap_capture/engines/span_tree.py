"""Finding a request's timings among spans, by trace id and parent span id."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from tracetap_capture.engines.adapter import Adapter, Figures
from tracetap_capture.engines.figures import apply_figures, has_several_sequences
from tracetap_capture.engines.spans import EngineSpan
from tracetap_capture.engines.table import ADAPTERS
from tracetap_record.fields import otel_trace_id
from tracetap_record.record import Record

type SpanKey = tuple[str, str]  # trace id, span id
type Children = Mapping[SpanKey, Mapping[str, EngineSpan]]  # from a parent to its children by their ids

MAX_DEPTH = 2  # below a request's span: threads, then stages
_SENDERS = [adapter for adapter in ADAPTERS.values() if adapter.sends_spans]


def span_key(record: Record) -> SpanKey | None:
    """The key of the proxy's span, which the engine's span for this request has as its parent."""
    trace_id, span_id = otel_trace_id(record), record.get("span_id")
    return (trace_id, span_id) if trace_id and span_id else None


def sender_of(span: EngineSpan) -> Adapter | None:
    """The adapter that recognises this as its engine's span for a whole request."""
    return next((adapter for adapter in _SENDERS if adapter.is_request_span(span)), None)


def is_needed(span: EngineSpan) -> bool:
    return any(adapter.is_request_span(span) or adapter.is_inner_span(span) for adapter in _SENDERS)


def figures_under(key: SpanKey, children: Children) -> Figures | None:
    """The figures in a span's children. None if it has none, or if they disagree, as after a retry."""
    found = {
        sender.read_spans(span, _below(span, children, MAX_DEPTH))
        for span in children.get(key, {}).values()
        if (sender := sender_of(span))
    }
    return found.pop() if len(found) == 1 else None


def timings_from_spans(record: Record, spans: Iterable[EngineSpan]) -> bool:
    """Fill what the record lacks from the spans of its trace. Returns whether its own span was found."""
    children: dict[SpanKey, dict[str, EngineSpan]] = defaultdict(dict)
    for span in spans:
        children[span.trace_id, span.parent_span_id][span.span_id] = span
    key = span_key(record)
    figures = figures_under(key, children) if key and not has_several_sequences(record) else None
    if figures:
        apply_figures(record, figures, "span")
    return figures is not None


def _below(parent: EngineSpan, children: Children, depth: int) -> list[EngineSpan]:
    spans = list(children.get((parent.trace_id, parent.span_id), {}).values())
    return spans + [deeper for span in spans if depth > 1 for deeper in _below(span, children, depth - 1)]
