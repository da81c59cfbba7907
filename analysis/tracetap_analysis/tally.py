"""The figures that every report gives for a set of requests, defined once.

Load counts every request. Latencies follow `aggregates.latency_sql`, and a failure is an SLO miss.
"""

from collections import Counter
from collections.abc import Container, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from tracetap_analysis.aggregates import CACHE_HIT_RATIO, distribution_sql, latency_sql, unpack_distribution
from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import ratio
from tracetap_record.record import Record
from tracetap_store.table import MemoryTable, RowTable

LATENCIES = {
    "ttft_ms": "time to first token",
    "tpot_ms": "time per output token",
    "itl_p99_ms": "inter-token gap (each request's p99)",
    "e2e_ms": "total time",
    "queue_delay_ms": "engine: queue",
    "prefill_dur_ms": "engine: prefill",
    "decode_dur_ms": "engine: decode",
}
# The values whose distributions a tally holds, and the SQL for each.
VALUES = {
    "prompt_tokens": "prompt_tokens",
    "output_tokens": "completion_tokens",
    **{name: latency_sql(name) for name in LATENCIES},
    "send_lag_ms": "send_lag_ms",
}
COLUMNS = (  # all that a tally reads
    *("prompt_tokens", "completion_tokens", "cached_tokens", "send_lag_ms", *LATENCIES),
    *("arrival_s", "ended_s", "flagged", "abandoned", "failed", "failure", "finish_reason"),
)
MAX_SAMPLE = 100_000


@dataclass(frozen=True, slots=True)
class Distribution:
    """The distribution of one value."""

    _summary: dict[str, Any]

    @property
    def count(self) -> int:
        return int(self._summary["count"])

    @property
    def mean(self) -> float | None:
        return self._summary["mean"]  # type: ignore[no-any-return]

    def at(self, rank: int) -> float | None:
        """One of `stats.PERCENTILES`."""
        return self._summary[f"p{rank}"]  # type: ignore[no-any-return]

    def summary(self) -> dict[str, Any]:
        return dict(self._summary)


@dataclass(frozen=True, slots=True)
class Tally:
    """What a set of requests adds up to."""

    slo: Slo
    values: dict[str, Distribution]
    failures: Counter[str]
    finishes: Counter[str]
    requests: int
    flagged: int
    abandoned: int
    first_s: float
    last_arrival_s: float
    last_end_s: float
    busy_s: float  # the sum of all requests' lifetimes
    judged: int  # against the SLO
    met_slo: int
    good_tokens: int  # the output of those that met it
    prompt_tokens: int | None
    output_tokens: int | None
    cache_hit_ratio: float | None

    @property
    def duration_s(self) -> float:
        """From the first arrival to the last reply's end."""
        return self.last_end_s - self.first_s

    @property
    def arrivals_per_s(self) -> float | None:
        return ratio(self.requests - 1, self.last_arrival_s - self.first_s)

    @property
    def slo_attainment(self) -> float | None:
        """The share of requests that met the SLO. None for data that has no timings."""
        is_timed = self.values["ttft_ms"].count > self.abandoned or self.failures.total() == self.requests
        return ratio(self.met_slo, self.judged) if is_timed else None

    def summary(self, gpus: int | None = None, duration_s: float | None = None) -> dict[str, Any]:
        """Goodput is output tokens a second, of requests that met the SLO."""
        duration_s = self.duration_s if duration_s is None else duration_s
        is_judged = self.slo_attainment is not None and (self.output_tokens is not None or not self.met_slo)
        goodput = ratio(self.good_tokens, duration_s) if is_judged else None
        return {
            "requests": self.requests,
            "flagged": self.flagged,
            "failed": self.failures.total(),
            "failures": dict(self.failures.most_common()),
            "finish_reasons": dict(self.finishes.most_common()),
            "duration_s": duration_s,
            "requests_per_s": ratio(self.requests - self.failures.total(), duration_s),
            "prompt_tokens_per_s": ratio(self.prompt_tokens, duration_s),
            "output_tokens_per_s": ratio(self.output_tokens, duration_s),
            "slo": asdict(self.slo),
            "slo_attainment": self.slo_attainment,
            "goodput_tokens_per_s": goodput,
            "goodput_tokens_per_s_per_gpu": ratio(goodput, gpus),
            "cache_hit_ratio": self.cache_hit_ratio,
            **{name: self.values[name].summary() for name in ("prompt_tokens", "output_tokens", *LATENCIES)},
        }


def tally(records: Iterable[Record], slo: Slo) -> Tally:
    return tally_of(MemoryTable(records), slo)


def tally_of(table: RowTable, slo: Slo, rows: str = "requests") -> Tally:
    """Add up `rows`, which is a table, or a query in brackets, that has the `COLUMNS`."""
    return _tally(slo, **table.query(f"SELECT {_aggregates(slo)} FROM {rows}")[0])


def tallies_by(table: RowTable, slo: Slo, group: str, rows: str, ranked: Container[str]) -> dict[str, Tally]:
    """A tally for each non-null value of the SQL `group`, the one with the most requests first.

    Only the values in `ranked` get percentiles, which take most of the time.
    """
    found = table.query(
        f"SELECT {group} AS label, {_aggregates(slo, ranked)} FROM {rows}"
        " GROUP BY 1 ORDER BY count(*) DESC, 1"
    )
    return {label: _tally(slo, **row) for row in found if (label := row.pop("label")) is not None}


def sample(table: RowTable, values: Mapping[str, str], rows: str = "requests") -> list[dict[str, Any]]:
    """Named SQL expressions for each request in order of arrival, thinned at random past `MAX_SAMPLE`."""
    columns = ", ".join(f"{sql} AS {name}" for name, sql in values.items())
    return table.query(
        f"SELECT {columns} FROM {rows} AS one"
        f" WHERE hash(one) % (SELECT 1 + (count(*) - 1) // {MAX_SAMPLE} FROM {rows}) = 0"
        " ORDER BY arrival_s, hash(one)"
    )


def known(sampled: Iterable[dict[str, Any]], name: str) -> list[float]:
    return [one[name] for one in sampled if one[name] is not None]


def _aggregates(slo: Slo, ranked: Container[str] = VALUES) -> str:
    spreads = (distribution_sql(sql, with_percentiles=name in ranked) for name, sql in VALUES.items())
    timed = "NOT flagged AND ttft_ms IS NOT NULL"
    met = f"{timed} AND {slo.sql}"
    finish = "CASE WHEN failed AND finish_reason IS DISTINCT FROM 'abort' THEN 'error' ELSE finish_reason END"
    # Beside a histogram, FILTER clauses would take 100 bytes a row.
    return f"""
        [{", ".join(spreads)}] AS spreads,
        histogram(failure) AS failures, histogram(coalesce({finish}, 'unknown')) AS finishes,
        count(*) AS requests, count(flagged OR NULL) AS flagged, count(abandoned OR NULL) AS abandoned,
        coalesce(min(arrival_s), 0) AS first_s, coalesce(max(arrival_s), 0) AS last_arrival_s,
        coalesce(max(ended_s), 0) AS last_end_s, coalesce(sum(e2e_ms), 0) / 1000 AS busy_s,
        count(failed OR {timed} OR NULL) AS judged, count({met} OR NULL) AS met_slo,
        coalesce(sum(if({met}, completion_tokens, 0)), 0) AS good_tokens,
        sum(prompt_tokens) AS prompt_tokens, sum(completion_tokens) AS output_tokens,
        {CACHE_HIT_RATIO} AS cache_hit_ratio"""


def _tally(slo: Slo, spreads: list[Any], failures: Any, finishes: Any, **totals: Any) -> Tally:
    values = {name: Distribution(unpack_distribution(one)) for name, one in zip(VALUES, spreads, strict=True)}
    return Tally(slo, values, Counter(failures), Counter(finishes), **totals)
