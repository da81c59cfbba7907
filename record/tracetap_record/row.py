"""The flat row, as Python code sees it."""

from collections.abc import Callable
from functools import cache
from operator import methodcaller
from typing import Any, NamedTuple

from tracetap_record.columns import FIGURES, stored_fields
from tracetap_record.record import Record

# The engine's phases in order, each with its field in `server_metrics`.
PHASE_FIELDS = {"queue": "queue_delay_ms", "prefill": "prefill_dur_ms", "decode": "decode_dur_ms"}
PHASES = tuple(PHASE_FIELDS)
LOAD_FIELDS = ("running", "waiting", "kv_cache_usage", "gpu_util")  # the engine's load, in `server_metrics`


class Row(NamedTuple):
    """The columns of one request that Python code needs. Any other column can be added by its name."""

    request_id: str
    trace_id: str | None
    session_id: str | None
    instance: str | None
    replica: str | None
    model: str | None
    client: str | None
    labels: dict[str, str] | None
    arrival_s: float
    ended_s: float
    status: int | None
    finish_reason: str | None
    flags: list[str] | None
    failure: str | None
    flagged: bool
    abandoned: bool
    prefill_half: bool
    prompt_tokens: int | None
    cached_tokens: int | None
    completion_tokens: int | None
    ttft_ms: float | None
    tpot_ms: float | None
    e2e_ms: float | None
    queue_delay_ms: float | None
    prefill_dur_ms: float | None
    decode_dur_ms: float | None

    @classmethod
    def of(cls, record: Record) -> "Row":
        return cls._make([read(record) for read in _readers()])

    @property
    def computed_tokens(self) -> int | None:
        """The part of the prompt that was prefilled. All of it, where cached tokens are not reported."""
        return None if self.prompt_tokens is None else max(0, self.prompt_tokens - (self.cached_tokens or 0))

    @property
    def outside_ms(self) -> float | None:
        """What the engine's phases leave of the total: the network, tokenising and the client."""
        phases = [
            ms for ms in (self.queue_delay_ms, self.prefill_dur_ms, self.decode_dur_ms) if ms is not None
        ]
        return None if self.e2e_ms is None or len(phases) < len(PHASES) else max(0, self.e2e_ms - sum(phases))

    def interval_s(self, phase: str) -> tuple[float, float]:
        """When one of the `PHASES` ran, taking them to follow each other from the arrival."""
        durations_s = [
            (ms or 0) / 1000 for ms in (self.queue_delay_ms, self.prefill_dur_ms, self.decode_dur_ms)
        ]
        index = PHASES.index(phase)
        start_s = self.arrival_s + sum(durations_s[:index])
        return start_s, start_s + durations_s[index]


def column_reader(name: str) -> Callable[[Record], Any]:
    """The function that reads one column of the flat row from a record."""
    if name in FIGURES:
        return FIGURES[name].read
    [field] = [field for field in stored_fields() if field.name == name]
    return methodcaller("get", name) if field.path == name and field.kind != "time" else field.read


@cache
def _readers() -> list[Callable[[Record], Any]]:
    return list(map(column_reader, Row._fields))
