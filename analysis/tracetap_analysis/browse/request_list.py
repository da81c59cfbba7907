"""A page of requests in a chosen order, one request by its id, and the requests that ran with it."""

from typing import Any

from tracetap_analysis.browse.buckets import name_sql
from tracetap_analysis.explain.evidence import same_engine
from tracetap_record.columns import sql_name, sql_text
from tracetap_record.errors import TracetapError
from tracetap_record.row import Row
from tracetap_store.reader import Requests

PAGE_ROWS = 50
SORTABLE = (
    *("arrival_s", "ended_s", "name", "model", "replica", "prompt_tokens", "cached_tokens"),
    *("completion_tokens", "queue_delay_ms", "ttft_ms", "tpot_ms", "e2e_ms", "outcome"),
)
_COLUMNS = (
    "request_id, trace_id, session_id, arrival_s, ended_s, model, replica, prompt_tokens, cached_tokens,"
    " completion_tokens, queue_delay_ms, prefill_dur_ms, decode_dur_ms, ttft_ms, tpot_ms, e2e_ms, failed,"
    " coalesce(failure, finish_reason) AS outcome"
)


def order_sql(sort: str, choices: tuple[str, ...]) -> str:
    """SQL to sort by a column. A minus sign before its name puts the largest first."""
    if (name := sort.removeprefix("-")) not in choices:
        raise TracetapError(f"Cannot sort by '{name}'. Choose one of {', '.join(choices)}.")
    return f"{sql_name(name)} {'DESC' if sort.startswith('-') else 'ASC'} NULLS LAST"


def page_of_requests(
    requests: Requests, by: str | None, sort: str, page: int, where: str = "true"
) -> list[dict[str, Any]]:
    """Pages count from 1. Each row has its group as `name`."""
    order = f"{order_sql(sort, SORTABLE)}, file, position"
    rows = f"(SELECT file, position, {name_sql(requests, by)} AS name, {_COLUMNS} FROM all_records"
    rows += f" WHERE NOT prefill_half AND {where})"
    # Sorting only the key, and then fetching 50 rows, is quicker than carrying every column through the sort.
    chosen = requests.query(
        f"SELECT file, position, arrival_s FROM {rows} ORDER BY {order}"
        f" LIMIT {PAGE_ROWS} OFFSET {(page - 1) * PAGE_ROWS:d}"
    )
    if not chosen:
        return []
    places = ", ".join(f"({row['file']}, {row['position']})" for row in chosen)
    arrivals = ", ".join(f"{row['arrival_s']!r}::DOUBLE" for row in chosen)  # These let DuckDB skip blocks.
    return requests.query(
        f"FROM {rows} SEMI JOIN (VALUES {places}) AS page(file, position) USING (file, position)"
        f" WHERE arrival_s IN ({arrivals}) ORDER BY {order}"
    )


def ran_with(request: Row, requests: Requests, by: str | None) -> tuple[int, list[dict[str, Any]]]:
    """How many other requests shared its engine during its lifetime, and those with the largest prompts."""
    where = (
        f"{same_engine(request)} AND request_id <> {sql_text(request.request_id)}"
        f" AND arrival_s <= {request.ended_s!r}::DOUBLE AND ended_s >= {request.arrival_s!r}::DOUBLE"
    )
    count = requests.value(f"SELECT count(*) FROM requests WHERE {where}")
    return count, page_of_requests(requests, by, "-prompt_tokens", 1, where)


def start_of_newest(requests: Requests, most: int, most_tokens: int) -> float | None:
    """The start of the longest recent period within a limit on requests and prompt tokens.

    None if all fit.
    """
    found: float | None = requests.value(
        "SELECT max(arrival_s) + 0.001 FROM (SELECT arrival_s, row_number() OVER newest AS number,"
        " sum(prompt_tokens) OVER newest AS tokens FROM (SELECT arrival_s, prompt_tokens FROM requests"
        f" ORDER BY arrival_s DESC LIMIT {most + 1:d}) WINDOW newest AS (ORDER BY arrival_s DESC))"
        f" WHERE (number > {most:d} OR tokens > {most_tokens:d})"
        " AND arrival_s < (SELECT max(arrival_s) FROM requests)"
    )
    return found
