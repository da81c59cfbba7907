"""Dividing each replica's busy time among the requests that ran on it.

A replica is busy while at least one request is in flight. Its busy time is cut into stretches, at every
idle gap and at every full minute. A stretch is split among its requests in proportion to how long each ran
in it. Time in the queue counts only in a stretch in which no request is known to have run.
"""

from dataclasses import dataclass

from tracetap_analysis.usage.periods import QUARTER_S

# It reads `spans` (sender, lane, arrived_ms, started_ms, ended_ms), where a lane is a replica's number.
# The lanes are laid end to end on one time axis, so that the windows need no partition. DuckDB then runs them
# as a stream over the sorted rows, which is several times faster.
SHARES_SQL = f"""
WITH pieces AS (
    SELECT sender, lane, greatest(arrived_ms, minute * 60000) AS from_ms,
        least(ended_ms, (minute + 1) * 60000) AS until_ms,
        greatest(0, until_ms - greatest(started_ms, from_ms)) AS ran_ms, lane * (1::BIGINT << 49) AS shift
    FROM (
        SELECT *, unnest(range(floor(arrived_ms / 60000)::BIGINT, ceil(ended_ms / 60000)::BIGINT)) AS minute
        FROM spans
    ) WHERE from_ms < until_ms
), covered AS (
    SELECT *, max(shift + until_ms) OVER (ROWS UNBOUNDED PRECEDING) AS covered_until
    FROM (FROM pieces ORDER BY shift + from_ms)
), gaps AS (
    SELECT *, covered_until - greatest(shift + from_ms, lag(covered_until) OVER ()) AS new_busy_ms
    FROM covered
), numbered AS (
    SELECT *, count_if(new_busy_ms = until_ms - from_ms) OVER (ROWS UNBOUNDED PRECEDING) AS stretch FROM gaps
), parts AS MATERIALIZED (
    SELECT stretch::BIGINT AS stretch, sender, min(lane) AS lane, min(from_ms) AS first_ms,
        sum(new_busy_ms)::BIGINT AS busy_ms, sum(ran_ms)::BIGINT AS ran_ms,
        sum(until_ms - from_ms)::BIGINT AS present_ms
    FROM numbered GROUP BY 1, 2
), stretches AS (
    SELECT stretch, sum(busy_ms) AS all_busy_ms, sum(ran_ms) AS all_ran_ms, sum(present_ms) AS all_present_ms
    FROM parts GROUP BY 1
)
SELECT sender, lane, floor(first_ms / {QUARTER_S * 1000}) * {QUARTER_S},
    sum(all_busy_ms * if(all_ran_ms > 0, ran_ms / all_ran_ms, present_ms / all_present_ms)) / 1000
FROM parts JOIN stretches USING (stretch) GROUP BY ALL
"""


@dataclass(slots=True)
class Quarter:
    """One replica in a quarter of an hour. Requests without a record are known only by such totals."""

    recorded_s: float = 0
    """Busy time according to the records alone."""
    busy_s: float = 0
    """Busy time according to the manifests."""
    request_s: float = 0
    """The sum of all requests' durations, according to the manifests."""
    unrecorded_request_s: float = 0

    def scales(self, selected_part: float) -> tuple[float, float]:
        """The factors that turn a record's share, and an unrecorded request's duration, into engine time.

        Unrecorded requests get their proportion of the summed durations, and at least the busy time that
        no record covers. `selected_part` is below 1 if --since or --until falls inside the quarter. They
        then still count whole, as their tokens do, as far as they fit in that part.
        """
        if not self.unrecorded_request_s:
            return 1, 0
        request_s = max(self.request_s, self.unrecorded_request_s)
        covered_s = self.recorded_s if selected_part == 1 else request_s - self.unrecorded_request_s
        busy_s = max(self.recorded_s, min(self.busy_s, QUARTER_S * selected_part))
        in_proportion_s = busy_s * self.unrecorded_request_s / request_s
        unrecorded_s = min(self.unrecorded_request_s, max(in_proportion_s, busy_s - covered_s))
        left_s = min(self.recorded_s, busy_s - unrecorded_s)  # Any more belongs to lost or erased records.
        return left_s / self.recorded_s if self.recorded_s else 0, unrecorded_s / self.unrecorded_request_s
