"""Sessions: a list of them, and one agent's run with its sub-agents, turn by turn."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tracetap_analysis.aggregates import CACHE_HIT_RATIO
from tracetap_analysis.browse.buckets import name_sql
from tracetap_analysis.browse.request_list import PAGE_ROWS, order_sql
from tracetap_analysis.explain.evidence import PreviousTurn, compare_turns
from tracetap_record.columns import sql_text
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_record.selection import Period, Selection
from tracetap_store.reader import Reader, Requests
from tracetap_store.table import ARRIVAL_ORDER

MAX_TURNS = 5000
SORTABLE = (
    *("first_s", "name", "turns", "sub_agents", "duration_s", "context_tokens"),
    *("output_tokens", "cache_hit_ratio", "failed"),
)


def page_of_sessions(
    requests: Requests, by: str | None, sort: str, page: int
) -> tuple[int, list[dict[str, Any]]]:
    """How many sessions there are, and one page. A sub-agent is listed only if its parent is not selected."""
    requests.query(
        "CREATE OR REPLACE TABLE sessions AS SELECT session_id, max(parent_session_id) AS parent,"
        f" min({name_sql(requests, by)}) AS name, count(*) AS turns, min(arrival_s) AS first_s,"
        " max(ended_s) - first_s AS duration_s, max(prompt_tokens) AS context_tokens,"
        " sum(completion_tokens) AS output_tokens, count(*) FILTER (failed) AS failed,"
        f" {CACHE_HIT_RATIO} AS cache_hit_ratio FROM requests WHERE session_id IS NOT NULL GROUP BY 1"
    )
    found = requests.query(
        "SELECT *, count(*) OVER () AS total, coalesce(children, 0) AS sub_agents FROM sessions LEFT JOIN"
        " (SELECT parent AS session_id, count(*) AS children FROM sessions GROUP BY 1) USING (session_id)"
        " WHERE parent IS NULL OR parent = session_id OR parent NOT IN (SELECT session_id FROM sessions)"
        f" ORDER BY {order_sql(sort, SORTABLE)}, session_id"
        f" LIMIT {PAGE_ROWS} OFFSET {(page - 1) * PAGE_ROWS:d}"
    )
    return found[0]["total"] if found else 0, found


@dataclass(frozen=True, slots=True)
class Turn:
    request: Row
    number: int  # within its own session, from 1
    agent: int  # 0 for the session itself; sub-agents count from 1, in order of their first turn
    depth: int
    previous: PreviousTurn | None  # the session's last turn that the same model answered
    idle_s: float | None  # the client's own time since the session's last reply


@dataclass(frozen=True, slots=True)
class Run:
    session_id: str
    parent_id: str | None
    turns: list[Turn]  # in order of arrival
    is_cut: bool  # It has more than `MAX_TURNS`.

    @property
    def since_s(self) -> float:
        return self.turns[0].request.arrival_s

    @property
    def until_s(self) -> float:
        return max(turn.request.ended_s for turn in self.turns)

    def totals(self) -> dict[str, Any]:
        busy_s, busy_until_s = 0.0, self.since_s
        for request in (turn.request for turn in self.turns):
            busy_s += max(0, request.ended_s - max(request.arrival_s, busy_until_s))
            busy_until_s = max(busy_until_s, request.ended_s)
        missed = [turn.previous.missed_tokens for turn in self.turns if turn.previous]
        return {
            "sub_agents": max(turn.agent for turn in self.turns),
            "server_s": busy_s,
            "client_s": max(0, self.until_s - self.since_s - busy_s),
            "context_tokens": max(turn.request.prompt_tokens or 0 for turn in self.turns) or None,
            "has_cached_tokens": any(turn.request.cached_tokens is not None for turn in self.turns),
            "missed_turns": sum(map(bool, missed)),
            "missed_tokens": sum(missed),
        }


def find_run(reader: Reader, selection: Selection) -> Run | None:
    """The whole of the session that `selection` names, with every sub-agent below it."""
    everything = reader.select()
    is_root = selection.filter(reader.clock).sql
    links = everything.query(
        f"SELECT session_id, max(parent_session_id) AS parent, bool_or({is_root}) AS is_root,"
        " min(arrival_s) AS first_s, max(arrival_s) AS last_s FROM requests"
        f" WHERE session_id IS NOT NULL AND (parent_session_id IS NOT NULL OR {is_root}) GROUP BY 1"
    )
    if not (root := next((link for link in links if link["is_root"]), None)):
        return None
    children = defaultdict(list)
    for link in links:
        children[link["parent"]].append(link)
    family, depths = [root], {root["session_id"]: 0}
    for member in family:
        for child in children[member["session_id"]]:
            if child["session_id"] not in depths:
                depths[child["session_id"]] = depths[member["session_id"]] + 1
                family.append(child)
    period = Period(min(one["first_s"] for one in family), max(one["last_s"] for one in family) + 1)
    records = reader.select(within=period).records_without_text(
        f"session_id IN ({', '.join(map(sql_text, depths))})", ARRIVAL_ORDER, MAX_TURNS + 1
    )
    turns = list(_turns(records[:MAX_TURNS], root["session_id"], depths))
    return Run(root["session_id"], root["parent"], turns, len(records) > MAX_TURNS)


def _turns(records: list[Record], root: str, depths: dict[str, int]) -> Iterator[Turn]:
    agents, latest = {root: 0}, dict[str, Turn]()
    answered: dict[tuple[str, str | None], Record] = {}
    for record in records:
        request = Row.of(record)
        session = request.session_id or root
        before, earlier = latest.get(session), answered.get((session, request.model))
        latest[session] = Turn(
            request,
            before.number + 1 if before else 1,
            agents.setdefault(session, len(agents)),
            depths[session],
            compare_turns(record, earlier) if earlier else None,
            max(0, request.arrival_s - before.request.ended_s) if before else None,
        )
        if request.prompt_tokens:
            answered[session, request.model] = record
        yield latest[session]
