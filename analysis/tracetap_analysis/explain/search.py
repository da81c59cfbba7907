"""Finding a request, its previous turn and its neighbours, reading as few segments as will do."""

import re
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, time, timedelta

from tracetap_analysis.explain.request import Request
from tracetap_record.errors import TracetapError
from tracetap_record.fields import arrival_s, bare_id
from tracetap_record.record import Record
from tracetap_record.times import DAY_S, format_timestamp, parse_age_s, parse_timestamp
from tracetap_store.sources import read_source

HINT_MARGIN_S = 30 * 60
SESSION_LOOKBACK_S = 3600
# How far before and after a request its neighbours are sought. The second pair is for thin traffic.
NEIGHBOUR_MARGINS_S = ((600, 120), (24 * 3600, 3600))
ENOUGH_NEIGHBOURS = 30
MAX_NEIGHBOURS = 500_000  # about 250 MB
SHORTEST_PREFIX = 8  # A UUID has its first dash after as many digits.
_HEX = re.compile("[0-9a-f]+")

type Period = tuple[float | None, float | None]


def hinted_period(hint: str, now: datetime) -> Period:
    """A date stands for that day. A time, or an age such as `20m`, has a margin on either side."""
    text = hint.strip().upper().removesuffix("AGO").removesuffix("UTC").strip()
    text = re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", re.sub(r"(^|[ T])(\d:)", r"\g<1>0\2", text))
    try:
        if (age_s := parse_age_s(text)) is not None:
            moment = now - timedelta(seconds=age_s)
        elif re.fullmatch(r"\d{10}(\.\d+)?", text):
            moment = datetime.fromtimestamp(float(text), UTC)
        elif re.match(r"\d\d:", text):
            clock = time.fromisoformat(text)
            moment = datetime.combine(now.astimezone(clock.tzinfo or UTC), clock, clock.tzinfo or UTC)
            moment -= timedelta(days=(moment - now).total_seconds() > HINT_MARGIN_S)
        else:
            moment = datetime.fromtimestamp(parse_timestamp(text), UTC)
            if len(text) <= len("2026-03-02"):
                return moment.timestamp(), moment.timestamp() + DAY_S
    except (ValueError, OverflowError):
        raise TracetapError(
            f"Cannot read the time '{hint}'. Write it like 2026-03-02T09:41Z, 2026-03-02, 09:41 or 20m (ago)."
        ) from None
    return moment.timestamp() - HINT_MARGIN_S, moment.timestamp() + HINT_MARGIN_S


def find_trace(wanted: str, sources: Sequence[str], period: Period) -> tuple[Record, list[Request]]:
    """The slowest request of a trace, and all of its requests. A request id picks that one request."""
    wanted = wanted.strip()
    if len(bare_id(wanted)) < SHORTEST_PREFIX:
        raise TracetapError(f"Give at least {SHORTEST_PREFIX} characters of the trace id.")
    slowest: Record | None = None
    found: dict[str, Request] = {}
    longest_ms = -1.0
    for record in _records_of(wanted, sources, period):
        request = found[record["request_id"]] = Request.of(record)
        if (request.total_ms or 0) > longest_ms:
            slowest, longest_ms = record, request.total_ms or 0
    if slowest is None:
        raise TracetapError(_not_found(wanted, period))
    if len(bare_id(wanted)) < 32 and len({bare_id(request.trace_id) for request in found.values()}) > 1:
        raise TracetapError(f"Several trace ids start with {wanted}. Give more of it.")
    return slowest, sorted(found.values(), key=lambda request: request.arrived_s)


def _records_of(wanted: str, sources: Sequence[str], period: Period) -> Iterator[Record]:
    """Upper case is rare, so it costs a second pass only where lower case finds nothing."""
    plain, is_found = bare_id(wanted), False
    opening = plain[:SHORTEST_PREFIX]
    for needle in dict.fromkeys([opening, opening.upper()]) if _HEX.fullmatch(plain) else [wanted]:
        for record in _read(sources, period, needle):
            trace_ids = (bare_id(record.get("trace_id")), bare_id(record.get("otel_trace_id")))
            if record["request_id"] == wanted or any(trace_id.startswith(plain) for trace_id in trace_ids):
                is_found = True
                yield record
        if is_found:
            return


def find_previous_turn(record: Record, sources: Sequence[str]) -> Record | None:
    """The session's last request before this one that the engine answered."""
    if not (session := record.get("session_id")):
        return None
    now_s = arrival_s(record)
    earlier = (
        other
        for other in _read(sources, (now_s - SESSION_LOOKBACK_S, now_s), session)
        if other.get("session_id") == session and other["timestamp"] < record["timestamp"]
        if other.get("model") == record.get("model") and Request.of(other).prompt_tokens
    )
    return max(earlier, key=lambda other: other["timestamp"], default=None)


def find_neighbours(request: Request, sources: Sequence[str]) -> list[Request]:
    """The other requests around it, on every replica, each once though sources may repeat each other."""
    found: dict[str, Request] = {}
    for before_s, after_s in NEIGHBOUR_MARGINS_S:
        for record in _read(sources, (request.arrived_s - before_s, request.ended_s + after_s)):
            other = Request.of(record)
            if len(found) < MAX_NEIGHBOURS or other.shares_engine(request):
                found[other.request_id] = other
            if len(found) >= 2 * MAX_NEIGHBOURS:
                break
        found.pop(request.request_id, None)
        if len(found) >= ENOUGH_NEIGHBOURS:
            break
    return list(found.values())


def _read(sources: Sequence[str], period: Period, containing: str = "") -> Iterator[Record]:
    for source in sources:
        yield from read_source(source, *period, containing.encode(errors="replace"))


def _not_found(wanted: str, period: Period) -> str:
    since_s, until_s = period
    if since_s is None or until_s is None:
        return f"No request with the id {wanted}. It may be on another replica, sampled out or still running."
    between = f"{format_timestamp(since_s)[:16]} and {format_timestamp(until_s)[:16]} UTC"
    return f"No request with the id {wanted} between {between}. Leave out --around to search everything."
