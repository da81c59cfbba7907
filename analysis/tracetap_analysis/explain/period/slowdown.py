"""Finding when it got slow, and which requests show what is usual.

Time is cut into buckets. The calmest third of them sets a limit for each latency. A request is slow if it is
past a limit or the engine failed it. A bucket is slow if many of one replica's requests in it are, and slow
buckets that lie close together make one slowdown.
"""

import math
from dataclasses import dataclass

from tracetap_analysis.aggregates import latency_sql
from tracetap_analysis.surroundings import REPLICA
from tracetap_store.table import RowTable

MIN_USUAL_REQUESTS = 10
MIN_SLOW_REQUESTS = 6  # in a slowdown
MIN_SLOW_IN_BUCKET, MIN_SLOW_SHARE = 3, 0.3  # of one replica's requests
# A limit is this multiple of the usual 90th percentile, and at least the margin above it.
SLOW_FACTOR, WAIT_MARGIN_MS, TOKEN_MARGIN_MS = 2, 100, 10
_REQUESTS_PER_BUCKET, _MAX_BUCKETS, _MIN_BUCKET_S = 20, 1500, 0.5
_MAX_GAP_BUCKETS = 4
_MAX_SILENCE_S = 300  # After this long without a request, the sidecar may have been off.


@dataclass(frozen=True, slots=True)
class Slowdown:
    since_s: float
    until_s: float
    """The arrivals of the first and the last slow request."""
    window_s: tuple[float, float]
    """The same span in whole buckets, plus one before it: the requests that fill an engine are not yet slow.
    """
    slow_requests: int
    others: int
    """How many smaller slowdowns the period has."""


class PeriodTraffic:
    """The table `traffic`, with a row for each record. `mark` adds the view `marked`."""

    def __init__(
        self, table: RowTable, name_sql: str, selected_sql: str, first_s: float, last_s: float
    ) -> None:
        self.table = table
        table.define(
            "traffic",
            f"""SELECT file, position, arrival_s, {REPLICA} AS replica, {name_sql} AS name, prefill_half,
                {selected_sql} AND NOT prefill_half AS selected, {latency_sql("ttft_ms")} AS ttft_ms,
                {latency_sql("e2e_ms")} AS e2e_ms, queue_delay_ms AS queue_ms, kv_cache_usage,
                CASE WHEN completion_tokens >= 8 THEN {latency_sql("tpot_ms")} END AS tpot_ms,
                greatest(0, all_records.e2e_ms - coalesce(queue_delay_ms, 0)) / 1000 AS ran_s,
                coalesce(prompt_tokens, estimate_prompt_tokens) AS prompt_tokens, cached_tokens,
                completion_tokens, abandoned,
                failed AND finish_reason IS DISTINCT FROM 'abort'
                    AND coalesce(status NOT BETWEEN 400 AND 499 OR status = 429, true) AS engine_failed
            FROM all_records WHERE arrival_s >= {first_s} AND arrival_s < {last_s}""",
            is_read_often=True,
        )
        [known] = table.query(
            """SELECT min(arrival_s) AS first_s, max(arrival_s) AS last_s, count(*) AS requests,
                count(ttft_ms) AS first_tokens, count(e2e_ms) AS ends,
                quantile_disc(arrival_s, [0.02, 0.98]) AS bulk_s FROM traffic WHERE selected"""
        )
        self.first_s: float = known["first_s"]
        self.last_s: float = known["last_s"]
        self.has_timings = bool(known["first_tokens"] or known["ends"])
        self.wait = "ttft_ms" if 2 * known["first_tokens"] >= known["ends"] else "e2e_ms"
        """Replies that are not streamed may have no time to the first token."""
        buckets = min(_MAX_BUCKETS, max(12, known["requests"] / _REQUESTS_PER_BUCKET))
        self.bucket_s: float = max(_MIN_BUCKET_S, (known["bulk_s"][1] - known["bulk_s"][0]) / buckets)
        self._bucket = f"floor((arrival_s - {self.first_s!r}::DOUBLE) / {self.bucket_s!r}::DOUBLE)::BIGINT"
        self._is_slow = "false"
        self._slow_buckets: list[int] = []

    def set_limits(self) -> bool:
        """Returns whether there are enough requests to say what is usual."""
        [usual] = self.table.query(
            f"""WITH buckets AS (
                SELECT {self._bucket} AS bucket, count({self.wait}) AS requests,
                    quantile_disc({self.wait}, 0.75) AS wait_ms, quantile_disc(tpot_ms, 0.75) AS tpot_ms,
                    avg(engine_failed::INTEGER) AS failures
                FROM traffic WHERE selected GROUP BY 1 HAVING requests > 0
            ), ranked AS (
                -- A product, so that a rise by some factor counts the same in either latency.
                SELECT bucket, row_number() OVER calmest <= count(*) OVER () / 3
                    OR sum(requests) OVER calmest - requests < {MIN_USUAL_REQUESTS} AS is_calm
                FROM buckets WINDOW calmest AS (ORDER BY failures > 0.1,
                    wait_ms * coalesce(tpot_ms, (SELECT median(tpot_ms) FROM buckets), 1), bucket)
            )
            SELECT count({self.wait}) AS requests, quantile_cont({self.wait}, 0.9) AS wait_ms,
                quantile_cont(tpot_ms, 0.9) AS tpot_ms
            FROM traffic WHERE selected AND {self._bucket} IN (SELECT bucket FROM ranked WHERE is_calm)"""
        )
        if usual["requests"] < MIN_USUAL_REQUESTS:
            return False
        margins_ms = {
            self.wait: (usual["wait_ms"], WAIT_MARGIN_MS),
            "tpot_ms": (usual["tpot_ms"], TOKEN_MARGIN_MS),
        }
        past_limits = (
            f"{column} > {max(SLOW_FACTOR * p90_ms, p90_ms + margin_ms)}"
            for column, (p90_ms, margin_ms) in margins_ms.items()
            if p90_ms is not None
        )
        self._is_slow = f"coalesce(selected AND (engine_failed OR {' OR '.join(past_limits)}), false)"
        return True

    def find_slowdown(self, since_s: float, until_s: float) -> Slowdown | None:
        """The slowdown with the most slow requests in the period. It may extend outside the period."""
        found = self.table.query(
            f"""WITH slow_buckets AS (
                SELECT {self._bucket} AS bucket, count(*) FILTER ({self._is_slow}) AS slow,
                    count(*) FILTER ({self._is_slow} AND arrival_s >= {since_s} AND arrival_s < {until_s})
                        AS inside,
                    min(arrival_s) FILTER ({self._is_slow}) AS since_s,
                    max(arrival_s) FILTER ({self._is_slow}) AS until_s
                FROM traffic WHERE selected GROUP BY 1, replica
                HAVING slow >= {MIN_SLOW_IN_BUCKET} AND slow >= {MIN_SLOW_SHARE} * count(*)
            ), gaps AS (
                SELECT *, bucket - lag(bucket) OVER (ORDER BY bucket) > {_MAX_GAP_BUCKETS} AS is_new
                FROM slow_buckets
            ), numbered AS (SELECT *, count(*) FILTER (is_new) OVER (ORDER BY bucket) AS number FROM gaps)
            SELECT min(since_s) AS since_s, max(until_s) AS until_s, min(bucket) AS first,
                max(bucket) AS last, sum(slow) AS slow, sum(inside) AS inside
            FROM numbered GROUP BY number HAVING sum(slow) >= {MIN_SLOW_REQUESTS}
            ORDER BY inside DESC, first"""
        )
        self._slow_buckets = [at for one in found for at in range(one["first"] - 1, one["last"] + 2)]
        if not (found := [one for one in found if one["inside"] >= MIN_SLOW_IN_BUCKET]):
            return None
        worst = found[0]
        start_s, end_s = (
            self.first_s + self.bucket_s * edge for edge in (worst["first"] - 1, worst["last"] + 1)
        )
        window_s = (max(start_s, self.first_s), end_s)
        return Slowdown(worst["since_s"], worst["until_s"], window_s, worst["slow"], len(found) - 1)

    def mark(self, window_s: tuple[float, float]) -> float:
        """Define `marked`, which adds `is_slow`, `in_window` and `is_usual`. Return the usual time's length.

        Usual rows are those before the window, apart from any slowdown. If there are too few, later ones too.
        """
        in_window = f"arrival_s >= {window_s[0] - 0.0005} AND arrival_s < {window_s[1]}"
        calm = f"NOT in_window AND bucket NOT IN (SELECT unnest({self._slow_buckets}::BIGINT[]))"
        for is_usual in (f"{calm} AND arrival_s < {window_s[0]}", calm):
            self.table.query(
                f"""CREATE OR REPLACE VIEW marked AS SELECT *, {is_usual} AS is_usual FROM (
                    SELECT *, {self._bucket} AS bucket, {self._is_slow} AS is_slow, {in_window} AS in_window
                    FROM traffic)"""
            )
            [usual] = self.table.query(
                f"""SELECT sum(requests) FILTER (is_usual) AS requests,
                    sum(length) FILTER (is_usual) AS length
                FROM (
                    SELECT count(*) FILTER (is_usual) AS requests, requests > 0 AS is_usual_bucket,
                        least(lead(bucket, 1, bucket + 1) OVER (ORDER BY bucket) - bucket,
                            {math.ceil(_MAX_SILENCE_S / self.bucket_s)}) AS length
                    FROM marked GROUP BY bucket
                ) AS buckets (requests, is_usual, length)"""
            )
            if (usual["requests"] or 0) >= MIN_USUAL_REQUESTS:
                return float(usual["length"] * self.bucket_s)
        return 0
