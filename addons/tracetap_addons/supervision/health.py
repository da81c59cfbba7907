"""The metrics that the proxy process keeps itself, so that they are there when the recorder is not."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from tracetap_addons.supervision.outbox import Outbox
from tracetap_addons.supervision.supervisor import Supervisor
from tracetap_capture.recorder.ledger import LEFT_OUT_REASONS, LOSS_REASONS, ProxyLedger, by_reason, settled


class HealthMetrics(Collector):
    def __init__(
        self, ledger: ProxyLedger, outbox: Outbox, supervisor: Supervisor, in_flight: Callable[[], int]
    ) -> None:
        self._ledger, self._outbox, self._supervisor, self._in_flight = ledger, outbox, supervisor, in_flight
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector(namespace="tracetap_proxy", registry=self.registry)

    def collect(self) -> Iterator[Metric]:
        ledger, budget, recorder = self._ledger, self._outbox.budget, self._supervisor
        seen, totals = ledger.seen, ledger.totals
        yield CounterMetricFamily("tracetap_requests_seen", "Requests on the captured routes.", seen)
        yield CounterMetricFamily("tracetap_records_written", "Records on disk.", totals["written", ""])
        yield CounterMetricFamily(
            "tracetap_records_text_dropped",
            "Records that kept only their numbers, because memory was short or the recorder restarted.",
            totals["text_dropped", ""],
        )
        yield _counters(
            "requests_left_out",
            "Requests left out on purpose.",
            "reason",
            by_reason(totals, "left_out"),
            LEFT_OUT_REASONS,
        )
        yield _counters(
            "requests_lost",
            "Requests that were served, but whose record was lost.",
            "reason",
            by_reason(totals, "lost"),
            LOSS_REASONS,
        )
        yield _counters("noise", "Requests left out as noise.", "rule", by_reason(totals, "noise"), ())
        yield _counters(
            "uncaptured_requests",
            "POSTs and WebSockets that were served on routes that are not captured.",
            "route",
            by_reason(totals, "uncaptured"),
            (),
        )
        yield _counters("bugs", "Exceptions in our own code.", "place", by_reason(totals, "bug"), ["builder"])
        yield _counters(
            "config_reloads",
            "Edits of the config.",
            "result",
            by_reason(totals, "reload"),
            ["applied", "rejected"],
        )
        yield _counters(
            "recorder_restarts", "Restarts of the recorder.", "cause", recorder.restarts, ["died", "hung"]
        )
        yield CounterMetricFamily("tracetap_segments_sealed", "Segments sealed.", ledger.segments_sealed)
        gauges = {
            "requests_in_flight": ("Open requests, on every route.", self._in_flight()),
            "requests_pending": ("Requests in flight or on their way to the disk.", seen - settled(totals)),
            "channel_depth": ("Captures waiting for the recorder.", self._outbox.exchanges),
            "buffer_bytes": ("Bytes of captures in flight or waiting.", budget.reserved_bytes),
            "buffer_limit_bytes": (
                "The capture buffer's size. Near it, text is dropped. At it, records are lost.",
                budget.limit_bytes,
            ),
            "recorder_up": ("1 while the recorder takes captures.", recorder.is_up),
            "capturing": ("1 if capture is on.", recorder.settings.capture),
            "storing_text": (
                "1 if text is stored, and 0 under content: none.",
                recorder.settings.content != "none",
            ),
            "sample_rate": ("The share of conversations kept.", recorder.settings.sample_rate),
        }
        for name, (meaning, value) in gauges.items():
            yield GaugeMetricFamily(f"tracetap_{name}", meaning, value)


def _counters(name: str, meaning: str, label: str, counts: Mapping[str, int], known: Iterable[str]) -> Metric:
    """Start known label values at zero, or Prometheus's `increase()` would miss the first loss."""
    family = CounterMetricFamily(f"tracetap_{name}", meaning, labels=[label])
    for value, count in {**dict.fromkeys(known, 0), **counts}.items():
        family.add_metric([value], count)
    return family
