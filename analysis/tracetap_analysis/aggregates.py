"""SQL for the figures that sum up many requests, defined once for every command."""

from typing import Any

from tracetap_analysis.stats import PERCENTILES

# This covers only the requests whose engine reported cached tokens.
CACHE_HIT_RATIO = "sum(cached_tokens) / nullif(sum(if(cached_tokens IS NULL, 0, prompt_tokens)), 0)"


def latency_sql(column: str) -> str:
    """A latency as statistics count it. Flagged records are left out.

    The exception is a request that was abandoned before any output. It counts with the time that it waited,
    which is a lower bound on both its TTFT and its total time.
    """
    wait = " WHEN abandoned THEN e2e_ms" if column in ("ttft_ms", "e2e_ms") else ""
    return f"CASE{wait} WHEN NOT flagged THEN {column} END"


def distribution_sql(value: str, *, with_percentiles: bool = True) -> str:
    """An aggregate for `unpack_distribution`. Percentiles are exact, and interpolated as NumPy's are."""
    cuts = f"quantile_cont({value}, {[rank / 100 for rank in PERCENTILES]})" if with_percentiles else "NULL"
    return f"(count({value}), avg({value}), {cuts}, max({value})::DOUBLE)"


def unpack_distribution(packed: tuple[Any, ...]) -> dict[str, Any]:
    """`count`, `mean`, `p50`, `p90`, `p95`, `p99` and `max`. All but the count are None without values."""
    count, mean, cuts, largest = packed
    named = zip(PERCENTILES, cuts or [None] * len(PERCENTILES), strict=True)
    return {"count": count, "mean": mean, **{f"p{rank}": cut for rank, cut in named}, "max": largest}
