"""Finding a request, its previous turn and the requests around it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tracetap_analysis.explain.evidence import equals, load_nearby
from tracetap_analysis.explain.senders import Senders
from tracetap_record.errors import TracetapError
from tracetap_record.fields import bare_id
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_record.selection import SHORTEST_TRACE_ID, Period, Selection, in_trace
from tracetap_record.times import DAY_S, Clock, format_timestamp
from tracetap_store.inputs import locate
from tracetap_store.reader import Reader, Requests

HINT_MARGIN_S = 30 * 60
LOOKBACK_S = 3600  # for the previous turn, and for the usual shares of the engine
# How far before and after a request its neighbours are looked for. The second pair is for light traffic.
NEIGHBOUR_MARGINS_S = ((600, 120), (24 * 3600, 3600))
ENOUGH_NEIGHBOURS = 30
_HEX_ID = re.compile(r"(req_)?[0-9a-fA-F-]{8,}")
_DAY = re.compile(r"\d{4}([-/]?\d\d){2}|today|yesterday")


def split_arguments(arguments: Sequence[str], hub: Path) -> tuple[str | None, Sequence[str]]:
    """The trace id, if the first argument is one, and the sources."""
    first, *rest = arguments
    if _is_source(first, hub):
        return None, arguments
    if not rest and _HEX_ID.fullmatch(first.strip()):
        raise TracetapError(f"Name a source after the id, as in: tracetap explain {first} captures")
    return (first, rest) if rest else (None, arguments)


def _is_source(argument: str, hub: Path) -> bool:
    try:
        locate(argument, hub)
    except TracetapError:
        return False
    return True


def around(selection: Selection, hint: str, clock: Clock) -> Selection:
    """A date selects that day. A time, or an age such as `20m`, selects a margin on either side."""
    if selection.since or selection.until:
        raise TracetapError("Give --around, or --since and --until, not both.")
    at_s = clock.read(hint)
    if _DAY.fullmatch(hint.strip().lower()):
        return replace(selection, since=format_timestamp(at_s), until=format_timestamp(at_s + DAY_S))
    at_s -= DAY_S * (at_s - HINT_MARGIN_S > clock.now_s and bool(re.match(r"\s*\d\d?:", hint)))
    since, until = (format_timestamp(at_s + margin_s) for margin_s in (-HINT_MARGIN_S, HINT_MARGIN_S))
    return replace(selection, since=since, until=until)


def find_trace(wanted: str, requests: Requests) -> tuple[Record, list[Row]]:
    """The slowest request of a trace, and all of its requests. A request id picks that one request."""
    wanted = wanted.strip()
    if len(bare_id(wanted)) < SHORTEST_TRACE_ID:
        raise TracetapError(f"Give at least {SHORTEST_TRACE_ID} characters of the trace id.")
    found = list(requests.placed_rows(in_trace(wanted).sql or "false"))
    if not found:
        raise TracetapError(_not_found(wanted, requests))
    if len(bare_id(wanted)) < 32 and len({bare_id(row.trace_id) for _, row in found}) > 1:
        raise TracetapError(f"Several trace ids start with {wanted}. Give more of it.")
    found = [(place, row) for place, row in found if not row.prefill_half] or found
    place, _ = max(found, key=lambda pair: pair[1].e2e_ms or 0)
    return requests.record_at(place), [row for _, row in found]


def load_neighbours(request: Row, reader: Reader, by: str | None) -> tuple[Requests, Senders]:
    """The requests around this one on every replica, in the tables of `evidence.load_nearby`."""
    for before_s, after_s in NEIGHBOUR_MARGINS_S:
        first_s = request.arrival_s - max(before_s, LOOKBACK_S)
        nearby = reader.select(
            Selection(since=format_timestamp(first_s)), Period(None, request.ended_s + after_s)
        )
        senders = Senders.of(nearby, by)
        if load_nearby(request, nearby, senders, (before_s, after_s)) >= ENOUGH_NEIGHBOURS:
            break
    return nearby, senders


def find_previous_turn(request: Row, nearby: Requests) -> Record | None:
    """The session's last request before this one that the engine answered."""
    if not request.session_id:
        return None
    arrival_ms = round(request.arrival_s * 1000)
    earlier = (
        f"{equals('session_id', request.session_id)} AND {equals('model', request.model)}"
        " AND prompt_tokens > 0"
        f" AND epoch_ms(timestamp) BETWEEN {arrival_ms - 1000 * LOOKBACK_S} AND {arrival_ms - 1}"
    )
    return next(nearby.records(earlier, "timestamp DESC", 1), None)


def _not_found(wanted: str, requests: Requests) -> str:
    if len(requests.filter.conditions) > 1:  # One is the id itself.
        cause = "in the selection. Leave out --around, --since and the like to search everything."
    else:
        cause = "is recorded. It may be on another replica, sampled out or still running."
    return " ".join(
        [f"No request with the id {wanted} {cause}", *requests.remarks, *requests.missing.sentences()]
    )
