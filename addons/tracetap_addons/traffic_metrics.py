"""Rate, status and latency as the proxy sees them. They need neither capture nor a running recorder.

The proxy parses no JSON, so two patterns stand in for a parser: one tells that a request asks for a
stream, and one that a stream has sent its first output. The records have the exact figures.
"""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

from prometheus_client import Counter, Histogram, disable_created_metrics
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tracetap_addons.json_members import find_key
from tracetap_capture.exchange import Ending
from tracetap_capture.settings.labels import LabelSettings
from tracetap_record.series import LATENCY_BUCKETS_S, status_class

ABANDONED_AFTER_S = 1.0  # Editors cancel requests sooner than this in normal use.
_USUAL_RESULTS = {
    "ok": ("2xx",),
    "client_error": ("4xx",),
    "engine_error": ("2xx", "5xx"),
    "abandoned": ("2xx", "none"),
    "cancelled": ("2xx", "none"),
}
_IS_TRUE = re.compile(rb"\s{0,16}:\s{0,16}true")
# A text field that is not empty, or a tool call. Events such as `response.created` and pings have neither.
_OUTPUT = re.compile(
    rb'"(?:content|text|delta|reasoning|reasoning_content|thinking|refusal|response|arguments|partial_json)"'
    rb': ?"[^"]|"tool_calls": ?\[ ?\{|"type": ?"(?:tool_use|function_call|custom_tool_call)"'
)
_OVERLAP_BYTES = 40  # A match may span two pieces of the reply.


@dataclass(slots=True, eq=False)
class OpenRequest:
    started_s: float
    is_stream: bool = False
    status: int | None = None
    first_token_s: float | None = None  # Seconds after the start.
    is_compressed: bool = False
    _unmatched: bytes = b""

    def see_request(self, data: bytes) -> bool:
        """Take a piece of the request's body, and return whether it asks for a stream."""
        self.is_stream = self.is_stream or any(
            _IS_TRUE.match(data, end) for _, end in find_key(data, "stream")
        )
        return self.is_stream

    def see_reply_head(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, kind = status, headers.get("content-type", "").lower()
        self.is_compressed = headers.get("content-encoding", "identity").lower() != "identity"
        # Ollama streams without being asked.
        self.is_stream = status < 300 and (self.is_stream or "event-stream" in kind or "ndjson" in kind)

    def see_reply(self, data: bytes) -> bool:
        """Take a piece of a stream, and return whether it has the first token."""
        text = self._unmatched + data
        if data and (self.is_compressed or _OUTPUT.search(text)):
            self.first_token_s, self._unmatched = time.monotonic() - self.started_s, b""
        else:
            self._unmatched = text[-_OVERLAP_BYTES:]
        return self.first_token_s is not None


class TrafficMetrics(Collector):
    """Covers the routes that tracetap records. Used on the proxy's loop only."""

    def __init__(self, settings: Callable[[], LabelSettings]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.open: dict[str, OpenRequest] = {}  # by flow id
        self.waiting_elsewhere: dict[object, list[OpenRequest]] = {}  # by worker
        self._settings = settings
        self._responses = Counter(
            "tracetap_responses", "Requests that ended.", ["outcome", "status_class"], registry=None
        )
        self._slo = Counter(
            "tracetap_slo_requests", "Requests that met or missed the objective.", ["result"], registry=None
        )
        self._first_token, self._duration = (
            Histogram(f"tracetap_{name}_seconds", meaning, labels, buckets=LATENCY_BUCKETS_S, registry=None)
            for name, meaning, labels in (
                ("first_token", "A stream's time to first token, or an abandoned request's wait.", ()),
                ("response", "Time until the request ended.", ("outcome",)),
            )
        )
        # Series start at zero, or `increase()` would miss their first requests.
        for outcome, classes in _USUAL_RESULTS.items():
            for name in classes:
                self._responses.labels(outcome, name)
        for result in ("met", "missed"):
            self._slo.labels(result)

    def end(self, request: OpenRequest, ending: Ending) -> None:
        self.count(request, ending, time.monotonic() - request.started_s)

    def waiting(self) -> list[OpenRequest]:
        """The open requests without a first token."""
        return [*filter(_is_waiting, self.open.values()), *chain(*self.waiting_elsewhere.values())]

    def count(self, request: OpenRequest, ending: Ending, took_s: float) -> None:
        status = 502 if ending == "engine_unreachable" else request.status
        outcome = _outcome(request, ending, took_s)
        self._responses.labels(outcome, status_class(status)).inc()
        self._duration.labels(outcome).observe(took_s)
        wait_s = request.first_token_s
        if wait_s is None and (outcome == "abandoned" or (outcome == "ok" and request.is_stream)):
            wait_s = took_s
        if wait_s is not None:
            self._first_token.observe(wait_s)
        settings = self._settings()
        is_late = (wait_s or 0) > settings.slo_ttft_seconds or took_s > (settings.slo_e2e_seconds or took_s)
        if outcome in ("engine_error", "abandoned") or (is_late and outcome != "client_error"):
            self._slo.labels("missed").inc()
        elif outcome == "ok" or (outcome == "cancelled" and wait_s is not None):
            self._slo.labels("met").inc()

    def collect(self) -> Iterator[Metric]:
        for family in (self._responses, self._slo, self._first_token, self._duration):
            yield from family.collect()
        yield GaugeMetricFamily("tracetap_slo_target", "The slo_target setting.", self._settings().slo_target)
        waiting = GaugeMetricFamily(
            "tracetap_requests_waiting", "Open requests without a first token.", labels=["stream"]
        )
        oldest = GaugeMetricFamily(
            "tracetap_oldest_wait_seconds",
            "Age of the oldest request without a first token.",
            labels=["stream"],
        )
        now_s = time.monotonic()
        for is_stream in (True, False):
            starts = [request.started_s for request in self.waiting() if request.is_stream == is_stream]
            waiting.add_metric([str(is_stream).lower()], len(starts))
            oldest.add_metric([str(is_stream).lower()], now_s - min(starts, default=now_s))
        yield from (waiting, oldest)


def _is_waiting(request: OpenRequest) -> bool:
    """Whether the request has no first token yet. A reply that is not a stream has it once it begins."""
    return request.first_token_s is None if request.is_stream else request.status is None


def _outcome(request: OpenRequest, ending: Ending, took_s: float) -> str:
    status = request.status or 0
    if status >= 500 or ending in ("engine_unreachable", "engine_broke", "timeout"):
        return "engine_error"
    if status >= 400:
        return "client_error"
    if ending == "complete":
        return "ok"
    is_abandoned = ending == "client_left" and _is_waiting(request) and took_s >= ABANDONED_AFTER_S
    return "abandoned" if is_abandoned else "cancelled"
