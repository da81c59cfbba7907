"""Who was in each engine and who waited for it, at any zoom.

A request has four times: it arrives, is scheduled, gives its first token, and ends. A period with few
requests lists them all. Every period also gets the mean number of requests in each phase, bucket by bucket,
whose size does not depend on how many requests there are.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

from tracetap_analysis.browse.buckets import Buckets, largest_groups, name_sql
from tracetap_analysis.surroundings import LONGEST_REQUEST_S
from tracetap_record.columns import sql_text
from tracetap_record.selection import Period, Selection
from tracetap_store.table import RowTable

BUCKETS = 360
MAX_BARS = 6000
MAX_TRACKS = 16
# Without the engine's timings, all the time to the first token counts as waiting.
_WAIT_MS = (
    "greatest(coalesce(queue_delay_ms, ttft_ms - prefill_dur_ms, ttft_ms,"
    " CASE WHEN abandoned THEN e2e_ms END, 0), 0)"
)
_PREFILL_MS = "greatest(coalesce(prefill_dur_ms, ttft_ms - queue_delay_ms, 0), 0)"
_TIMES = ("arrival_s", "scheduled_s", "first_token_s", "done_s")
BAR_COLUMNS = (
    *("group", *_TIMES, "request_id", "failure", "is_timed"),
    *("prompt_tokens", "cached_tokens", "completion_tokens"),
)


@dataclass(slots=True)
class Track:
    name: str
    requests: int
    bars: list[tuple[Any, ...]] = field(default_factory=list)  # `BAR_COLUMNS`, in order of arrival
    # By group: for queue, prefill and decode, the mean number of requests in each bucket.
    levels: dict[int, list[list[float]]] = field(default_factory=dict)


@dataclass(slots=True)
class Group:
    """Its times count only what fell inside the period."""

    name: str
    requests: int = 0
    queue_s: float = 0
    prefill_s: float = 0
    decode_s: float = 0


@dataclass(frozen=True, slots=True)
class Timeline:
    since_s: float
    until_s: float
    groups: list[Group]
    tracks: list[Track]
    hidden_tracks: int
    requests: int
    untimed: int  # requests that ended well, but lack the engine's queue or prefill time
    has_durations: bool  # If not, `levels` count the arrivals in each bucket, as decode.


def in_flight_during(selection: Selection, period: Period) -> tuple[Selection, Period]:
    """What to select for a timeline: requests that arrived before the period may still run in it."""
    since_s = None if period.since_s is None else period.since_s - LONGEST_REQUEST_S
    return replace(selection, since=None, until=None), Period(since_s, period.until_s)


def timeline(table: RowTable, period: Period, by: str | None) -> Timeline | None:
    """None if no request was in flight during the period."""
    _gather(table, period, by)
    [facts] = table.query(
        "SELECT count(*) AS requests, min(arrival_s) AS first_s, max(done_s) AS last_s,"
        " count(*) FILTER (NOT is_timed AND failure IS NULL) AS untimed,"
        " bool_or(done_s > arrival_s) AS has_durations FROM spans"
    )
    if not facts["requests"]:
        return None
    since_s = facts["first_s"] if period.since_s is None else period.since_s
    until_s = period.until_s or since_s + max(1.01 * (facts["last_s"] - since_s), 0.1)
    names, group_sql = largest_groups(table, "spans", "(sum(done_s - arrival_s), count(*))")
    tracks, track_sql, hidden_tracks = _tracks(table)
    rows = f'(SELECT *, {group_sql} AS "group", {track_sql} AS track FROM spans)'
    groups = [Group(name) for name in names]
    buckets = Buckets(since_s, (until_s - since_s) / BUCKETS, BUCKETS)
    for (track, index), (arrivals, passed) in _count_passed(table, rows, buckets).items():
        queue, prefill, decode = ([a - b for a, b in zip(*pair, strict=True)] for pair in pairwise(passed))
        group = groups[index]
        group.requests += sum(arrivals)
        group.queue_s += sum(queue) * buckets.width_s
        group.prefill_s += sum(prefill) * buckets.width_s
        group.decode_s += sum(decode) * buckets.width_s
        if track < len(tracks):
            levels = (queue, prefill, decode if facts["has_durations"] else arrivals)
            tracks[track].levels[index] = [[round(value, 3) or 0 for value in level] for level in levels]
    if facts["requests"] <= MAX_BARS:
        columns = ", ".join(f'"{name}"' for name in BAR_COLUMNS)
        for track, *bar in table.stream(
            f"SELECT track, {columns} FROM {rows} JOIN (SELECT file, position, request_id, prompt_tokens,"
            f" cached_tokens, completion_tokens FROM all_records WHERE {_overlaps(period)})"
            f" USING (file, position) WHERE track < {len(tracks)} ORDER BY arrival_s, request_id"
        ):
            tracks[track].bars.append(tuple(bar))
    counts = facts["requests"], facts["untimed"], facts["has_durations"]
    return Timeline(since_s, until_s, groups, tracks, hidden_tracks, *counts)


def _overlaps(period: Period) -> str:
    since = "true" if period.since_s is None else f"ended_s >= {period.since_s!r}::DOUBLE"
    return since + ("" if period.until_s is None else f" AND arrival_s < {period.until_s!r}::DOUBLE")


def _gather(table: RowTable, period: Period, by: str | None) -> None:
    table.define(
        "spans",
        f"SELECT file, position, {name_sql(table, by)} AS name, replica,"
        f" instance, failure, arrival_s, arrival_s + {_WAIT_MS} / 1000 AS scheduled_s,"
        f" scheduled_s + {_PREFILL_MS} / 1000 AS first_token_s,"
        " greatest(first_token_s, coalesce(first_token_s + decode_dur_ms / 1000, ended_s)) AS done_s,"
        " coalesce(queue_delay_ms, prefill_dur_ms) IS NOT NULL AS is_timed"
        f" FROM all_records WHERE {_overlaps(period)}",
        is_read_often=True,
    )


def _tracks(table: RowTable) -> tuple[list[Track], str, int]:
    """The busiest engines in order of name, SQL for a row's track, and how many engines are left out.

    Sidecars that give one replica name, one after another, are restarts and share a track. Those that overlap
    in time are in front of different engines.
    """
    by_replica = defaultdict(list)
    for row in table.query(
        "SELECT coalesce(replica, '') AS replica, coalesce(instance, '') AS instance, count(*) AS requests,"
        " min(arrival_s) AS first_s, max(arrival_s) AS last_s FROM spans GROUP BY 1, 2 ORDER BY first_s"
    ):
        by_replica[row["replica"]].append(row)
    found: list[tuple[Track, str]] = []
    for replica, sidecars in by_replica.items():
        test = f"coalesce(replica, '') = {sql_text(replica)}"
        if all(before["last_s"] <= after["first_s"] for before, after in pairwise(sidecars)):
            found.append((Track(replica or "engine", sum(one["requests"] for one in sidecars)), test))
            continue
        for one in sidecars:
            name = " · ".join(filter(None, (replica, one["instance"]))) or "engine"
            own = f"{test} AND coalesce(instance, '') = {sql_text(one['instance'])}"
            found.append((Track(name, one["requests"]), own))
    busiest = sorted(found, key=lambda pair: -pair[0].requests)[:MAX_TRACKS]
    busiest.sort(key=lambda pair: (len(pair[0].name), pair[0].name))  # So that llm-10 follows llm-9.
    cases = " ".join(f"WHEN {test} THEN {index}" for index, (_, test) in enumerate(busiest))
    return [track for track, _ in busiest], f"CASE {cases} ELSE {MAX_TRACKS} END", len(found) - len(busiest)


def _count_passed(
    table: RowTable, rows: str, buckets: Buckets
) -> dict[tuple[int, int], tuple[list[int], list[list[float]]]]:
    """By track and group: each bucket's arrivals, and how many requests had passed each of the four times.

    The latter are means over the bucket, so a request counts in part in the bucket where it passes, and in
    full in all later ones. The requests in a phase are those past its start, less those past its end.
    """
    positions = ", ".join(f"{buckets.position_sql(name)} AS {name}" for name in _TIMES)
    table.define("positions", f'SELECT track, "group", {positions} FROM {rows}', is_read_often=True)
    found: dict[tuple[int, int], tuple[list[int], list[list[float]]]] = {}
    for name in _TIMES:
        for track, group, indexes, counts, sums in table.stream(
            'SELECT track, "group", list(bucket), list(requests), list(total) FROM (SELECT track, "group",'
            f" least(floor({name})::INTEGER, {buckets.count - 1}) AS bucket, count(*) AS requests,"
            f" sum({name}) AS total FROM positions GROUP BY ALL) GROUP BY ALL"
        ):
            passing, late = [0] * buckets.count, [0.0] * buckets.count
            for index, count, total in zip(indexes, counts, sums, strict=True):
                passing[index], late[index] = count, total - index * count
            passed = [count - part for count, part in zip(accumulate(passing), late, strict=True)]
            found.setdefault((track, group), (passing, []))[1].append(passed)
    return found
