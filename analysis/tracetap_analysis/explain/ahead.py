"""Which senders' work a request waited for, compared with each sender's usual share of the engine."""

from dataclasses import dataclass

from tracetap_analysis.explain.evidence import LONG_WAIT_MS_SQL
from tracetap_analysis.explain.senders import UNNAMED, Senders
from tracetap_record.row import Row
from tracetap_store.table import RowTable

MIN_WAIT_MS = 25
MIN_CALM_REQUESTS = 5
MAX_LISTED = 5
_BACKLOG_SHARE = 0.25  # Any wait of this share of the explained request's wait shows a backlog too.


@dataclass(frozen=True, slots=True)
class Share:
    name: str
    requests: int
    share: float
    """The sender's share of all running time on this engine during the wait."""
    usual_share: float | None
    """The sender's share of running time when there was no backlog. None if that was too rare to measure."""


@dataclass(frozen=True, slots=True)
class Ahead:
    senders: Senders
    own_name: str
    wait_ms: float
    shares: list[Share]
    """The largest first."""

    def clause(self) -> str:
        """Words that name the sender whose share rose most, if that share is large, or else the largest
        sender.
        """
        risen = max(self.shares, key=lambda one: one.share - (one.usual_share or 0))
        top = risen if risen.share >= 0.3 else self.shares[0]
        if top.name == UNNAMED and len(self.shares) == 1:
            return ""
        own = ", its own" * (top.name == self.own_name)
        usual = "usual share unknown" if top.usual_share is None else f"usually {top.usual_share:.0%}"
        return (
            f"; {top.share:.0%} of the work ahead was from {self.senders.describe(top.name)}{own} ({usual})"
        )


def find_ahead(request: Row, table: RowTable, senders: Senders) -> Ahead | None:
    """`table` has the `nearby` table that `evidence.load_nearby` makes."""
    # Without the engine's queue time, all the time to the first token may have been a wait.
    wait_ms = request.queue_delay_ms
    if wait_ms is None:
        wait_ms = request.e2e_ms if request.abandoned else request.ttft_ms
    if not wait_ms or wait_ms < MIN_WAIT_MS:
        return None
    from_s, until_s = request.arrival_s, request.arrival_s + wait_ms / 1000
    rows = table.query(
        f"""WITH during AS (
            SELECT name, count(*) AS requests,
                sum(least(ended_s, {until_s}) - greatest(started_s, {from_s})) AS ran_s
            FROM nearby WHERE is_same_engine AND NOT is_own
                AND least(ended_s, {until_s}) > greatest(started_s, {from_s})
            GROUP BY name
        ), backlogs AS (
            SELECT arrival_s AS from_s, max(arrival_s + wait_ms / 1000) OVER (ORDER BY arrival_s) AS until_s
            FROM nearby
            WHERE wait_ms >= least({_BACKLOG_SHARE * wait_ms}, {LONG_WAIT_MS_SQL}) AND is_same_engine
        ), calm AS (
            SELECT name, count(*) AS requests, sum(ended_s - started_s) AS ran_s
            FROM nearby ASOF LEFT JOIN backlogs ON ended_s >= from_s
            WHERE until_s IS NULL OR until_s < arrival_s GROUP BY name
        )
        SELECT name, during.requests, during.ran_s / sum(during.ran_s) OVER () AS share,
            coalesce(calm.ran_s, 0) / (
                SELECT sum(ran_s) FROM calm HAVING sum(requests) >= {MIN_CALM_REQUESTS} AND sum(ran_s) > 0
            ) AS usual_share
        FROM during LEFT JOIN calm USING (name) ORDER BY share DESC, name LIMIT {MAX_LISTED}"""
    )
    own_name = table.value("SELECT name FROM nearby WHERE is_own")
    return Ahead(senders, own_name, wait_ms, [Share(**row) for row in rows]) if rows else None
