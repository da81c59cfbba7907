"""What the last minute of records adds up to, and what the sources say they lost."""

import heapq
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tracetap_analysis.stats import distribution, ratio
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.times import format_timestamp
from tracetap_store.sidecar_client import SidecarClient, is_sidecar
from tracetap_store.store import open_store

MAX_RECORDS = 50_000  # Past this the window shrinks.
SLOWEST = 20
LOSS_POLL_S = 2

_LATENCIES: dict[str, Callable[[Record], float | None]] = {
    "ttft_ms": fields.ttft_ms,
    "queue_delay_ms": lambda record: fields.server_metrics(record).get("queue_delay_ms"),
    "prefill_dur_ms": lambda record: fields.server_metrics(record).get("prefill_dur_ms"),
    "decode_dur_ms": lambda record: fields.server_metrics(record).get("decode_dur_ms"),
    "itl_p50_ms": lambda record: fields.timing(record).get("itl_p50_ms"),
    "e2e_ms": lambda record: fields.timing(record).get("e2e_ms"),
}
_KEPT = ("request_id", "timestamp", "trace_id", "instance", "model", "engine", "status", "timing", "flags")
_LOAD = ("running", "waiting", "kv_cache_usage", "gpu_util")


@dataclass(slots=True)
class Summary:
    window_s: float
    until: str | None  # when the newest request ended
    requests: int
    flagged: int  # left out of the latencies
    failed: int
    requests_per_s: float
    prompt_tokens_per_s: float
    output_tokens_per_s: float
    cache_hit_ratio: float | None
    latencies: dict[str, dict[str, float]]
    engines: list[dict[str, Any]]
    slowest: list[Record]
    history: list[int]  # requests that ended in each sixtieth of the window


class Activity:
    def __init__(self, window_s: float) -> None:
        self._window_s = window_s
        self._ended: deque[tuple[float, Record]] = deque(maxlen=MAX_RECORDS)

    def add(self, record: Record) -> None:
        """Keep the record's figures, and none of its text."""
        slim = {key: record.get(key) for key in (*_KEPT, "server_metrics", "recount")}
        slim["completion"] = {"finish_reason": fields.finish_reason(record), "usage": fields.usage(record)}
        ended_s = fields.ended_s(record)
        self._ended.append((ended_s, cast(Record, slim)))
        while self._ended[0][0] < ended_s - 2 * self._window_s:
            self._ended.popleft()

    def summary(self, now_s: float | None = None) -> Summary:
        """The window up to `now_s`, or else up to the newest record."""
        newest_s = max((ended_s for ended_s, _ in self._ended), default=None)
        until_s = max(now_s or 0, newest_s or 0)
        recent = [(ended_s, record) for ended_s, record in self._ended if ended_s > until_s - self._window_s]
        records = [record for _, record in recent]
        good = [record for record in records if not fields.is_flagged(record)]
        # Rates count from the first arrival that is known of, so that a fresh start does not dilute them.
        first_s = min((fields.arrival_s(record) for _, record in self._ended), default=until_s)
        span_s = min(self._window_s, max(until_s - first_s, 1))
        ticks = Counter(int((until_s - ended_s) * 60 / self._window_s) for ended_s, _ in recent)
        return Summary(
            window_s=self._window_s,
            until=None if newest_s is None else format_timestamp(newest_s),
            requests=len(records),
            flagged=len(records) - len(good),
            failed=sum(map(fields.is_failure, records)),
            requests_per_s=len(records) / span_s,
            prompt_tokens_per_s=sum(fields.prompt_tokens(record) or 0 for record in records) / span_s,
            output_tokens_per_s=sum(fields.completion_tokens(record) or 0 for record in records) / span_s,
            cache_hit_ratio=_cache_hit_ratio(records),
            latencies={name: _percentiles([read(r) for r in good]) for name, read in _LATENCIES.items()},
            engines=_engines(records),
            slowest=heapq.nlargest(SLOWEST, records, key=lambda record: _LATENCIES["e2e_ms"](record) or 0),
            history=[ticks[age] for age in reversed(range(60))],
        )


def _percentiles(values: list[float | None]) -> dict[str, float]:
    spread = distribution(value for value in values if value is not None)
    return {name: spread[name] for name in ("p50", "p90", "p95", "p99", "max") if spread["count"]}


def _cache_hit_ratio(records: list[Record]) -> float | None:
    usages = [usage for usage in map(fields.usage, records) if usage.get("cached_tokens") is not None]
    prompt = sum(usage.get("prompt_tokens") or 0 for usage in usages)
    return ratio(sum(usage["cached_tokens"] or 0 for usage in usages), prompt)


def _engines(records: list[Record]) -> list[dict[str, Any]]:
    """Each replica's load as its latest arrival found it."""
    latest: dict[str, dict[str, Any]] = {}
    for record in sorted(records, key=lambda record: record["timestamp"]):
        replica = fields.lookup(record, "engine.replica") or record.get("instance") or "-"
        load = {name: fields.lookup(record, f"server_metrics.{name}") for name in _LOAD}
        latest[replica] = {"replica": replica, "engine": fields.lookup(record, "engine.name"), **load}
    return [latest[replica] for replica in sorted(latest)]


class Losses:
    """Lost captures by reason: a sidecar's since its start, and a store's by its sealed manifests."""

    def __init__(self, sources: Sequence[str]) -> None:
        self._sources = sources
        self._known: dict[str, dict[str, int]] = {}
        self._is_off: dict[str, bool] = {}

    def totals(self) -> dict[str, int]:
        return dict(sum(map(Counter, list(self._known.values())), Counter[str]()))

    def switched_off(self) -> list[str]:
        """The sidecars that capture nothing, on purpose."""
        return [source for source in self._sources if self._is_off.get(source)]

    def refresh(self) -> None:
        for source in self._sources:
            if is_sidecar(source):
                if health := SidecarClient(source).health():
                    self._known[source], self._is_off[source] = health
            elif not Path(source).is_file():
                with suppress(TracetapError, OSError):  # Whoever follows the source reports its faults.
                    self._read_manifests(source)

    def keep_fresh(self) -> None:
        def loop() -> None:
            while True:
                self.refresh()
                time.sleep(LOSS_POLL_S)

        threading.Thread(target=loop, daemon=True).start()

    def _read_manifests(self, source: str) -> None:
        store = open_store(source)
        for segment in store.segments():
            if not segment.is_open and segment.stem not in self._known:
                manifest = store.manifest(segment)
                self._known[segment.stem] = manifest.counts.lost if manifest else {}
