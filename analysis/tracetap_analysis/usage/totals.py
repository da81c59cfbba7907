"""Adding up usage: the records, plus the manifests' totals for requests that have no record."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from tracetap_analysis.reports import Note
from tracetap_analysis.surroundings import LONGEST_REQUEST_S, announce, with_surroundings, without_period
from tracetap_analysis.usage.engine_time import Quarter
from tracetap_analysis.usage.notes import usage_notes
from tracetap_analysis.usage.periods import QUARTER_S, period_named, period_start_s, split_by_period
from tracetap_analysis.usage.prices import Prices
from tracetap_analysis.usage.records import Group, sum_records
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_record.times import format_timestamp, parse_timestamp
from tracetap_store.reader import Requests
from tracetap_store.table import MemoryTable
from tracetap_store.totals import UnrecordedUsage

IDLE = "(idle)"
REPORTED = ("requests", "prompt_tokens", "cached_tokens", "completion_tokens")
ESTIMATED = ("estimated_prompt_tokens", "estimated_completion_tokens")
AMOUNTS = (*REPORTED, "engine_seconds", *ESTIMATED, "unrecorded_requests")
_OWN_COLUMNS = {*AMOUNTS, "period", "cost", "estimated_cost"}
_NO_PRICES = Prices()


@dataclass(slots=True)
class UsageTotals:
    by: list[str]
    every: str | None
    columns: list[str]
    rows: list[dict[str, Any]]
    idle: list[dict[str, Any]]
    """One for each period: the seconds in which replicas had no request at all, selected or not."""
    total: dict[str, Any]
    """The sum of `rows`."""
    notes: list[Note] = field(default_factory=list)

    def csv_rows(self) -> Iterator[list[Any]]:
        """The rows and then the idle lines, in the order of `columns`."""
        for row in (*self.rows, *({self.by[0]: IDLE} | line for line in self.idle)):
            yield [row.get(column) for column in self.columns]


def total_usage(
    requests: Requests,
    by: Sequence[str] = (),
    every: str | None = None,
    prices: Prices = _NO_PRICES,
    progress: Progress = no_progress,
) -> UsageTotals:
    """Group by the labels or columns in `by`. The default is every label, or else the API key.

    Requests and tokens count in the period of their arrival, and engine time in the period when it passed.
    """
    every = period_named(every) if every else None
    announce("Adding up usage", requests, progress)
    sums = _Sums(requests, by, every)
    if not sums.amounts:
        hint = " Their totals reach the capture folder when a segment is sealed."
        raise TracetapError(
            f"{requests.nothing_found()}{hint * (bool(requests.missing.left_out) and not requests.manifests)}"
        )
    names = [f"by_{name}" if name in _OWN_COLUMNS else name for name in sums.by]

    def period(start_s: float) -> dict[str, str]:
        return {"period": format_timestamp(start_s)[:19] + "Z"} if every else {}

    def priced(amounts: dict[str, float]) -> dict[str, float]:
        return amounts | {"engine_seconds": round(amounts["engine_seconds"], 6)} | prices.costs(amounts)

    ordered = sorted(
        sums.amounts.items(), key=lambda item: (item[0][0], -item[1]["engine_seconds"], str(item[0][1]))
    )
    rows = [
        period(start_s) | dict(zip(names, group, strict=True)) | priced(amounts)
        for (start_s, group), amounts in ordered
    ]
    idle_prices = Prices(replica_hour=prices.replica_hour)
    idle = [
        period(start_s) | {"engine_seconds": round(idle_s, 6)} | idle_prices.costs({"engine_seconds": idle_s})
        for start_s, idle_s in sorted(sums.idle_s().items())
    ]
    total = priced({name: sum(amounts[name] for amounts in sums.amounts.values()) for name in AMOUNTS})
    notes = usage_notes(requests, total, prices, sums.without_tokens, sums.without_times)
    return UsageTotals(names, every, list(rows[0]), rows, idle, total, notes)


class _Sums:
    def __init__(self, requests: Requests, by: Sequence[str], every: str | None) -> None:
        self._requests, self._every = requests, every
        since_s, until_s = requests.filter.period
        self._since_s = -math.inf if since_s is None else since_s
        self._until_s = math.inf if until_s is None else until_s
        self.amounts: defaultdict[tuple[float, Group], dict[str, float]] = defaultdict(
            lambda: dict.fromkeys(AMOUNTS, 0)
        )
        self.without_tokens = self.without_times = 0
        self._quarters: defaultdict[tuple[str, float], Quarter] = defaultdict(Quarter)
        self._seen_s: dict[str, tuple[float, float]] = {}  # each replica's first and last known activity
        self._busy_s: defaultdict[tuple[str, float], float] = defaultdict(float)  # by replica and period

        unrecorded = list(self._read_manifests())
        everything, selected = with_surroundings(requests, LONGEST_REQUEST_S)
        labels = {label for _, _, row, _ in unrecorded for label in row.labels}
        everything.labels = sorted({*everything.labels, *labels})
        typed = [name.strip().lower().replace("-", "_") for name in by]
        self.by = list(dict.fromkeys(typed or everything.labels or ["api_key_hash"]))
        prefix = "labels." if everything.labels and not typed else ""  # A label may be named like a column.
        self._columns = [f"({everything.column(prefix + name)})::VARCHAR" for name in self.by]
        self._add_records(everything, selected)
        self._add_unrecorded(unrecorded)

    def idle_s(self) -> dict[float, float]:
        """A replica is taken to exist from its first known activity to its last."""
        idle_s = dict.fromkeys((start_s for start_s, _ in self.amounts), 0.0)
        for replica, (first_s, last_s) in self._seen_s.items():
            first_s, last_s = max(first_s, self._since_s), min(last_s, self._until_s)
            for start_s, length_s in split_by_period(first_s, last_s, self._every):
                idle_s[start_s] = idle_s.get(start_s, 0) + max(0, length_s - self._busy_s[replica, start_s])
        return idle_s

    def _read_manifests(self) -> Iterator[tuple[str, float, UnrecordedUsage, str | None]]:
        """Note their busy times, and yield the selected period's totals of unrecorded requests."""
        # A manifest's totals may lie outside the time range of its records, so none is skipped.
        for manifest in self._requests.reader.manifests():
            for busy in manifest.busy:
                replica, at_s = busy.replica or manifest.instance or "unknown", parse_timestamp(busy.period)
                self._see(replica, at_s + QUARTER_S - busy.busy_ms / 1000, at_s + busy.busy_ms / 1000)
                self._quarters[replica, at_s].busy_s += busy.busy_ms / 1000
                self._quarters[replica, at_s].request_s += busy.request_ms / 1000
            for row in manifest.unrecorded:
                replica, at_s = row.replica or manifest.instance or "unknown", parse_timestamp(row.period)
                if self._selected_part(at_s) > 0:
                    self._quarters[replica, at_s].unrecorded_request_s += row.request_ms / 1000
                    yield replica, at_s, row, manifest.key_id

    def _add_records(self, everything: Requests, selected: str) -> None:
        found = sum_records(everything, self._columns, selected, self._requests.filter.period)
        for replica, (first_s, last_s) in found.seen_s.items():
            self._see(replica, first_s, last_s)
        for hour_s, group, amounts in found.tokens:
            self._add(hour_s, group, **amounts)
        self.without_tokens, self.without_times = found.without_tokens, found.without_times
        for replica, at_s, _, seconds in found.shares:
            self._quarters[replica, at_s].recorded_s += seconds
        for replica, at_s, sender, seconds in found.shares:
            scale, _ = self._quarters[replica, at_s].scales(self._selected_part(at_s))
            self._add_engine_time(replica, at_s, sender, seconds * scale)

    def _add_unrecorded(self, rows: Sequence[tuple[str, float, UnrecordedUsage, str | None]]) -> None:
        senders = {_sender(row, key_id): row.as_record(key_id) for _, _, row, key_id in rows}
        groups = dict(zip(senders, self._groups_of(list(senders.values())), strict=True))
        for replica, at_s, row, key_id in rows:
            group = groups[_sender(row, key_id)]
            _, scale = self._quarters[replica, at_s].scales(self._selected_part(at_s))
            self._add_engine_time(replica, at_s, group, row.request_ms / 1000 * scale)
            if group:
                amounts = {name: getattr(row, name) for name in (*REPORTED, *ESTIMATED)}
                self._add(at_s, group, unrecorded_requests=row.requests, **amounts)

    def _groups_of(self, records: Sequence[Record]) -> list[Group | None]:
        """None for a record that the selection leaves out."""
        if not records:
            return []
        table = MemoryTable(record | {"arrival_order": place} for place, record in enumerate(records))
        groups = table.stream(f"SELECT {', '.join(self._columns)} FROM requests ORDER BY arrival_order")
        matches = without_period(self._requests.filter).matches
        return [group if matches(record) else None for record, group in zip(records, groups, strict=True)]

    def _add_engine_time(self, replica: str, at_s: float, group: Group | None, seconds: float) -> None:
        self._busy_s[replica, period_start_s(at_s, self._every)] += seconds
        if group:
            self._add(at_s, group, engine_seconds=seconds)

    def _add(self, at_s: float, group: Group, **amounts: float) -> None:
        totals = self.amounts[period_start_s(at_s, self._every), group]
        for name, amount in amounts.items():
            totals[name] += amount

    def _see(self, replica: str, first_s: float, last_s: float) -> None:
        known = self._seen_s.get(replica, (first_s, last_s))
        self._seen_s[replica] = min(known[0], first_s), max(known[1], last_s)

    def _selected_part(self, quarter_s: float) -> float:
        return (min(quarter_s + QUARTER_S, self._until_s) - max(quarter_s, self._since_s)) / QUARTER_S


def _sender(row: UnrecordedUsage, key_id: str | None) -> tuple[object, ...]:
    return row.api_key_hash, row.model, row.replica, key_id, *row.labels.items()
