"""What the requests around one request, and its session's previous turn, say about it."""

from dataclasses import dataclass
from itertools import takewhile

from tracetap_analysis.explain.senders import Senders
from tracetap_record.columns import sql_text
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_store.table import ROW_COLUMNS, RowTable

MIN_PEERS = 3
NEAREST_PEERS = 50
PREFILL_OVERHEAD_TOKENS = 64  # Even the shortest prompt takes an engine step.
# A prefill is long from this size, or from a quarter of it if that is also four times the median.
LONG_PREFILL_TOKENS = 2048
# A wait this long, in the table `nearby`, shows a backlog.
LONG_WAIT_MS_SQL = "greatest(500, 4 * (SELECT median(wait_ms) FROM nearby))"
MIN_MISSED_TOKENS = 64  # Engines cache whole blocks, so a few tokens are always computed again.


@dataclass(frozen=True, slots=True)
class Usual:
    """Medians over other requests to the same model, None where there are too few."""

    peers: int
    queue_ms: float | None
    prefill_ms: float | None  # for as many tokens as this one should have had to compute
    decode_ms: float | None  # for as many output tokens
    outside_ms: float | None
    total_ms: float | None  # This and the next two are over requests of every size.
    prompt_tokens: float | None
    output_tokens: float | None


@dataclass(frozen=True, slots=True)
class PreviousTurn:
    request: Row
    idle_s: float
    shared_tokens: int | None  # What the two prompts have in common, judged by their prefix hashes.
    missed_tokens: int  # The part of that turn's prompt that was computed again.


@dataclass(frozen=True, slots=True)
class LongPrefill:
    request: Row
    overlap_ms: float


def compare_turns(record: Record, earlier: Record) -> PreviousTurn:
    request, previous = Row.of(record), Row.of(earlier)
    expected = min(request.prompt_tokens or 0, previous.prompt_tokens or 0)
    missed = 0 if request.cached_tokens is None else expected - request.cached_tokens
    return PreviousTurn(
        previous,
        max(0, request.arrival_s - previous.ended_s),
        _shared_tokens(record, earlier, request.prompt_tokens),
        missed if missed >= max(MIN_MISSED_TOKENS, expected / 4) else 0,
    )


def _shared_tokens(record: Record, earlier: Record, prompt_tokens: int | None) -> int | None:
    mine, theirs = record.get("prefix") or {}, earlier.get("prefix") or {}
    hashes, chain = mine.get("hashes"), theirs.get("hashes")
    if not (hashes and chain and prompt_tokens) or mine.get("scheme") != theirs.get("scheme"):
        return None
    pairs = zip(hashes, chain + (theirs.get("reply_hashes") or []), strict=False)
    blocks = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    length, block_size = mine.get("length"), mine.get("block_size")
    share = blocks * block_size / length if length and block_size else blocks / len(hashes)
    return round(share * prompt_tokens)


def load_nearby(request: Row, table: RowTable, senders: Senders, margins_s: tuple[float, float]) -> int:
    """Copy the records into the table `nearby`, and return how many neighbours the request has.

    Its neighbours, in the view `neighbours`, are the other records within the margins before and after it.
    """
    first_s, last_s = request.arrival_s - margins_s[0], request.ended_s + margins_s[1]
    table.query(
        f"""CREATE OR REPLACE TABLE nearby AS
        SELECT {ROW_COLUMNS}, {senders.sql} AS name, request_id = {sql_text(request.request_id)} AS is_own,
            {same_engine(request)} AS is_same_engine,
            least(arrival_s + coalesce(queue_delay_ms, 0) / 1000, ended_s) AS started_s,
            coalesce(queue_delay_ms, ttft_ms, if(abandoned, e2e_ms, 0)) AS wait_ms,
            CASE WHEN prompt_tokens IS NOT NULL
                THEN greatest(0, prompt_tokens - coalesce(cached_tokens, 0)) END AS computed_tokens,
            e2e_ms - queue_delay_ms - prefill_dur_ms - decode_dur_ms AS outside_ms
        FROM all_records;
        CREATE OR REPLACE VIEW neighbours AS
        FROM nearby WHERE NOT is_own AND arrival_s BETWEEN {first_s} AND {last_s}"""
    )
    return int(table.value("SELECT count(*) FROM neighbours"))


def find_usual(request: Row, table: RowTable, missed_tokens: int) -> Usual:
    # The usual prefill comes from the peers nearest in size, within a factor of two, scaled to this size.
    size = max(0, (request.computed_tokens or 0) - missed_tokens) + PREFILL_OVERHEAD_TOKENS
    [found] = table.query(
        f"""WITH alike AS (
            SELECT *, is_same_engine AND arrival_s <= {request.ended_s} AND ended_s >= {request.arrival_s}
                OR coalesce(queue_delay_ms, 0) >= {LONG_WAIT_MS_SQL} AS was_slowed
            FROM neighbours WHERE {equals("model", request.model)} AND NOT (flagged OR prefill_half)
        ), peers AS (
            -- Requests that ran beside it or met a backlog would make slowness look usual.
            FROM alike WHERE NOT was_slowed OR (SELECT count(*) FROM alike WHERE NOT was_slowed) < {MIN_PEERS}
        ), nearest AS (
            SELECT prefill_dur_ms, {size} / (computed_tokens + {PREFILL_OVERHEAD_TOKENS}) AS scale FROM peers
            WHERE prefill_dur_ms IS NOT NULL AND scale BETWEEN 0.5 AND 2
            ORDER BY abs(ln(scale)), request_id LIMIT {NEAREST_PEERS}
        )
        SELECT count(*) AS peers, {_median("queue_delay_ms")} AS queue_ms,
            (SELECT {_median("scale * prefill_dur_ms")} FROM nearest) AS prefill_ms,
            {_median("if(completion_tokens > 1, decode_dur_ms / (completion_tokens - 1), NULL)")}
                AS decode_ms,
            {_median("if(outside_ms < 0, 0, outside_ms)")} AS outside_ms, {_median("e2e_ms")} AS total_ms,
            {_median("prompt_tokens")} AS prompt_tokens, {_median("completion_tokens")} AS output_tokens
        FROM peers"""
    )
    token_ms, output = found["decode_ms"], request.completion_tokens
    found["decode_ms"] = token_ms * (output - 1) if token_ms is not None and output else None
    if request.computed_tokens is None:
        found["prefill_ms"] = None
    return Usual(**found)


def find_long_prefills(request: Row, table: RowTable) -> list[LongPrefill]:
    """The long prefills on its engine during its lifetime, the largest overlap first."""
    usual_tokens = table.value(f"SELECT {_median('computed_tokens')} FROM neighbours")
    usual_tokens = usual_tokens or request.computed_tokens or 0
    long_tokens = min(LONG_PREFILL_TOKENS, max(LONG_PREFILL_TOKENS / 4, 4 * usual_tokens))
    rows = table.stream(
        f"""SELECT 1000 * (least(started_s + prefill_dur_ms / 1000, {request.ended_s})
            - greatest(started_s, {request.arrival_s})) AS overlap_ms, {ROW_COLUMNS}
        FROM neighbours WHERE is_same_engine AND computed_tokens >= {long_tokens}
            AND prefill_dur_ms IS NOT NULL AND overlap_ms > 0
        ORDER BY overlap_ms DESC, request_id"""
    )
    return [LongPrefill(Row._make(values), overlap_ms) for overlap_ms, *values in rows]


def count_in_flight(request: Row, table: RowTable) -> int:
    """Recorded requests on its engine at its arrival. A burst shows here before a scrape sees it."""
    at_s = f"{request.arrival_s!r}::DOUBLE"
    in_flight = f"is_same_engine AND NOT is_own AND arrival_s <= {at_s} AND {at_s} < ended_s"
    return int(table.value(f"SELECT count(*) FROM nearby WHERE {in_flight}"))


def overlap_s(one: tuple[float, float], other: tuple[float, float]) -> float:
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))


def same_engine(request: Row) -> str:
    return f"{equals('instance', request.instance)} AND {equals('replica', request.replica)}"


def equals(column: str, value: str | None) -> str:
    """SQL for an equality in which null equals null."""
    return f"({column} IS NOT DISTINCT FROM {'NULL' if value is None else sql_text(value)})"


def _median(value: str) -> str:
    return f"CASE WHEN count({value}) >= {MIN_PEERS} THEN median(({value})::DOUBLE) END"
