"""The numbers of one record that an explanation needs, without its text."""

from dataclasses import dataclass

from tracetap_record import fields
from tracetap_record.record import Record

PHASES = ("queue", "prefill", "decode")


@dataclass(frozen=True, slots=True)
class Request:
    request_id: str
    trace_id: str | None
    instance: str | None
    replica: str | None
    model: str | None
    arrived_s: float
    total_ms: float | None
    queue_ms: float | None
    prefill_ms: float | None
    decode_ms: float | None
    prompt_tokens: int | None
    cached_tokens: int | None
    output_tokens: int | None
    is_flagged: bool

    @classmethod
    def of(cls, record: Record) -> "Request":
        engine, total_ms = fields.server_metrics(record), fields.timing(record).get("e2e_ms")
        queue_ms, prefill_ms = engine.get("queue_delay_ms"), engine.get("prefill_dur_ms")
        decode_ms = engine.get("decode_dur_ms")
        if total_ms is None and queue_ms is not None and prefill_ms is not None and decode_ms is not None:
            total_ms = queue_ms + prefill_ms + decode_ms
        return cls(
            record["request_id"],
            record.get("trace_id"),
            record.get("instance"),
            (record.get("engine") or {}).get("replica"),
            record.get("model"),
            fields.arrival_s(record),
            total_ms,
            queue_ms,
            prefill_ms,
            decode_ms,
            fields.prompt_tokens(record),
            fields.usage(record).get("cached_tokens"),
            fields.completion_tokens(record),
            fields.is_flagged(record),
        )

    @property
    def ended_s(self) -> float:
        return self.arrived_s + (self.total_ms or 0) / 1000

    @property
    def computed_tokens(self) -> int | None:
        """The part of the prompt that was prefilled. All of it, where cached tokens are not reported."""
        return None if self.prompt_tokens is None else max(0, self.prompt_tokens - (self.cached_tokens or 0))

    @property
    def outside_ms(self) -> float | None:
        """What the engine's phases leave of the total: the network, tokenising and the client."""
        if (
            self.total_ms is None
            or self.queue_ms is None
            or self.prefill_ms is None
            or self.decode_ms is None
        ):
            return None
        return max(0, self.total_ms - self.queue_ms - self.prefill_ms - self.decode_ms)

    def interval_s(self, phase: str) -> tuple[float, float]:
        """When a phase ran, taking the phases to follow each other from the arrival."""
        durations_s = [(ms or 0) / 1000 for ms in (self.queue_ms, self.prefill_ms, self.decode_ms)]
        index = PHASES.index(phase)
        start_s = self.arrived_s + sum(durations_s[:index])
        return start_s, start_s + durations_s[index]

    def shares_engine(self, other: "Request") -> bool:
        """One sidecar stands before one engine, while several engines on a host share its name."""
        return self.instance == other.instance and self.replica == other.replica


def overlap_s(one: tuple[float, float], other: tuple[float, float]) -> float:
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))
