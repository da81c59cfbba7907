"""The ids that tie a request to the client's trace and to the engine's span."""

import re
import secrets
from typing import NamedTuple

from tracetap_record.fields import bare_id

TRACE_HEADER = "x-trace-id"
SAMPLED = 0x01

_TRACE_ID = re.compile(r"[0-9a-f]{32}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE | re.ASCII)
# W3C Trace Context: version ff and ids of all zeros are invalid, and only later versions have more fields.
_TRACEPARENT = re.compile(
    r"(?!ff|00.{53}-)[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})(?:-.*)?"
)


class Trace(NamedTuple):
    trace_id: str  # the value of x-trace-id
    otel_trace_id: str
    parent_span_id: str | None = None
    flags: int = 0

    def traceparent(self, span_id: str) -> str:
        """The header to send upstream. It is always marked as sampled, or the engine would export no span."""
        return f"00-{self.otel_trace_id}-{span_id}-{self.flags | SAMPLED:02x}"


def trace_of(trace_header: str, traceparent: str) -> Trace:
    """Make the ids from the client's two headers, either of which may be empty or malformed."""
    own = trace_header if _TRACE_ID.fullmatch(trace_header) else None
    if parent := _TRACEPARENT.fullmatch(traceparent.lower()):
        return Trace(own or parent[1], parent[1], parent[2], int(parent[3], 16))
    digits = bare_id(own)
    otel_trace_id = digits if digits.strip("0") else secrets.token_hex(16)
    return Trace(own or otel_trace_id, otel_trace_id)


def new_span_id() -> str:
    return secrets.token_hex(8)
