"""Totals for the manifests: the usage of requests that get no record, and each replica's busy time.

They are kept as counts in the ledger, so they survive a restart of the recorder like its other counts.
A count's name is its row's identity as JSON, a newline, and the column.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import orjson
from cachetools import LRUCache

from tracetap_capture.labels import OTHER
from tracetap_capture.recorder.ledger import RecorderLedger, Tally, by_reason
from tracetap_record import fields
from tracetap_record.record import Record
from tracetap_record.times import format_timestamp

PERIOD_MS = 15 * 60_000  # Every time zone's midnight is on a quarter of an hour.
# Clients choose keys, labels and models. Past this many counts (about 1,000 rows) new rows lose their model
# and labels, and past twice as many their key too.
MAX_COUNTS = 5000
MAX_REPLICAS = 1000
MAX_INTERVALS = 10_000

type Table = Literal["unrecorded", "busy"]


class ManifestTotals:
    """Adds up requests for the manifests. Use it only on the recorder's main thread."""

    def __init__(self, ledger: RecorderLedger) -> None:
        self._ledger = ledger
        self._busy: LRUCache[str | None, _Intervals] = LRUCache(MAX_REPLICAS)

    def add(self, record: Record, left_out: str | None = None) -> None:
        """Take a request's record, or the summary of one that was left out for this reason."""
        replica = (record.get("engine") or {}).get("replica")
        start_ms = round(fields.arrival_s(record) * 1000)
        reached_engine = (record.get("error") or {}).get("kind") != "engine_unreachable"
        end_ms = start_ms + (round(fields.timing(record).get("e2e_ms") or 0) if reached_engine else 0)
        if replica not in self._busy:
            self._busy[replica] = _Intervals()
        counts: Tally = Counter()
        for period, ms in _by_period(start_ms, end_ms):
            counts["busy", _name({"period": period, "replica": replica}, "request_ms")] += ms
        for gap in self._busy[replica].cover(start_ms, end_ms):
            for period, ms in _by_period(*gap):
                counts["busy", _name({"period": period, "replica": replica}, "busy_ms")] += ms
        if left_out:
            arrival = format_timestamp(start_ms // PERIOD_MS * PERIOD_MS / 1000)
            row = self._row(record, {"period": arrival, "replica": replica, "reason": left_out})
            for column, number in _usage(record).items():
                counts["unrecorded", _name(row, column)] += number or 0
            for period, ms in _by_period(start_ms, end_ms):
                counts["unrecorded", _name(row | {"period": period}, "request_ms")] += ms
        self._ledger.count_all(+counts)

    def _row(self, record: Record, common: dict[str, Any]) -> dict[str, Any]:
        key: dict[str, Any] = {"api_key_hash": (record.get("client") or {}).get("api_key_hash")}
        labels = record.get("labels") or {}
        merged: dict[str, Any] = {"labels": dict.fromkeys(labels, OTHER), "model": OTHER, "overflow": True}
        choices = (key | {"labels": labels, "model": record.get("model")}, key | merged)
        for level, choice in enumerate(choices, 1):
            row = common | choice
            if self._ledger.has_room(("unrecorded", _name(row, "requests")), level * MAX_COUNTS):
                return row
        return common | merged | {"labels": {}}


def manifest_rows(tally: Tally, table: Table) -> list[dict[str, Any]]:
    """The rows of a manifest's `unrecorded` or `busy`, from the ledger's counts."""
    columns: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for name, number in by_reason(tally, table).items():
        identity, _, column = name.partition("\n")
        columns[identity][column] = number
    return [orjson.loads(identity) | numbers for identity, numbers in columns.items()]


def _name(row: dict[str, Any], column: str) -> str:
    return f"{orjson.dumps(row).decode()}\n{column}"


def _usage(record: Record) -> dict[str, int | None]:
    usage, estimate = fields.usage(record), record.get("estimate") or {}
    if fields.is_prefill_half(record):  # Its decode half is counted instead.
        return {"cached_tokens": usage.get("cached_tokens")}
    return {
        "requests": 1,
        "prompt_tokens": usage.get("prompt_tokens"),
        "cached_tokens": usage.get("cached_tokens"),
        "completion_tokens": usage.get("completion_tokens"),
        "estimated_prompt_tokens": estimate.get("prompt_tokens"),
        "estimated_completion_tokens": estimate.get("completion_tokens"),
    }


def _by_period(start_ms: int, end_ms: int) -> Iterator[tuple[str, int]]:
    for period_ms in range(start_ms // PERIOD_MS * PERIOD_MS, end_ms, PERIOD_MS):
        overlap_ms = min(end_ms, period_ms + PERIOD_MS) - max(start_ms, period_ms)
        yield format_timestamp(period_ms / 1000), overlap_ms


class _Intervals:
    """A union of intervals, kept as a sorted list of edges: start, end, start, end..."""

    def __init__(self) -> None:
        self._edges: list[int] = []

    def cover(self, start: int, end: int) -> list[tuple[int, int]]:
        """Add an interval, and return the parts of it that were not covered before."""
        if start >= end:
            return []
        edges = self._edges
        first, last = bisect_left(edges, start), bisect_right(edges, end)
        opening, closing = [] if first % 2 else [start], [] if last % 2 else [end]
        gaps = [*opening, *edges[first:last], *closing]
        edges[first:last] = opening + closing
        if len(edges) > 2 * MAX_INTERVALS:
            del edges[1:3]  # The oldest gap counts as covered from here on, so time is never counted twice.
        return list(zip(gaps[::2], gaps[1::2], strict=True))
