"""What `top` shows: a summary of the requests that ended in the last minute."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from tracetap_analysis.aggregates import CACHE_HIT_RATIO, distribution_sql, latency_sql, unpack_distribution
from tracetap_analysis.surroundings import LONGEST_REQUEST_S
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.selection import Period, Selection
from tracetap_record.times import format_timestamp
from tracetap_record.units import with_scheme
from tracetap_store.missing import Missing
from tracetap_store.reader import Reader, Requests
from tracetap_store.rows_sql import without_text
from tracetap_store.sidecar_client import SidecarClient, is_sidecar
from tracetap_store.table import MemoryTable, RowTable, UnknownColumn

SLOWEST, MAX_GROUPS, HISTORY_BARS = 20, 100, 60
LOSS_POLL_S = 2
_LATENCIES = ("ttft_ms", "queue_delay_ms", "prefill_dur_ms", "decode_dur_ms", "itl_p50_ms", "e2e_ms")


@dataclass(slots=True)
class ActivitySummary:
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
    engines: list[dict[str, Any]]  # each replica's load as its latest request found it
    slowest: list[Record]  # without their text
    history: list[int]  # requests that ended in each sixtieth of the window
    by: str | None
    groups: list[dict[str, Any]]


def stored_summary(
    reader: Reader, selection: Selection, window_s: float | None, by: str | None
) -> tuple[ActivitySummary, Requests]:
    """The last window of the selected records, or all of them. Older segments are read only if needed."""
    end_s = min(filter(None, (reader.newest_s, selection.period(reader.clock).until_s)), default=None)
    if window_s and end_s:
        requests = reader.select(selection, Period(end_s - window_s - 2 * LONGEST_REQUEST_S))
        if (requests.value("SELECT max(ended_s) FROM requests") or 0) >= end_s - LONGEST_REQUEST_S:
            return summarise(requests, window_s, by), requests
    requests = reader.select(selection)
    return summarise(requests, window_s, by), requests


def summarise(table: RowTable, window_s: float | None, by: str | None, now_s: float = 0) -> ActivitySummary:
    """The window that ends with the newest request, or at `now_s` if that is later."""
    [known] = table.query("SELECT min(arrival_s) AS first_s, max(ended_s) AS last_s FROM requests")
    until_s = max(now_s, known["last_s"] or 0)
    # Rates are counted from the first known arrival, so that the time before a start does not lower them.
    span_s = max(until_s - (until_s if known["first_s"] is None else known["first_s"]), 1)
    in_window = f"ended_s > {until_s - window_s!r}::DOUBLE" if window_s else "true"
    window_s = window_s or span_s
    span_s = min(window_s, span_s)
    totals_sql = (
        "count(*) AS requests, count(*) FILTER (flagged) AS flagged, count(*) FILTER (failed) AS failed,"
        f" count(*) / {span_s}::DOUBLE AS requests_per_s,"
        f" coalesce(sum(prompt_tokens), 0) / {span_s}::DOUBLE AS prompt_tokens_per_s,"
        f" coalesce(sum(completion_tokens), 0) / {span_s}::DOUBLE AS output_tokens_per_s,"
        f" {CACHE_HIT_RATIO} AS cache_hit_ratio"
    )
    latencies = ", ".join(f"{distribution_sql(latency_sql(name))} AS {name}" for name in _LATENCIES)
    age = f"floor(({until_s!r}::DOUBLE - ended_s) * {HISTORY_BARS} / {window_s})::INTEGER"
    [totals] = table.query(
        f"SELECT {totals_sql}, {latencies}, histogram(least({age}, {HISTORY_BARS - 1})) AS ages"
        f" FROM requests WHERE {in_window}"
    )
    spreads = {name: unpack_distribution(totals.pop(name)) for name in _LATENCIES}
    ages = totals.pop("ages") or {}
    groups = by and table.query(
        f"SELECT {table.column(by)}::VARCHAR AS name, {totals_sql},"
        f" quantile_cont({latency_sql('ttft_ms')}, 0.99) AS ttft_p99_ms"
        f" FROM requests WHERE {in_window} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MAX_GROUPS}"
    )
    return ActivitySummary(
        window_s=window_s,
        until=None if known["last_s"] is None else format_timestamp(known["last_s"]),
        **totals,
        latencies={
            name: {key: spread[key] for key in ("p50", "p90", "p95", "p99", "max") if spread["count"]}
            for name, spread in spreads.items()
        },
        engines=table.query(
            "SELECT DISTINCT ON (1) coalesce(replica, instance, '-') AS replica, engine_name AS engine,"
            " running, waiting, kv_cache_usage, gpu_util"
            f" FROM all_records WHERE {in_window} ORDER BY 1, timestamp DESC"
        ),
        slowest=table.records_without_text(in_window, "e2e_ms DESC NULLS LAST, timestamp", SLOWEST),
        history=[ages.get(age, 0) for age in reversed(range(HISTORY_BARS))],
        by=by,
        groups=groups or [],
    )


class LiveActivity:
    def __init__(self, window_s: float, by: str | None) -> None:
        self._window_s, self._by = window_s, by
        self._table, self._new = MemoryTable(), list[Record]()

    def add(self, record: Record) -> None:
        self._new.append(cast(Record, without_text(record)))

    def summary(self, now_s: float) -> ActivitySummary:
        self._table.add(self._new)
        self._new.clear()
        self._table.remove(f"ended_s < (SELECT max(ended_s) FROM all_records) - {2 * self._window_s}")
        try:
            return summarise(self._table, self._window_s, self._by, now_s)
        except UnknownColumn:  # The label may come with a later record.
            return summarise(self._table, self._window_s, None, now_s)


class LiveLosses:
    """Polls the sources in the background for losses: a sidecar's since its start, and all of a folder's."""

    def __init__(self, sources: Sequence[str], hub: Path) -> None:
        self.missing, self.switched_off = Missing(), list[str]()
        threading.Thread(target=self._poll, args=(sources, hub), daemon=True).start()

    def _poll(self, sources: Sequence[str], hub: Path) -> None:
        while True:
            began_s = time.monotonic()
            with suppress(TracetapError, OSError):  # The code that follows the source reports its errors.
                self.missing, self.switched_off = Reader(sources, hub).missing(), switched_off(sources)
            time.sleep(max(LOSS_POLL_S, 20 * (time.monotonic() - began_s)))


def switched_off(sources: Sequence[str]) -> list[str]:
    """The sidecars on which capture is switched off."""
    sidecars = (SidecarClient(address) for address in map(with_scheme, sources) if is_sidecar(address))
    return [client.address for client in sidecars if (health := client.health()) and health.is_switched_off]
