"""Reading a record: any part may be absent or null, and these functions treat both alike."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from tracetap_record.record import Choice, Message, Record, ServerMetrics, Timing, Usage
from tracetap_record.routes import CHAT, Api, api_named, api_of, find_api
from tracetap_record.times import parse_timestamp

# A record with one of these, or with a flag that starts with "outlier", is a "flagged record": it used the
# GPU, so load includes it, but latency statistics, sample pools and default exports leave it out.
# Other flags, such as simulated_engine, only describe.
FAULT_FLAGS = frozenset(
    {"error", "abort", "truncated", "empty_output", "bad_request", "bad_reply", "too_large"}
)


def arrival_s(record: Record) -> float:
    """The arrival, in Unix time."""
    return parse_timestamp(record["timestamp"])


def ended_s(record: Record) -> float:
    """The reply's end as Unix time; the arrival, where no total time is known."""
    return arrival_s(record) + (e2e_ms(record) or 0) / 1000


def with_offsets_ms(records: Iterable[Record]) -> Iterator[tuple[int, Record]]:
    """Pair each record with its arrival time, counted from the first record's."""
    start_s = None
    for record in records:
        at_s = arrival_s(record)
        start_s = at_s if start_s is None else start_s
        yield round((at_s - start_s) * 1000), record


def bare_id(trace_id: str | None) -> str:
    """Drop dashes and upper case, since a trace id is stored as the client wrote it."""
    return (trace_id or "").replace("-", "").lower()


def otel_trace_id(record: Record) -> str:
    return record.get("otel_trace_id") or bare_id(record.get("trace_id"))


def api(record: Record) -> str | None:
    """The name of the request's API. If the record has none, it is inferred from the endpoint."""
    return record.get("api") or api_of(record.get("endpoint") or "")


def api_traits(record: Record) -> Api:
    """The API's row in the API table. Use this instead of comparing names. The default is chat."""
    return find_api(record.get("endpoint") or "") or api_named(record.get("api")) or CHAT


def lookup(record: Record, path: str) -> Any:
    """The value at a dotted path such as `client.region`, or None."""
    value: Any = record
    for key in path.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def usage(record: Record) -> Usage:
    return (record.get("completion") or {}).get("usage") or {}


def timing(record: Record) -> Timing:
    return record.get("timing") or {}


def server_metrics(record: Record) -> ServerMetrics:
    return record.get("server_metrics") or {}


def finish_reason(record: Record) -> str | None:
    return (record.get("completion") or {}).get("finish_reason")


def choices(record: Record) -> list[Choice]:
    """All answers of the reply, in order."""
    completion = record.get("completion")
    return [completion, *(completion.get("other_choices") or [])] if completion else []


def prompt_tokens(record: Record) -> int | None:
    """The engine's count, else the recount."""
    count = usage(record).get("prompt_tokens")
    return count if count is not None else (record.get("recount") or {}).get("prompt_tokens")


def completion_tokens(record: Record) -> int | None:
    """The engine's count, else the recount."""
    count = usage(record).get("completion_tokens")
    return count if count is not None else (record.get("recount") or {}).get("completion_tokens")


def cached_tokens(record: Record) -> int | None:
    """The engine's count, else what its hit ratio implies."""
    if (count := usage(record).get("cached_tokens")) is not None:
        return count
    ratio, prompt = server_metrics(record).get("kv_cache_hit_ratio"), prompt_tokens(record)
    return None if ratio is None or prompt is None else math.floor(ratio * prompt + 0.5)


def ttft_ms(record: Record) -> float | None:
    """Time to the first token: the proxy's figure, else the engine's."""
    seen = timing(record).get("ttft_ms")
    return seen if seen is not None else server_metrics(record).get("ttft_ms")


def e2e_ms(record: Record) -> float | None:
    """Total time: the proxy's figure, else the engine's TTFT plus decode, else its three phases."""
    if (seen := timing(record).get("e2e_ms")) is not None:
        return seen
    engine = server_metrics(record)
    first, decode = engine.get("ttft_ms"), engine.get("decode_dur_ms")
    queue, prefill = engine.get("queue_delay_ms"), engine.get("prefill_dur_ms")
    if first is None and queue is not None and prefill is not None:
        first = queue + prefill
    return None if first is None or decode is None else first + decode


def tpot_ms(record: Record) -> float | None:
    """The mean time for each output token after the first: by the proxy's clock, else the engine's."""
    first, last = timing(record).get("ttft_ms"), timing(record).get("e2e_ms")
    decode = server_metrics(record).get("decode_dur_ms") if first is None or last is None else last - first
    tokens = completion_tokens(record) or 0
    return decode / (tokens - 1) if decode is not None and tokens > 1 else None


def client(record: Record) -> str | None:
    """Who sent the request: the API key's hash, else the user's hash, else the SDK."""
    known = record.get("client") or {}
    names = (known.get("api_key_hash"), known.get("user_hash"), known.get("sdk_version"))
    return next((name for name in names if name is not None), None)


def texts(message: Message | Choice) -> Iterator[str]:
    """The texts of a message's or an answer's `content`."""
    content = message.get("content")
    if isinstance(content, str):
        yield content
    elif content:
        yield from (text for part in content if (text := part.get("text")))


def add_flag(record: Record, flag: str) -> None:
    flags = record.get("flags") or []
    if flag not in flags:
        record["flags"] = [*flags, flag]


def has_error(record: Record) -> bool:
    """Whether the record has an `error`."""
    return record.get("error") is not None


def is_failure(record: Record) -> bool:
    """Whether the request ended in an error or was given up, which counts as an SLO miss."""
    return (
        finish_reason(record) in ("error", "abort") or has_error(record) or (record.get("status") or 0) >= 400
    )


def failure(record: Record) -> str | None:
    """How the request failed, such as `http_503` or `abort`. Null if it did not."""
    if not is_failure(record):
        return None
    kind, status = (record.get("error") or {}).get("kind"), record.get("status") or 0
    if status >= 400 and kind in (None, "http_error"):
        return f"http_{status}"
    return kind if kind is not None else finish_reason(record) or "error"


def is_abandoned(record: Record) -> bool:
    """Whether the client gave up before any output, so that the total time is how long it waited."""
    return finish_reason(record) == "abort" and ttft_ms(record) is None and e2e_ms(record) is not None


def is_prefill_half(record: Record) -> bool:
    """Whether this is a prefill worker's copy of a request that a decode worker also recorded.

    Counts of requests, tokens and latencies leave it out. It is still load on its own replica.
    """
    return (record.get("engine") or {}).get("role") == "prefill"


def is_flagged(record: Record) -> bool:
    """Whether latency statistics, sample pools and default exports leave this record out."""
    return is_failure(record) or any(
        flag in FAULT_FLAGS or flag.startswith("outlier") for flag in record.get("flags") or ()
    )
