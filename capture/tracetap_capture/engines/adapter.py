"""The interface of an engine's adapter. Each adapter maps its engine's terms to these three phases:

queue    from arrival in the engine until the request is first scheduled
prefill  from then until the first token
decode   from the first token to the last
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from tracetap_capture.engines.abilities import Abilities
from tracetap_capture.engines.asks import Asks
from tracetap_capture.engines.series import PHASES, MetricSeries
from tracetap_capture.engines.spans import EngineSpan
from tracetap_capture.exchange import Exchange

# Two processes read different clocks, so a difference between their times may be slightly negative.
CLOCK_SLACK_MS = 50
TIMINGS = (*PHASES, "ttft_ms")

type Get = Callable[[str], Any]  # Fetches a path from the engine and returns its JSON, or None.
type Role = Literal["prefill", "decode"]

# The phases that a worker goes through, by its role. None stands for an engine that does both halves.
PHASES_OF_ROLE: dict[str | None, tuple[str, ...]] = {
    None: PHASES,
    "prefill": ("queue_delay_ms", "prefill_dur_ms"),
    "decode": ("queue_delay_ms", "decode_dur_ms"),
}


@dataclass(frozen=True, slots=True)
class EngineInfo:
    """What is known about one running engine."""

    name: str | None  # None if the engine was not recognised but some of its settings were declared.
    version: str | None = None
    # Written to manifests, where known: the names in `ENGINE_FACTS`, `context_tokens` and `data_parallel`.
    settings: dict[str, Any] = field(default_factory=dict)
    scheduler: str | None = None
    models: dict[str, str | None] = field(default_factory=dict)  # the snapshot of each served model
    priority_sign: int | None = None  # Set if the server's flags override its adapter's `Abilities`.
    role: Role | None = None
    reports_cached: bool | None = None  # whether its flag for reporting cached tokens is on
    is_frontend: bool = False  # It passes requests on to workers, and runs no model itself.


@dataclass(frozen=True, slots=True)
class Declared:
    """What the operator's settings say about the engine."""

    replica: str | None = None
    local_host: str | None = None  # this host's name, if the upstream runs on it
    role: Role | None = None
    scheduler: str | None = None
    model_version: str | None = None


@dataclass(frozen=True, slots=True)
class EngineReply:
    """The parts of an exchange that an adapter reads."""

    exchange: Exchange
    extras: Mapping[str, Any]  # the reply's top-level fields, including the adapter's `reply_fields`
    request: Mapping[str, Any] = field(default_factory=dict)  # the adapter's `request_fields`
    engine: EngineInfo | None = None
    streamed: bool = False
    first_output_ms: float | None = None  # measured at the proxy, from the request's arrival

    def wait_ms(
        self, prefill_ms: float | None, decode_ms: float | None, total_ms: float | None
    ) -> float | None:
        """Derive a queue time for an engine that reports none: the time not spent in prefill or decode.

        The time to the first output and the total time each give an upper bound, which includes tokenising.
        """
        if prefill_ms is None:
            return None
        bounds = []
        if total_ms is not None and decode_ms is not None:
            bounds.append(total_ms - prefill_ms - decode_ms)
        if self.first_output_ms is not None:
            bounds.append(self.first_output_ms - self.sent_ms - prefill_ms)
        return elapsed_ms(0, min(bounds)) if bounds else None

    @property
    def sent_ms(self) -> float:
        return (self.exchange.sent_s or 0) * 1000


@dataclass(frozen=True, slots=True)
class Split:
    """One half of a request whose prefill and decode run on different workers."""

    role: Role | None = None
    key: str | None = None  # the same in both halves
    # A decode worker counts the KV cache that it received as cached, unless it is given the real count.
    has_real_cached_count: bool = False


@dataclass(frozen=True, slots=True)
class Figures:
    """What an engine reported about one request."""

    queue_delay_ms: float | None = None
    prefill_dur_ms: float | None = None
    decode_dur_ms: float | None = None
    ttft_ms: float | None = None
    kv_transfer_ms: float | None = None
    frontend_wait_ms: float | None = None
    derived: tuple[str, ...] = ()  # the fields above that were computed by subtraction
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    model_version: str | None = None
    replica: str | None = None  # the worker that a frontend chose
    role: Role | None = None
    is_partial: bool = False  # More of the request's spans are still to come.


class Adapter:
    """The defaults describe an engine that reports nothing."""

    name = "unknown"
    aliases: tuple[str, ...] = ()  # other spellings that `--engine` accepts
    owner: str | None = None  # its `owned_by` in /v1/models
    is_frontend = False
    is_simulated = False
    # Whether Claude Code's billing line, which changes with every request, stays in the prompt as it came.
    keeps_billing_line = False
    asks = Asks()
    request_fields: tuple[str, ...] = ()  # top-level fields of a request that `read_split` needs
    reply_fields: tuple[str, ...] = ()  # top-level fields of a reply that only this engine sends
    timings: tuple[str, ...] = TIMINGS  # those that it can report with the right flags
    sends_spans = False
    series: MetricSeries | None = None  # None if it has no metrics page that is safe to poll.
    abilities = Abilities()
    # How to make the engine report a record field, or its `timings`, `spans` or `load`.
    fix_hints: ClassVar[Mapping[str, str]] = {}
    doctor_note: str | None = None  # a limit that `tracetap doctor` always prints

    @property
    def source(self) -> str:
        """The `source` that records give for the figures in this engine's replies."""
        return "simulated" if self.is_simulated else "response"

    def info(self, version: str | None = None, **facts: Any) -> EngineInfo:
        facts.setdefault("is_frontend", self.is_frontend)
        return EngineInfo(self.name, version, **facts)

    def served_models(self, get: Get) -> list[dict[str, Any]]:
        """The entries of `/v1/models` that name this engine as their owner."""
        listing = get("/v1/models") if self.owner else None
        entries = listing.get("data") if isinstance(listing, dict) else None
        return [
            entry
            for entry in (entries if isinstance(entries, list) else ())
            if isinstance(entry, dict)
            and entry.get("owned_by") == self.owner
            and isinstance(entry.get("id"), str)
        ]

    def probe(self, get: Get) -> EngineInfo | None:
        """Recognise the engine by its info routes."""
        return None

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        """Recognise the engine by a reply's `system_fingerprint`."""
        return None

    def matches_reply(self, reply: EngineReply) -> bool:
        """Recognise the engine by a reply's fields or headers."""
        return False

    def is_harmful_page(self, text: str) -> bool:
        """Whether this is a page of this engine that must not be polled, because reading it has a cost."""
        return False

    def read_reply(self, reply: EngineReply) -> Figures:
        return Figures()

    def read_split(self, reply: EngineReply) -> Split:
        return Split()

    def cached_tokens(self, reply: EngineReply, reported: int | None) -> int | None:
        """Correct the cached count in a reply's usage."""
        return reported

    def is_request_span(self, span: EngineSpan) -> bool:
        """Whether this is the span that the engine emits for a whole request."""
        return False

    def is_inner_span(self, span: EngineSpan) -> bool:
        """Whether `read_spans` needs this descendant of the request's span."""
        return False

    def read_spans(self, request: EngineSpan, below: Sequence[EngineSpan]) -> Figures:
        return Figures()

    def doctor_request(self, max_tokens: int) -> tuple[str, dict[str, Any]]:
        """The path and the extra fields of the streamed chat request that `tracetap doctor` sends."""
        return "/v1/chat/completions", {"max_tokens": max_tokens, "stream_options": {"include_usage": True}}


def elapsed_ms(start_ms: float | None, end_ms: float | None) -> float | None:
    """The time between two instants, or None if one is unknown or they are clearly out of order."""
    if start_ms is None or end_ms is None or end_ms - start_ms <= -CLOCK_SLACK_MS:
        return None
    return round(max(0.0, end_ms - start_ms), 3)
