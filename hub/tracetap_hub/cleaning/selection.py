"""Deciding which records stay: duplicates, sessions, bots and sample pools.

It reads only the table `facts`, which has a small row for each record. DuckDB and Spark run the same SQL, so
use only syntax that both know. Bots and `--where` are decided for whole conversations, so none is split.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any, Protocol

import orjson
from cachetools import LRUCache

from tracetap_capture.sessions import History, follow_history
from tracetap_hub.cleaning.cleaner import CHECKSUM_CHARS, FACTS, CleaningJob

MAX_HISTORIES = 300_000  # About 50 MB, for one client's conversations that all open with the same message.
_HOUR_S = 3600
_KEY = f"substr(id, 1, length(id) - {CHECKSUM_CHARS})"  # The same for all copies of a record.


class Tables(Protocol):
    def define(self, name: str, select: str) -> None:
        """Keep a query's result as a table."""

    def define_sessions(self) -> None:
        """Run `inferred_sessions` over the table `histories`, into `sessions (id, inferred)`."""

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        """Only for small results."""


def select(tables: Tables, job: CleaningJob, counts: Counter[str]) -> float | None:
    """Define `kept (place, id, arrival_s, inferred)`, add to `counts`, and return the first arrival."""
    tables.define(
        "records",
        f"SELECT * FROM (SELECT {', '.join(FACTS)}, count(*) OVER (PARTITION BY {_KEY}) AS copies,"
        f" row_number() OVER (PARTITION BY {_KEY} ORDER BY id, steps) AS nth FROM facts) WHERE nth = 1",
    )
    for steps, count, copies in tables.stream("SELECT steps, count(*), sum(copies) FROM records GROUP BY 1"):
        counts.update({"read": copies, "left out: duplicate": copies - count})
        for step in orjson.loads(steps):
            counts[step] += count
    tables.define("histories", "SELECT opening, id, history FROM records WHERE history IS NOT NULL")
    tables.define_sessions()
    tables.define("verdicts", _verdicts(job))
    tables.define("kept", "SELECT place, id, arrival_s, inferred FROM verdicts WHERE reason IS NULL")
    start_s = None
    for reason, count, first_s in tables.stream(
        "SELECT reason, count(*), min(arrival_s) FROM verdicts GROUP BY 1"
    ):
        counts[f"left out: {reason}" if reason else "kept"] += count
        start_s = start_s if reason else first_s
    return start_s


def inferred_sessions(histories: Iterable[tuple[Any, ...]]) -> Iterator[tuple[str, str]]:
    """Each id and its session. The rows must be sorted by opening and id, with no opening split."""
    for _, rows in groupby(histories, itemgetter(0)):
        known: LRUCache[int, str] = LRUCache(MAX_HISTORIES)
        for _, record_id, encoded in rows:
            history, new_ids = orjson.loads(encoded)
            yield record_id, follow_history(known, History(*history), new_ids.__getitem__)


def _verdicts(job: CleaningJob) -> str:
    """`reason` says why a record is left out, and is null if it stays."""
    earlier = job.thresholds.bot_requests_an_hour - 1 if job.thresholds else 0
    query = f"""
        WITH bots AS (
            SELECT DISTINCT bot_key FROM (
                SELECT bot_key, arrival_s - lag(arrival_s, {earlier})
                    OVER (PARTITION BY bot_key ORDER BY id) AS span_s
                FROM records WHERE bot_key IS NOT NULL)
            WHERE span_s <= {_HOUR_S}),
        marked AS (
            SELECT place, id, inferred, arrival_s, stratum,
                coalesce(session_id, inferred, id) AS conversation,
                CASE WHEN NOT wanted THEN 'not selected' WHEN bots.bot_key IS NOT NULL THEN 'bot' END AS mark
            FROM records LEFT JOIN sessions USING (id) LEFT JOIN bots ON records.bot_key = bots.bot_key
            WHERE has_line),
        dropped AS (SELECT conversation FROM marked GROUP BY 1 HAVING count(mark) = count(*))
        SELECT place, id, inferred, arrival_s, stratum, marked.conversation,
            CASE WHEN dropped.conversation IS NOT NULL THEN mark END AS reason
        FROM marked LEFT JOIN dropped ON marked.conversation = dropped.conversation"""
    if not (pool := job.pool):
        return query
    query = _leave_out(query, "flagged", "stratum IS NULL")
    for reason, group, size in (
        ("another turn of its conversation", "conversation", 1),
        ("stratum full", "stratum", pool.per_stratum),
    ):
        draw = f"md5(concat('{pool.seed}/{group}/', {_KEY}))"
        rank = f"row_number() OVER (PARTITION BY {group}, reason ORDER BY {draw})"
        query = _leave_out(query, reason, f"{rank} > {size}")
    return query


def _leave_out(verdicts: str, reason: str, condition: str) -> str:
    return (
        "SELECT place, id, inferred, arrival_s, stratum, conversation,"
        f" coalesce(reason, CASE WHEN {condition} THEN '{reason}' END) AS reason FROM ({verdicts})"
    )
