"""What an engine's adapter provides. Each maps the engine's words to our definitions:

queue    waiting to be first scheduled
prefill  scheduled to first token
decode   first to last token
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tracetap_capture.engines.abilities import Abilities
from tracetap_capture.engines.series import Series
from tracetap_capture.engines.spans import Span
from tracetap_capture.exchange import Exchange

# The proxy and the engine read different clocks, so a difference of their times may be a little negative.
CLOCK_SLACK_MS = 50

type Get = Callable[[str], Any]  # from a path on the engine to its JSON, or None


@dataclass(frozen=True, slots=True)
class EngineInfo:
    """What is known of one running engine."""

    name: str | None  # None: not recognised, though some of its settings were declared
    version: str | None = None
    ask_usage: bool = False  # its streams carry counts or timings only with `include_usage`
    # For manifests, where known: prefix_cache, block_size, kv_tokens, tensor_parallel, slots, token_budget.
    settings: dict[str, Any] = field(default_factory=dict)
    scheduler: str | None = None
    models: dict[str, str | None] = field(default_factory=dict)  # each served name, to its snapshot
    priority_sign: int | None = None  # where the server's flags change its adapter's `Abilities`


@dataclass(frozen=True, slots=True)
class Answer:
    """One reply, as far as it concerns the engine."""

    exchange: Exchange
    extras: Mapping[str, Any]  # the engine's own top-level fields
    first_output_ms: float | None = None  # at the proxy, from the request's arrival

    def wait_ms(
        self, prefill_ms: float | None, decode_ms: float | None, total_ms: float | None
    ) -> float | None:
        """The queue time of an engine that reports none: what its own work leaves unexplained.

        Both the time to the first output and the total give an upper bound, which includes tokenising.
        """
        if prefill_ms is None:
            return None
        bounds = []
        if total_ms is not None and decode_ms is not None:
            bounds.append(total_ms - prefill_ms - decode_ms)
        if self.first_output_ms is not None:
            bounds.append(self.first_output_ms - self.sent_ms - prefill_ms)
        return round(max(0.0, min(bounds)), 3) if bounds and min(bounds) > -CLOCK_SLACK_MS else None

    @property
    def sent_ms(self) -> float:
        return (self.exchange.sent_s or 0) * 1000


@dataclass(frozen=True, slots=True)
class Figures:
    """What an engine said of one request."""

    queue_delay_ms: float | None = None
    prefill_dur_ms: float | None = None
    decode_dur_ms: float | None = None
    ttft_ms: float | None = None
    derived: tuple[str, ...] = ()  # those of the above that we got by subtraction
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    model_version: str | None = None

    @property
    def has_phases(self) -> bool:
        return None not in (self.queue_delay_ms, self.prefill_dur_ms, self.decode_dur_ms)


class Adapter:
    """The defaults describe an engine that tells nothing."""

    name = "unknown"
    source = "response"  # of the figures in its replies
    ask_usage = False
    counts_cached = True  # false where `cached_tokens` is a constant
    sends_spans = False
    series: Series | None = None
    abilities = Abilities()
    # For a field, or for `timings`, `spans` or `load`: the flag or variable that makes the engine report it.
    fix_hints: ClassVar[Mapping[str, str]] = {}

    def info(self, version: str | None = None, **facts: Any) -> EngineInfo:
        return EngineInfo(self.name, version, self.ask_usage, **facts)

    def probe(self, get: Get) -> EngineInfo | None:
        """Recognise the engine by its info routes."""
        return None

    def from_fingerprint(self, fingerprint: str) -> EngineInfo | None:
        """Recognise the engine by a reply's `system_fingerprint`."""
        return None

    def matches_reply(self, answer: Answer) -> bool:
        """Recognise the engine by the shape of a reply."""
        return False

    def read_reply(self, answer: Answer) -> Figures:
        return Figures()

    def is_request_span(self, span: Span) -> bool:
        """Whether this is the span that the engine makes for a whole request."""
        return False

    def is_inner_span(self, span: Span) -> bool:
        """Whether `read_spans` needs this span from below the request's."""
        return False

    def read_spans(self, request: Span, below: Sequence[Span]) -> Figures:
        return Figures()


def served_models(get: Get, owner: str) -> list[dict[str, Any]]:
    """The entries of `/v1/models` that the engine marks as its own."""
    listing = get("/v1/models")
    entries = listing.get("data") if isinstance(listing, dict) else None
    return [
        entry
        for entry in (entries if isinstance(entries, list) else ())
        if isinstance(entry, dict) and entry.get("owned_by") == owner and isinstance(entry.get("id"), str)
    ]
