"""What importers share: the user's options, the state of one pass over a file, and `ImportFormat`."""

import hashlib
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, tzinfo
from functools import cached_property
from typing import Any, cast

from pydantic import SecretStr

from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys, load_keys
from tracetap_record.record import Record, Usage
from tracetap_record.times import format_timestamp
from tracetap_store.importers.cells import BadRow, DateReader, FileRow, column_key

SECONDS_PER_UNIT = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
MEAN_TURN_GAP_S = 30
RELATIVE_TIME = "relative_time"  # The file's clock starts at 0, which becomes 1970-01-01.
SIMULATED_ARRIVAL = "simulated_arrival"
_LAST_UNIX_S = 253_402_300_799  # the end of the year 9999


@dataclass(frozen=True, slots=True)
class ImportOptions:
    format: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # our field: COLUMN or COLUMN:UNIT
    time_unit: str | None = None  # of arrival times that are numbers
    zone: tzinfo = UTC  # for timestamps that have no offset
    day_first: bool | None = None
    seed: int = 0
    conversations_per_s: float = 1.0  # for sets without times
    secret: SecretStr | None = None

    def __post_init__(self) -> None:
        if self.time_unit not in (None, *SECONDS_PER_UNIT):
            raise TracetapError(
                f"No time unit '{self.time_unit}'. Choose from: {', '.join(SECONDS_PER_UNIT)}."
            )


class ImportContext:
    """One pass over one file. `head` holds its first rows, and `namespace` keeps its ids unique."""

    def __init__(self, options: ImportOptions, head: list[FileRow], namespace: str) -> None:
        self.options, self.head, self.namespace = options, head, namespace
        self._states: dict[type, Any] = {}
        self.conversations = 0
        self._dates = DateReader(options.day_first)
        self._random = random.Random(f"{options.seed}/{namespace}")
        self._clock_s = 0.0

    def state[T](self, kind: type[T]) -> T:
        """What an importer remembers between rows: one instance of its own class for each pass."""
        if kind not in self._states:
            self._states[kind] = kind()
        return cast(T, self._states[kind])

    @cached_property
    def keys(self) -> Keys:
        return load_keys(self.options.secret)

    def unix_s(self, name: str, value: object) -> float:
        moment = self._dates.read(name, value)
        return (moment if moment.tzinfo else moment.replace(tzinfo=self.options.zone)).timestamp()

    def session_id(self, label: object) -> str:
        """An unkeyed hash, for labels such as row numbers. It differs from file to file."""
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


@dataclass(frozen=True, slots=True)
class ImportFormat:
    name: str
    signatures: tuple[str, ...]  # A file that has all the columns of any one of these is in this format,
    convert: Callable[[FileRow, ImportContext], Iterator[Record]]
    licence: str = "unknown"
    credit: str | None = None
    unless: str = ""  # unless it has any of these columns.

    def fits(self, keys: set[str]) -> bool:
        def columns(names: str) -> set[str]:
            return {column_key(name) for name in names.split(",") if name}

        return keys.isdisjoint(columns(self.unless)) and any(columns(one) <= keys for one in self.signatures)


def to_ms(seconds: float) -> float:
    return round(seconds * 1000, 3)


def arrival(unix_s: float, *flags: str, **fields: Any) -> Record:
    """A new record with its arrival time. Fields that the source does not have stay absent."""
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
