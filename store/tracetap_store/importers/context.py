"""What a user can say about a file, and what an importer remembers from row to row."""

import hashlib
import random
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any, cast

from pydantic import SecretStr

from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys, load_keys
from tracetap_record.record import Record, Usage
from tracetap_record.times import format_timestamp
from tracetap_store.importers.cells import BadRow, DateReader, Row

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
MEAN_TURN_GAP_S = 30
_LAST_UNIX_S = 253_402_300_799  # the end of the year 9999


@dataclass(frozen=True, slots=True)
class ImportOptions:
    format: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # our field: COLUMN or COLUMN:UNIT
    time_unit: str | None = None  # of arrival times that are numbers
    zone: tzinfo = UTC  # of times that name none
    day_first: bool | None = None
    seed: int = 0
    conversations_per_s: float = 1.0  # for sets without times
    secret: SecretStr | None = None

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *SECONDS_PER_UNIT):
            raise TracetapError(
                f"No time unit '{self.time_unit}'. Choose from: {', '.join(SECONDS_PER_UNIT)}."
            )


class Context:
    """One pass over one file. `head` holds its first rows, and `namespace` sets its ids apart."""

    def __init__(self, options: ImportOptions, head: list[Row], namespace: str) -> None:
        self.options, self.head, self.namespace = options, head, namespace
        self.block_size: int | None = None
        self.start: tuple[float, float] | None = None  # one moment, as Unix time and on the file's own clock
        self.roots: dict[str, str] = {}  # a request's id: the id of its conversation's first
        self.conversations = 0
        self._dates = DateReader(options.day_first)
        self._random = random.Random(f"{options.seed}/{namespace}")
        self._clock_s = 0.0

    @cached_property
    def keys(self) -> Keys:
        return load_keys(self.options.secret)

    def unix_s(self, name: str, value: object) -> float:
        moment = self._dates.read(name, value)
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.options.zone)).timestamp()

    def session_id(self, label: object) -> str:
        """For labels that identify nobody."""
        return hashlib.blake2b(
            f"{self.namespace}/{label}".encode(errors="replace"), digest_size=8
        ).hexdigest()

    def next_conversation_s(self) -> float:
        """When the next conversation starts, in a Poisson process."""
        start_s = self._clock_s
        self._clock_s += self._random.expovariate(self.options.conversations_per_s)
        return start_s

    def turn_gap_s(self) -> float:
        return 1 + self._random.expovariate(1 / (MEAN_TURN_GAP_S - 1))


def arrival(unix_s: float, *flags: str, **fields: Any) -> Record:
    """The start of an imported record. Fields that the source does not have stay absent."""
    if not 0 <= unix_s <= _LAST_UNIX_S:
        raise BadRow("its time is not between 1970 and 9999")
    record = {"timestamp": format_timestamp(unix_s), **fields, "flags": list(flags) or None}
    return cast(Record, {name: value for name, value in record.items() if value is not None})


def counted(prompt_tokens: int, completion_tokens: int) -> dict[str, Usage]:
    """A `completion` that holds only the counts."""
    total = prompt_tokens + completion_tokens
    return {
        "usage": Usage(prompt_tokens=prompt_tokens, completion_tokens=completion_tokens, total_tokens=total)
    }
