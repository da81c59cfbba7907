"""A manifest's totals: what requests without a record used, and how long each replica was busy."""

from collections.abc import Callable

from pydantic import BaseModel, ConfigDict, Field

from tracetap_record.record import Record


class _PeriodTotal(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    period: str  # The start of a quarter of an hour, written like a record's timestamp.
    replica: str | None = None
    request_ms: int = 0  # Time from arrival to last byte that fell in this period, summed over requests.


class UnrecordedUsage(_PeriodTotal):
    """Requests that were left out on purpose. Each is counted, with its tokens, in the period of arrival."""

    reason: str  # `sampled_out`, `opt_out` or `noise`
    api_key_hash: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)
    model: str | None = None
    overflow: bool = False  # The manifest had too many rows, so this one merges several senders or models.
    requests: int = 0
    prompt_tokens: int = 0  # These three are as the engine reported them.
    cached_tokens: int = 0
    completion_tokens: int = 0
    estimated_prompt_tokens: int = 0  # These two are in addition, for requests without a report.
    estimated_completion_tokens: int = 0

    def as_record(self, key_id: str | None) -> Record:
        """The fields that a filter on records can test."""
        return {
            "request_id": "unrecorded",
            "timestamp": self.period,
            "arrival_order": 0,
            "key_id": key_id,
            "client": {"api_key_hash": self.api_key_hash},
            "labels": self.labels,
            "model": self.model,
            "engine": {"replica": self.replica},
        }


class BusyTime(_PeriodTotal):
    """Covers every request that ended while the segment was open, with or without a record."""

    busy_ms: int = 0  # Time with a request in flight, apart from what earlier manifests already counted.


def without_matches(
    rows: list[UnrecordedUsage], key_id: str | None, matches: Callable[[Record], bool]
) -> list[UnrecordedUsage]:
    return [row for row in rows if not matches(row.as_record(key_id))]
