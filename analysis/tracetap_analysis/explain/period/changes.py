"""What was different during a slowdown, compared with the usual requests.

Lengths and cache hits are compared within each sender. Otherwise one sender's burst of long, uncached
prompts would also look like longer prompts and fewer cache hits.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tracetap_analysis.explain.senders import Senders
from tracetap_analysis.explain.wording import rate
from tracetap_record.columns import sql_text
from tracetap_record.plurals import plural
from tracetap_record.times import format_time
from tracetap_store.table import RowTable

RISE = 1.5  # A figure has changed at this multiple of the usual, if chance cannot explain that.
SENDER_RISE = 2
MIN_ADDED_SHARE = 0.25  # of all running time, for one sender's extra requests to be a cause
FULL_KV, USUAL_KV = 0.9, 0.8
_DEVIATIONS = 4
_MIN_REQUESTS = 5
_RECENT_S = 300

type Figures = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Change:
    kind: str
    clause: str
    name: str | None = None
    """The sender or the replica that it is about."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """Compares `marked`'s rows that are `in_window` (`window_s` long) with the usual ones (`usual_s`)."""

    table: RowTable
    senders: Senders
    window_s: float
    usual_s: float

    def figures_by(self, column: str, replicas: Sequence[str] = ()) -> list[Figures]:
        """For each value of the column: figures in the window, and the same with the prefix `usual_`."""
        figures = {
            "requests": "count(*)",
            "answered": "count_if(NOT engine_failed)",
            "ran_s": "sum(ran_s)",
            "prompt_tokens": "avg(prompt_tokens)",
            "prompt_tokens_deviation": "stddev_pop(prompt_tokens)",
            "completion_tokens": "avg(completion_tokens)",
            "completion_tokens_deviation": "stddev_pop(completion_tokens)",
            "cached_tokens": "avg(cached_tokens)",
            "cached_tokens_deviation": "stddev_pop(cached_tokens)",
        }
        columns = (
            f"{sql} FILTER ({rows}) AS {prefix}{name}"
            for prefix, rows in (("", "in_window"), ("usual_", "is_usual"))
            for name, sql in figures.items()
        )
        where = f" AND replica IN ({', '.join(map(sql_text, replicas))})" if replicas else ""
        return self.table.query(
            f"SELECT {column} AS name, {', '.join(columns)} FROM marked"
            f" WHERE (in_window OR is_usual){where} GROUP BY 1 ORDER BY ran_s DESC NULLS LAST, 1"
        )

    def expected(self, figures: Sequence[Figures]) -> float:
        """How many requests the window would have at the usual rate."""
        return float(sum(one["usual_requests"] for one in figures) * self.window_s / self.usual_s)

    def has_risen(self, figures: Sequence[Figures], factor: float) -> bool:
        count, expected = sum(one["requests"] for one in figures), self.expected(figures)
        chance = _DEVIATIONS * math.sqrt(expected * (1 + self.window_s / self.usual_s))
        return bool(count >= max(factor * expected, expected + chance, _MIN_REQUESTS))

    def rates(self, figures: Sequence[Figures]) -> str:
        now, usually = sum(one["requests"] for one in figures), sum(one["usual_requests"] for one in figures)
        return f"{rate(now / self.window_s)} requests a minute (usually {rate(usually / self.usual_s)})"


def gone_replicas(compared: Comparison, replicas: Sequence[Figures], since_s: float) -> Iterator[Change]:
    """The replicas that answered until shortly before the slowdown, and were not replaced by new ones."""
    requests, usual = (sum(one[name] for one in replicas) for name in ("requests", "usual_requests"))
    gone = []
    for one in replicas:
        expected = one["usual_answered"] * min(requests / usual, compared.window_s / compared.usual_s)
        if len(replicas) > 1 and expected >= 2 * _MIN_REQUESTS and (one["answered"] or 0) <= expected / 3:
            last_s = compared.table.value(
                f"SELECT max(arrival_s) FROM marked WHERE replica = {sql_text(one['name'])}"
                f" AND NOT engine_failed AND arrival_s < {since_s + compared.window_s / 2}"
            )
            if last_s and last_s >= since_s - max(_RECENT_S, compared.window_s):
                gone.append((one["name"], last_s))
    if gone and len(gone) > sum(not one["usual_requests"] and bool(one["answered"]) for one in replicas):
        names, last_s = ", ".join(sorted(name for name, _ in gone)), max(last_s for _, last_s in gone)
        clause = f"{names} stopped answering (no answer is recorded after {format_time(last_s)[11:]})"
        yield Change("replica_gone", clause, names)


def rate_changes(
    compared: Comparison, senders: Sequence[Figures], everywhere: Sequence[Figures]
) -> Iterator[Change]:
    """`senders` covers the slow replicas, and `everywhere` all of them."""
    total_s = sum(one["ran_s"] or 0 for one in senders) or 1
    usual_total_s = sum(one["usual_ran_s"] or 0 for one in senders) or 1
    overall = {one["name"]: one for one in everywhere}
    bursts = [
        one
        for one in senders
        if compared.has_risen([one], SENDER_RISE)
        and compared.has_risen([overall[one["name"]]], RISE)
        and (one["ran_s"] or 0) * (1 - compared.expected([one]) / one["requests"])
        >= MIN_ADDED_SHARE * total_s
    ]
    rest = [one for one in everywhere if one["name"] not in {burst["name"] for burst in bursts}]

    def rise(figures: Sequence[Figures]) -> float:
        return float(sum(one["requests"] for one in figures) / max(compared.expected(figures), 0.5))

    # If the others rose nearly as much, or nobody is left to compare with, no sender stands out.
    everybody_rose = compared.has_risen(rest, RISE) and rise(bursts) < 2 * rise(rest)
    if bursts and not everybody_rose and (rest or len(bursts) == 1):
        for one in bursts:
            share, usual = one["ran_s"] / total_s, (one["usual_ran_s"] or 0) / usual_total_s
            clause = (
                f"{compared.senders.describe(one['name'])} sent {compared.rates([overall[one['name']]])} "
                f"and took {share:.0%} of the running time (usually {usual:.0%})"
            )
            yield Change("client_rate", clause, one["name"])
    elif compared.has_risen(everywhere, RISE):
        yield Change(
            "overall_rate", f"traffic rose to {compared.rates(everywhere)}, and no one sender stands out"
        )
    elif compared.has_risen(senders, RISE):
        clause = f"the slow replicas got {compared.rates(senders)} while the total stayed much the same"
        yield Change("uneven_routing", clause)


def length_changes(
    compared: Comparison, senders: Sequence[Figures], bursts: Sequence[str]
) -> Iterator[Change]:
    for kind, column, noun in (
        ("prompt_length", "prompt_tokens", "prompts"),
        ("output_length", "completion_tokens", "replies"),
    ):
        known = [one for one in senders if one[column] is not None]
        usual_of_all = _mean([one for one in senders if one[f"usual_{column}"] is not None], column, "usual_")
        # A new sender has no usual length of its own. If it sent a burst, that is the change.
        usual = [
            one[f"usual_{column}"] or (one[column] if one["name"] in bursts else usual_of_all)
            for one in known
        ]
        added = [one["requests"] * (one[column] - length) for one, length in zip(known, usual, strict=True)]
        expected = sum(one["requests"] * length for one, length in zip(known, usual, strict=True))
        if not expected or sum(added) < max((RISE - 1) * expected, _chance(known, column)):
            continue
        top, top_usual, top_added = max(zip(known, usual, added, strict=True), key=lambda found: found[2])
        count = sum(one["requests"] for one in known)
        if len(known) > 1 and top_added >= 0.8 * sum(added):
            name, now, usually = top["name"], top[column], top_usual
            noun = f"the {noun} of {compared.senders.describe(name)}"
        else:
            name, now, usually = None, _mean(known, column), expected / count
        yield Change(
            kind, f"{noun} grew to a mean of {plural(round(now), 'token')} (usually {usually:,.0f})", name
        )


def cache_change(compared: Comparison, senders: Sequence[Figures]) -> Iterator[Change]:
    """Look for fewer cached tokens. The ratio would mislead, since longer prompts lower it by themselves."""
    columns = ("cached_tokens", "usual_cached_tokens", "prompt_tokens", "usual_prompt_tokens")
    known = [one for one in senders if all(one[column] is not None for column in columns)]
    lost = {
        one["name"]: one["requests"]
        * (
            one["usual_cached_tokens"] * min(1, one["prompt_tokens"] / (one["usual_prompt_tokens"] or 1))
            - one["cached_tokens"]
        )
        for one in known
    }
    prompts, cached = (
        sum(one["requests"] * one[f"{part}_tokens"] for one in known) for part in ("prompt", "cached")
    )
    all_lost = sum(lost.values())
    if all_lost > max((1 - 1 / RISE) * (prompts - cached), 0.2 * prompts, _chance(known, "cached_tokens")):
        top = max(lost, key=lost.__getitem__)
        name = top if len(known) > 1 and lost[top] >= 0.8 * all_lost else None
        now, usually = cached / prompts, (cached + all_lost) / prompts
        clause = f"cache hits fell to {now:.0%} of prompt tokens (usually {usually:.0%})"
        yield Change(
            "cache_hits", clause + (f", mostly for {compared.senders.describe(name)}" if name else ""), name
        )


def kv_change(replicas: Sequence[Figures]) -> Iterator[Change]:
    """`replicas` are the slow ones."""
    known = [one for one in replicas if None not in (one["kv_cache_usage"], one["usual_kv_cache_usage"])]
    if full := [
        one for one in known if one["kv_cache_usage"] >= FULL_KV and one["usual_kv_cache_usage"] < USUAL_KV
    ]:
        top = max(full, key=lambda one: one["kv_cache_usage"])
        now, usually = top["kv_cache_usage"], top["usual_kv_cache_usage"]
        clause = f"KV memory was {now:.0%} full on {top['replica']} (usually {usually:.0%})"
        yield Change("kv_pressure", clause, top["replica"])


def _mean(figures: Sequence[Figures], column: str, prefix: str = "") -> float:
    count = sum(one[f"{prefix}requests"] for one in figures)
    return float(sum(one[f"{prefix}requests"] * one[prefix + column] for one in figures) / (count or 1))


def _chance(figures: Sequence[Figures], column: str) -> float:
    """How far a column's sum over the window can differ from the usual by chance alone."""
    variance = sum(one["requests"] * (one[f"usual_{column}_deviation"] or 0) ** 2 for one in figures)
    return _DEVIATIONS * math.sqrt(variance)
