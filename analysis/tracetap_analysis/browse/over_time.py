"""Traffic, latency and engine load on a wall-clock axis."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from tracetap_analysis.aggregates import CACHE_HIT_RATIO, latency_sql
from tracetap_analysis.browse.buckets import Buckets, largest_groups, name_sql
from tracetap_analysis.figures import Figure, Series
from tracetap_record.row import LOAD_FIELDS
from tracetap_record.times import parse_timestamp
from tracetap_store.manifest import Manifest
from tracetap_store.reader import Requests

MIN_BUCKETS, MAX_BUCKETS = 20, 160
REQUESTS_PER_BUCKET = 8
_TOTALS = (
    "count(*) AS requests, count(*) FILTER (failed) AS failed,"
    " quantile_cont(ttft_ms, [0.5, 0.95]) AS ttft_ms, quantile_cont(tpot_ms, [0.5, 0.95]) AS tpot_ms,"
    f" {CACHE_HIT_RATIO} AS cache_hit_ratio"
)

type Cells = dict[tuple[int, int], dict[str, Any]]  # by group and bucket


@dataclass(frozen=True, slots=True)
class OverTime:
    since_s: float
    until_s: float
    totals: dict[str, Any]  # The latencies are pairs of p50 and p95, or None.
    traffic: list[Figure]  # a series for each group
    engines: list[Figure]  # a series for each replica
    unrecorded: Figure | None


def over_time(requests: Requests, by: str | None) -> OverTime | None:
    """None if no request is selected. A figure that the records cannot show has no series."""
    latencies = ", ".join(f"{latency_sql(name)} AS {name}" for name in ("ttft_ms", "tpot_ms"))
    requests.define(
        "over_time",
        f"SELECT {name_sql(requests, by)} AS name, arrival_s, failed,"
        f" {latencies}, cached_tokens, prompt_tokens, completion_tokens, prefill_half,"
        f" coalesce(replica, instance, 'engine') AS engine, {', '.join(LOAD_FIELDS)} FROM all_records",
        is_read_often=True,
    )
    whole = "(FROM over_time WHERE NOT prefill_half)"
    [totals] = requests.query(
        f"SELECT {_TOTALS}, sum(completion_tokens) AS output_tokens,"
        f" min(arrival_s) AS first_s, max(arrival_s) AS last_s FROM {whole}"
    )
    if not totals["requests"]:
        return None
    period = requests.filter.period
    since_s = totals["first_s"] if period.since_s is None else period.since_s
    until_s = period.until_s or max(totals["last_s"] + 0.001, since_s + 1)
    totals["requests_per_s"] = totals["requests"] / (until_s - since_s)
    output = totals["output_tokens"]
    totals["output_tokens_per_s"] = output and output / (until_s - since_s)
    most = min(MAX_BUCKETS, max(MIN_BUCKETS, totals["requests"] / REQUESTS_PER_BUCKET))
    buckets = Buckets.on_the_clock(since_s, until_s, most)
    edges_s = [since_s, *buckets.edges_s()[1:-1], until_s]
    # A very short bucket at either end would show a misleading rate, so merge it with its neighbour.
    first = int(len(edges_s) > 3 and edges_s[1] - since_s < buckets.width_s / 2)
    last = buckets.count - 1 - (len(edges_s) > 3 and until_s - edges_s[-2] < buckets.width_s / 2)
    edges_s = [since_s, *edges_s[first + 1 : last + 1], until_s]
    bucket = f"least(greatest({buckets.index_sql('arrival_s')}, {first}), {last}) - {first}"

    def plots(rows: str, aggregates: str) -> _Plots:
        names, group = largest_groups(requests, rows)
        found = requests.query(
            f"SELECT {group} AS grp, {bucket} AS bucket, {aggregates} FROM {rows} GROUP BY 1, 2"
        )
        return _Plots(names, edges_s, {(row["grp"], row["bucket"]): row for row in found})

    load = ", ".join(f"avg({name}) AS {name}" for name in LOAD_FIELDS)
    traffic = list(_traffic(plots(whole, _TOTALS), is_split=bool(by)))
    engines = list(_engines(plots("(SELECT * REPLACE (engine AS name) FROM over_time)", load)))
    return OverTime(since_s, until_s, totals, traffic, engines, _unrecorded(requests.manifests, edges_s))


@dataclass(frozen=True, slots=True)
class _Plots:
    names: list[str]
    edges_s: list[float]
    cells: Cells

    def lines(self, read: Callable[[dict[str, Any]], float | None]) -> list[Series]:
        def values(group: int) -> list[float | None]:
            cells = (self.cells.get((group, bucket)) for bucket in range(len(self.edges_s) - 1))
            return [None if cell is None else read(cell) for cell in cells]

        found = {name: values(group) for group, name in enumerate(self.names)}
        return [_steps(name, self.edges_s, y) for name, y in found.items() if set(y) != {None}]

    def rates(self, column: str) -> list[Series]:
        return [
            _rates(
                name,
                self.edges_s,
                [self.cells.get((group, b), {}).get(column, 0) for b in range(len(self.edges_s) - 1)],
            )
            for group, name in enumerate(self.names)
        ]

    def percents(self, column: str) -> list[Series]:
        return self.lines(lambda cell: cell[column] and 100 * cell[column])

    def latency(self, column: str, is_split: bool) -> list[Series]:
        p50, p95 = (self.lines(lambda cell, n=n: cell[column] and cell[column][n]) for n in (0, 1))  # type: ignore[misc]
        if is_split:
            return p95
        return [*(replace(one, name="p50") for one in p50), *(replace(one, name="p95") for one in p95)]


def _steps(name: str, edges_s: list[float], values: Sequence[float | None]) -> Series:
    return Series(name, edges_s, [*values, values[-1]])  # The last value is repeated to close its step.


def _rates(name: str, edges_s: list[float], counts: Sequence[float]) -> Series:
    rates = [count / (end - start) for count, (start, end) in zip(counts, pairwise(edges_s), strict=True)]
    return _steps(name, edges_s, rates)


def _figure(name: str, title: str, unit: str, series: list[Series], *, stacked: bool = False) -> Figure:
    return Figure(name, "steps", title, "", unit, series, wall_clock=True, stacked=stacked)


def _traffic(plots: _Plots, is_split: bool) -> Iterator[Figure]:
    rank = ", p95" * is_split
    yield _figure("rate", "Requests", "per second", plots.rates("requests"), stacked=True)
    yield _figure("ttft", f"Time to first token{rank}", "ms", plots.latency("ttft_ms", is_split))
    yield _figure("tpot", f"Time per output token{rank}", "ms", plots.latency("tpot_ms", is_split))
    yield _figure("errors", "Errors and aborts", "per second", plots.rates("failed"), stacked=True)
    yield _figure("cache", "Prompt tokens from the cache", "%", plots.percents("cache_hit_ratio"))


def _engines(plots: _Plots) -> Iterator[Figure]:
    yield _figure(
        "running", "Running in the engine", "requests, at arrivals", plots.lines(lambda cell: cell["running"])
    )
    yield _figure(
        "waiting", "Waiting in the engine", "requests, at arrivals", plots.lines(lambda cell: cell["waiting"])
    )
    yield _figure("kv", "KV cache in use", "%", plots.percents("kv_cache_usage"))
    yield _figure("gpu", "GPU use", "%", plots.percents("gpu_util"))


def _unrecorded(manifests: Sequence[Manifest], edges_s: list[float]) -> Figure | None:
    """Manifests count these by segment, so each count is spread evenly over its segment's arrivals."""
    counts = {name: [0.0] * (len(edges_s) - 1) for name in ("lost", "sampled out", "left out")}
    for manifest in manifests:
        if not (manifest.first_timestamp and manifest.last_timestamp):
            continue
        start_s = parse_timestamp(manifest.first_timestamp)
        end_s = parse_timestamp(manifest.last_timestamp) + 0.001
        sampled_out = manifest.counts.left_out.get("sampled_out", 0)
        left_out = sum(manifest.counts.left_out.values()) - sampled_out
        totals = (sum(manifest.counts.lost.values()), sampled_out, left_out)
        for index in range(max(0, bisect_right(edges_s, start_s) - 1), len(edges_s) - 1):
            if (overlap_s := min(end_s, edges_s[index + 1]) - max(start_s, edges_s[index])) <= 0:
                break
            for values, total in zip(counts.values(), totals, strict=True):
                values[index] += total * overlap_s / (end_s - start_s)
    series = [_rates(name, edges_s, values) for name, values in counts.items() if any(values)]
    figure = _figure("unrecorded", "Requests without a record", "per second", series, stacked=True)
    caption = "Of all traffic, whatever the filter. Each segment's count is spread evenly over its time."
    return replace(figure, caption=caption) if series else None
