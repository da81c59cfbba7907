"""The records' part of the usage totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracetap_analysis.surroundings import REPLICA
from tracetap_analysis.usage.engine_time import SHARES_SQL
from tracetap_record.selection import Period
from tracetap_record.values import MAX_DURATION_MS
from tracetap_store.table import RowTable, at_once

type Group = tuple[str | None, ...]

_REACHED_ENGINE = "error_kind IS DISTINCT FROM 'engine_unreachable'"
_WAS_SERVED = f"({_REACHED_ENGINE} AND coalesce(status, 200) < 400)"
_NO_LIMIT_MS = 10**15
# A prefill worker's record adds only cached tokens and engine time: the request is counted by its decode
# half.
_SUMS = {
    "requests": "1",
    "prompt_tokens": "prompt",
    "completion_tokens": "completion",
    "estimated_prompt_tokens": "estimated_prompt",
    "estimated_completion_tokens": "estimated_completion",
    "without_tokens": "lacks_tokens::INTEGER",
    "without_times": "lacks_times::INTEGER",
}


@dataclass(slots=True)
class RecordSums:
    tokens: list[tuple[float, Group, dict[str, int]]] = field(default_factory=list)
    """By the hour of arrival."""
    shares: list[tuple[str, float, Group | None, float]] = field(default_factory=list)
    """Engine seconds, by replica, quarter of an hour and group. The group is None if it is not selected."""
    seen_s: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Each replica's first arrival and last reply."""
    without_tokens: int = 0
    without_times: int = 0


def sum_records(table: RowTable, columns: Sequence[str], selected: str, period: Period) -> RecordSums:
    """`columns` and `selected` are SQL. Unselected requests still take their share of the engine."""
    since_ms = -_NO_LIMIT_MS if period.since_s is None else round(period.since_s * 1000)
    until_ms = _NO_LIMIT_MS if period.until_s is None else round(period.until_s * 1000)
    names = ", ".join(f"name_{number}" for number in range(len(columns)))
    _define_used(table, columns, selected)
    found, senders = RecordSums(), dict[int, Group | None]()

    def add_tokens() -> None:
        sums = ", ".join(f"coalesce(sum(if(prefill_half, 0, {value})), 0)" for value in _SUMS.values())
        for sender, hour_s, is_in_period, is_selected, cached, *values in table.stream(
            f"""SELECT hash(selected, {names}), floor(at_ms / 3600000) * 3600,
                at_ms >= {since_ms} AND at_ms < {until_ms}, selected, coalesce(sum(cached), 0),
                {sums}, {names}
            FROM used GROUP BY ALL"""
        ):
            group, amounts = tuple(values[len(_SUMS) :]), dict(zip(_SUMS, values, strict=False))
            senders[sender] = group if is_selected else None
            if is_selected and is_in_period:
                found.without_tokens += amounts.pop("without_tokens")
                found.without_times += amounts.pop("without_times")
                found.tokens.append((hour_s, group, amounts | {"cached_tokens": cached}))

    def shares() -> list[tuple[Any, ...]]:
        table.query(
            f"""CREATE OR REPLACE TABLE lanes AS SELECT replica, min(at_ms) / 1000 AS first_s,
                max(end_ms) / 1000 AS last_s, row_number() OVER () AS lane
            FROM used WHERE NOT lacks_times GROUP BY replica;
            CREATE OR REPLACE VIEW spans AS SELECT hash(selected, {names}) AS sender, lane,
                greatest(at_ms, {since_ms}) AS arrived_ms, start_ms AS started_ms,
                least(end_ms, {until_ms}) AS ended_ms
            FROM used JOIN lanes USING (replica)"""
        )
        return list(table.stream(SHARES_SQL))

    by_lane, _ = at_once(shares, add_tokens)
    replicas = {}
    for replica, first_s, last_s, lane in table.stream("FROM lanes"):
        found.seen_s[replica], replicas[lane] = (first_s, last_s), replica
    found.shares = [
        (replicas[lane], at_s, senders[sender], seconds) for sender, lane, at_s, seconds in by_lane
    ]
    return found


def _define_used(table: RowTable, columns: Sequence[str], selected: str) -> None:
    def estimate(name: str) -> str:
        """A record without an `estimate`, such as an imported one, may still have a tokenizer's count."""
        recount = f"if(reported_{name} IS NULL AND {_WAS_SERVED}, recount_{name}, NULL)"
        return f"coalesce(estimate_{name}, {recount})"

    def milliseconds(column: str) -> str:
        return f"least(coalesce({column}, 0), {MAX_DURATION_MS})::BIGINT"

    cached = "cached_tokens"
    if table.value("SELECT 1 FROM all_records WHERE prefill_half LIMIT 1"):
        # Some decode workers repeat their prefill worker's count.
        repeated = "SELECT split_id FROM requests WHERE split_id IS NOT NULL AND cached_tokens IS NOT NULL"
        cached = f"if(prefill_half AND split_id IN ({repeated}), NULL, cached_tokens)"
    table.define(
        "used",
        f"""SELECT {", ".join(f"{sql} AS name_{number}" for number, sql in enumerate(columns))},
            {selected} AS selected, {REPLICA} AS replica, prefill_half,
            epoch_us(timestamp) // 1000 AS at_ms,
            at_ms + {milliseconds("queue_delay_ms")} AS start_ms,
            at_ms + if({_REACHED_ENGINE}, {milliseconds("e2e_ms")}, 0) AS end_ms,
            reported_prompt_tokens AS prompt, reported_completion_tokens AS completion,
            {cached} AS cached,
            {estimate("prompt_tokens")} AS estimated_prompt,
            {estimate("completion_tokens")} AS estimated_completion,
            {_WAS_SERVED} AND coalesce(prompt, estimated_prompt) IS NULL AS lacks_tokens,
            e2e_ms IS NULL AS lacks_times
        FROM all_records""",
    )
