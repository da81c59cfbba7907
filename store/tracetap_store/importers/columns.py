"""Any table, through a mapping from our fields to its columns. A column with our name needs no mapping."""

import re
from collections.abc import Iterator

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.values import known
from tracetap_store.importers.cells import BadRow, FileRow, column_key
from tracetap_store.importers.context import SECONDS_PER_UNIT, ImportContext, ImportOptions, arrival

ENGINE_DURATIONS = ("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms", "ttft_ms")
_MOMENTS = ("queued_ts", "scheduled_ts", "first_token_ts", "last_token_ts")
_COUNTS = ("prompt_tokens", "completion_tokens", "cached_tokens")
_LABELS = ("model", "model_version", "scenario", "trace_id", "span_id")
FIELDS = (
    *("timestamp", *_COUNTS, "prompt", "completion", "status", "session_id", "user", "api_key"),
    *(*_LABELS, "e2e_ms", *ENGINE_DURATIONS, *_MOMENTS),
)
_UNIX_2001_S, _UNIX_2286_S = 1e9, 1e10


def parse_mapping(pairs: list[str]) -> dict[str, str]:
    """Parse `FIELD=COLUMN` or `FIELD=COLUMN:UNIT`. One string may hold several of these."""
    mapping = {}
    for pair in (pair for given in pairs for pair in re.split(r",\s*(?=\w+=)", given)):
        name, _, column = (part.strip() for part in pair.partition("="))
        if name.lower() not in FIELDS or not column:
            raise TracetapError(f"Bad mapping '{pair}'. Write FIELD=COLUMN; the fields: {', '.join(FIELDS)}.")
        mapping[name.lower()] = column
    return mapping


def fits(keys: set[str], options: ImportOptions) -> bool:
    wanted = {column_key(_column(name, options)[0]) for name in options.columns}
    return wanted <= keys if wanted else len(keys & set(map(column_key, FIELDS))) > 1


def mapped(row: FileRow, context: ImportContext) -> Iterator[Record]:
    cells = MappedRow(row, context)
    usage = {name: count for name in _COUNTS if (count := cells.count(name)) is not None}
    prompt, answer, e2e_ms = cells.text("prompt"), cells.text("completion"), cells.millis("e2e_ms")
    if prompt is None and "prompt_tokens" not in usage:
        raise BadRow("has neither prompt_tokens nor prompt")
    if {"prompt_tokens", "completion_tokens"} <= usage.keys():
        usage["total_tokens"] = usage["prompt_tokens"] + usage["completion_tokens"]
    client = {"api_key_hash": cells.hashed("api_key", "api_key"), "user_hash": cells.hashed("user", "user")}
    at_s, flags = cells.arrival()
    yield arrival(
        at_s,
        *flags,
        **{name: cells.label(name) for name in _LABELS},
        status=cells.count("status"),
        session_id=cells.hashed("session_id", "session"),
        client=known(**client) or None,
        messages=None if prompt is None else [{"role": "user", "content": prompt}],
        completion=known(content=answer, usage=usage or None) or None,
        timing=known(e2e_ms=e2e_ms) or None,
        server_metrics=cells.engine_durations() or None,
    )


class MappedRow:
    """A row's cells under our names. Each is None where the row lacks it."""

    def __init__(self, row: FileRow, context: ImportContext) -> None:
        self._row, self._context = row, context
        if row is context.head[0] and (keys := row.keys()):
            for name in context.options.columns:
                column = _column(name, context.options)[0]
                if not any(column_key(column) in early.keys() for early in context.head):  # noqa: SIM118
                    raise TracetapError(
                        f"No column '{column}' for {name}. There are: {', '.join(sorted(keys))}."
                    )

    def _present(self, name: str) -> str | None:
        column = _column(name, self._context.options)[0]
        return None if self._row.get(column) is None else column

    def label(self, name: str) -> str | None:
        return (column := self._present(name)) and self._row.label(column)

    def text(self, name: str) -> str | None:
        value = self._row.raw(_column(name, self._context.options)[0])
        return None if value is None else str(value).encode(errors="replace").decode()

    def count(self, name: str) -> int | None:
        return self._row.count(column) if (column := self._present(name)) else None

    def hashed(self, name: str, purpose: str) -> str | None:
        """The cell's hash, made as the sidecar makes it, so that `tracetap erase` finds it."""
        return (value := self.label(name)) and self._context.keys.hash(purpose, value)

    def millis(self, name: str) -> float | None:
        """A duration in milliseconds. A column's name can give another unit, as in `e2e_s`."""
        column, unit = _column(name, self._context.options)
        spellings = (
            [f"{name.removesuffix('ms')}{u}" for u in SECONDS_PER_UNIT] if column == name else [column]
        )
        for column in (spelling for spelling in spellings if self._row.get(spelling) is not None):
            unit = unit or _unit_in(column) or "ms"
            return round(self._row.number(column) * SECONDS_PER_UNIT[unit] * 1000, 3)
        return None

    def engine_durations(self) -> dict[str, float]:
        """The engine's durations: as the row gives them, or else computed from its timestamps."""
        durations = {name: value for name in ENGINE_DURATIONS if (value := self.millis(name)) is not None}
        moments = [self._moment_s(name) for name in _MOMENTS]
        for name, start, end in zip(ENGINE_DURATIONS, moments, moments[1:], strict=False):
            if start is not None and end is not None:
                if end < start:
                    raise BadRow(f"its times are not in the order {', '.join(_MOMENTS)}")
                durations.setdefault(name, round((end - start) * 1000, 3))
        return durations

    def _moment_s(self, name: str) -> float | None:
        return self._time_s(name) if self._present(name) else None

    def arrival(self) -> tuple[float, list[str]]:
        """Unix time, and the flags that qualify it."""
        column = _column("timestamp", self._context.options)[0]
        if column_key(column) not in self._row.keys() | self._context.head[0].keys():
            return self._context.next_conversation_s(), ["simulated_arrival", "relative_time"]
        at_s = self._time_s("timestamp")
        return at_s, ["relative_time"] if at_s < _UNIX_2001_S else []

    def _time_s(self, name: str) -> float:
        column, unit = _column(name, self._context.options)
        try:
            number = self._row.number(column)
        except BadRow:
            return self._context.unix_s(column, self._row.need(column))
        # The unit of a Unix time follows from its size. That of a relative time does not.
        fitting = (u for u, size in SECONDS_PER_UNIT.items() if _UNIX_2001_S <= number * size < _UNIX_2286_S)
        if not (unit := unit or _unit_in(column) or next(fitting, self._context.options.time_unit)):
            raise BadRow(f"{column} is a number of unknown unit: give hub add --time-unit s, ms, us or ns")
        return number * SECONDS_PER_UNIT[unit]


def _column(name: str, options: ImportOptions) -> tuple[str, str | None]:
    given = options.columns.get(name, name)
    column, _, unit = given.rpartition(":")
    return (column, unit) if column and unit in SECONDS_PER_UNIT else (given, None)


def _unit_in(column: str) -> str | None:
    """The unit in a column's name, such as `latency_ms` or `Latency (s)`."""
    *words, last = re.split(r"[\W_]+", column.lower().rstrip(")] "))
    last = "s" if last in ("sec", "secs", "seconds") else last
    return last if words and last in SECONDS_PER_UNIT else None
