"""One request and its reply as the proxy saw them: the raw input of a record. It is never stored."""

from dataclasses import dataclass, field
from typing import Literal

# complete: the reply ended in good order, whatever its status.
# client_left: the client closed first. shutdown: the grace period ran out.
# engine_unreachable: no reply's head came. engine_broke: the reply was cut. timeout: the sender gave up.
type Ending = Literal["complete", "client_left", "shutdown", "engine_unreachable", "engine_broke", "timeout"]


@dataclass(slots=True, kw_only=True, repr=False)  # No repr: it would put raw text in a traceback.
class Exchange:
    """Times that end in `_s` are seconds from `arrived_at`, on a monotonic clock."""

    arrival_order: int
    arrived_at: float  # Unix time of the request's head
    trace_id: str  # the value of x-trace-id
    span_id: str | None = None  # of the traceparent that went upstream, if we wrote one
    parent_span_id: str | None = None  # of the client's traceparent
    otel_trace_id: str | None = None  # 32 hex digits: the trace that those two spans are in

    path: str  # without the query
    query: str = ""  # never stored: read only to hash a key and to keep it out of echoed errors
    request_headers: dict[str, str] = field(default_factory=dict)  # names in lower case
    request_body: bytes = b""  # as the client sent it, so perhaps compressed
    is_body_packed: bool = False  # We compressed it, while it waited for the recorder.
    # The record's flag if the body was not kept: it was past the capture limit, or memory was short.
    request_dropped: Literal["too_large", "text_dropped"] | None = None
    sent_s: float | None = None  # the whole request had been handed to the engine

    status: int | None = None
    reply_headers: dict[str, str] = field(default_factory=dict)  # names in lower case
    chunks: list[bytes] = field(default_factory=list)  # the body without HTTP framing, cut anywhere
    chunk_times_s: list[float] = field(default_factory=list)  # when each of them arrived
    reply_too_large: bool = False  # past the capture limit: the chunks were not kept
    client_stall_s: float | None = None  # the engine was held back for a slow client

    skip_text: bool = False  # The recorder is behind, so drop the text instead of scrubbing it.

    ended_s: float = 0.0
    ending: Ending = "complete"
