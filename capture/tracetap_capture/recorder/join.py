"""Records that wait for their span, and spans that wait for their record.

Invariants: every record that is held comes out of `released` or `drain` exactly once; a record changes
only by spans that name its own trace id and span id as their parent; both sides are bounded.
"""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import orjson
from prometheus_client import CollectorRegistry, Counter, Gauge

from tracetap_capture.engines import EngineSpan
from tracetap_capture.engines.figures import (
    apply_figures,
    has_all_phases,
    has_several_sequences,
    lacks_timings,
)
from tracetap_capture.engines.span_tree import (
    MAX_DEPTH,
    SpanKey,
    figures_under,
    is_needed,
    sender_of,
    span_key,
)
from tracetap_capture.engines.table import adapter_for
from tracetap_record.fields import is_failure, lookup
from tracetap_record.record import Record

WAIT_S = 10
GIVE_UP_AFTER_S = 60
MAX_WAITING_BYTES = 128 * 2**20
# A span can be minutes ahead of its record: the engine finishes while a slow client still reads.
SPAN_LIFE_S = 300
MAX_SPANS = 20_000  # about 1.5 KB each
MAX_CHILDREN = 256  # of one span
_RECORD_OVERHEAD_BYTES = 6000  # what Python's objects add to a record's JSON


def weight(record: Record) -> int:
    """Roughly how many bytes a record takes in memory."""
    return len(orjson.dumps(record)) + _RECORD_OVERHEAD_BYTES


@dataclass(frozen=True, slots=True)
class _Held:
    record: Record
    weight: int
    deadline_s: float


class SpanJoin:
    """`add` is called by the receiver's threads, and all other methods by the recorder's thread."""

    def __init__(self, registry: CollectorRegistry, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock, self._lock = clock, threading.Lock()
        self._children: dict[SpanKey, dict[str, EngineSpan]] = {}
        self._parents: dict[SpanKey, SpanKey] = {}
        self._spans: deque[tuple[float, EngineSpan]] = deque()  # with their expiry, oldest first
        self._held: OrderedDict[SpanKey, _Held] = OrderedDict()
        self._held_bytes = 0
        self._done: list[Record] = []
        self._unanswered_since_s: float | None = None  # the first request since the last span
        self._outcomes = Counter(
            "tracetap_span_joins", "Records that lacked timings, by outcome.", ["result"], registry=registry
        )
        for result in ("joined", "no_span", "overflow", "not_awaited"):
            self._outcomes.labels(result)
        waiting = Gauge("tracetap_span_waiting_records", "Records that wait for a span.", registry=registry)
        waiting.set_function(lambda: len(self._held))

    def hold(self, record: Record) -> bool:
        """Keep a record until its span arrives. Returns False if it need not wait."""
        key = span_key(record)
        if not (key and lacks_timings(record) and _may_get_span(record)):
            return False
        with self._lock:
            now_s, figures = self._clock(), figures_under(key, self._children)
            # Engines send no span for a request that failed or was aborted.
            if (figures and has_all_phases(figures, record)) or is_failure(record) or key in self._held:
                self._finish(key, record, "not_awaited")
                return False
            if self._unanswered_since_s is None:
                self._unanswered_since_s = now_s
            if now_s - self._unanswered_since_s > GIVE_UP_AFTER_S:
                self._finish(key, record, "not_awaited")
                return False
            self._held[key] = _Held(record, weight(record), now_s + WAIT_S)
            self._held_bytes += self._held[key].weight
            while self._held_bytes > MAX_WAITING_BYTES:
                self._release(next(iter(self._held)), "overflow")
            return True

    def add(self, spans: Iterable[EngineSpan]) -> None:
        needed = [span for span in spans if is_needed(span)]
        with self._lock:
            for start in range(0, len(needed), MAX_SPANS // 2):
                self._add_batch(needed[start : start + MAX_SPANS // 2])

    def released(self) -> list[Record]:
        with self._lock:
            now_s = self._clock()
            while self._held and next(iter(self._held.values())).deadline_s <= now_s:
                self._release(next(iter(self._held)), "no_span")
            self._forget_spans()
            done, self._done = self._done, []
            return done

    def drain(self) -> list[Record]:
        with self._lock:
            for key in list(self._held):
                self._release(key, "no_span")
        return self.released()

    def _add_batch(self, spans: list[EngineSpan]) -> None:
        for span in spans:
            self._keep(span)
        if any(map(sender_of, spans)):
            self._unanswered_since_s = None
        for key in {self._held_ancestor(span) for span in spans}:
            figures = figures_under(key, self._children) if key else None
            if key and figures and has_all_phases(figures, self._held[key].record):
                self._release(key, "joined")
        self._forget_spans()

    def _keep(self, span: EngineSpan) -> None:
        parent = (span.trace_id, span.parent_span_id)
        own = (span.trace_id, span.span_id)
        siblings = self._children.get(parent, {})
        if span.parent_span_id and span.span_id not in siblings and len(siblings) < MAX_CHILDREN:
            self._children[parent] = siblings
            siblings[span.span_id], self._parents[own] = span, parent
            self._spans.append((self._clock() + SPAN_LIFE_S, span))

    def _forget_spans(self) -> None:
        now_s = self._clock()
        while self._spans and (len(self._spans) > MAX_SPANS or self._spans[0][0] < now_s):
            _, span = self._spans.popleft()
            parent = (span.trace_id, span.parent_span_id)
            self._parents.pop((span.trace_id, span.span_id), None)
            del self._children[parent][span.span_id]
            if not self._children[parent]:
                del self._children[parent]

    def _held_ancestor(self, span: EngineSpan) -> SpanKey | None:
        key: SpanKey | None = (span.trace_id, span.parent_span_id)
        for _ in range(MAX_DEPTH):
            if key and key not in self._held:
                key = self._parents.get(key)
        return key if key in self._held else None

    def _release(self, key: SpanKey, otherwise: str) -> None:
        held = self._held.pop(key)
        self._held_bytes -= held.weight
        self._finish(key, held.record, otherwise)
        self._done.append(held.record)

    def _finish(self, key: SpanKey, record: Record, otherwise: str) -> None:
        """Apply whatever spans have arrived, even if some are missing."""
        if figures := figures_under(key, self._children):
            apply_figures(record, figures, "span")
        self._outcomes.labels("joined" if figures else otherwise).inc()


def _may_get_span(record: Record) -> bool:
    name = lookup(record, "engine.name")
    return (name is None or adapter_for(name).sends_spans) and not has_several_sequences(record)
