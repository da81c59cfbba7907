"""Which records a command reads: the flags that all commands share, and the filter that they make."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tracetap_record import fields, terms
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys, load_keys
from tracetap_record.record import Record
from tracetap_record.terms import Term
from tracetap_record.times import Clock, format_time
from tracetap_record.where import FilterContext, named_terms, parse_where

SHORTEST_TRACE_ID = 8  # As many characters as `tail` shows in a narrow terminal.


class Period(NamedTuple):
    """Arrivals from `since_s` up to, but not including, `until_s`, in Unix time. None is no limit."""

    since_s: float | None = None
    until_s: float | None = None

    def overlaps(self, first_s: float, last_s: float) -> bool:
        return (self.since_s is None or last_s >= self.since_s) and (
            self.until_s is None or first_s < self.until_s
        )

    def intersection(self, other: "Period") -> "Period":
        starts, ends = ([at_s for at_s in pair if at_s is not None] for pair in zip(self, other, strict=True))
        return Period(max(starts, default=None), min(ends, default=None))


@dataclass(frozen=True, slots=True)
class Selection:
    """The selection flags as typed. A record must match every flag, by any one of the flag's values."""

    since: str | None = None
    until: str | None = None
    where: str | None = None
    trace_ids: Sequence[str] = ()
    sessions: Sequence[str] = ()
    users: Sequence[str] = ()
    api_keys: Sequence[str] = field(default=(), repr=False)
    load_keys: Callable[[], Keys] = field(default=load_keys, repr=False)

    def __bool__(self) -> bool:
        texts = (self.since, self.until, self.where)
        return any(text is not None for text in texts) or any(
            (self.trace_ids, self.sessions, self.users, self.api_keys)
        )

    def period(self, clock: Clock) -> Period:
        since_s = None if self.since is None else clock.read(self.since, is_start=True)
        until_s = None if self.until is None else clock.read(self.until, after_s=since_s)
        if since_s is not None and until_s is not None and until_s <= since_s:
            raise TracetapError(
                f"--until ({format_time(until_s)}) must be later than --since ({format_time(since_s)})."
            )
        return Period(since_s, until_s)

    def filter(self, clock: Clock | None = None, labels: Collection[str] | None = None) -> "Filter":
        """Build the filter. `labels` are the records' label names, if they are known."""
        context, known = FilterContext(clock or Clock(), labels, self.load_keys), named_terms()
        period = self.period(context.clock)
        conditions = [
            terms.ordered(symbol, known["timestamp"], terms.moment(limit_s))
            for symbol, limit_s in zip((">=", "<"), period, strict=True)
            if limit_s is not None
        ]
        if "" in map(str.strip, (*self.trace_ids, *self.sessions, *self.users, *self.api_keys)):
            raise TracetapError("An id is empty. Is a shell variable unset?")
        if self.trace_ids:
            conditions.append(terms.any_of([in_trace(given) for given in self.trace_ids]))
        hashed = {"session_id": self.sessions, "user_hash": self.users, "api_key_hash": self.api_keys}
        for name, ids in hashed.items():
            if ids:
                conditions.append(terms.any_of([context.is_id(known[name], one.strip()) for one in ids]))
        if self.where and self.where.strip():
            conditions += parse_where(self.where, context)
        return Filter(period, conditions, context)


def in_trace(given: str) -> Term:
    """Matches a trace id in any spelling, the first eight or more characters of one, or a request id."""
    known, wanted = named_terms(), fields.bare_id(given.strip())
    is_start = bool(re.fullmatch(f"[0-9a-f]{{{SHORTEST_TRACE_ID},31}}", wanted))
    stored = [terms.bare_id(known[name]) for name in ("trace_id", "otel_trace_id")]
    tests = [
        terms.starts_with(one, wanted) if is_start else terms.equal(one, terms.constant(wanted))
        for one in stored
    ]
    return terms.any_of([*tests, terms.equal(known["request_id"], terms.constant(given.strip()))])


@dataclass(frozen=True, slots=True)
class Filter:
    """A selection with its times and ids worked out: `matches` for a live record, `sql` for stored ones."""

    period: Period
    conditions: Sequence[Term]
    context: FilterContext

    def matches(self, record: Record) -> bool:
        return all(condition.read(record) for condition in self.conditions)

    @property
    def sql(self) -> str:
        """The conditions that the derived tables can answer."""
        return " AND ".join(condition.sql for condition in self.conditions if condition.sql) or "true"

    @property
    def needs_records(self) -> bool:
        """Whether `sql` leaves conditions out, so that `matches` must check each record that it selects."""
        return any(condition.sql is None for condition in self.conditions)

    def other_secrets(self, key_ids: Iterable[str | None]) -> list[str]:
        """The `key_id`s made with another secret. A raw id cannot be matched against their records."""
        if not self.context.hashed_fields:
            return []
        return sorted({key_id for key_id in key_ids if key_id and key_id != self.context.keys.key_id})

    def secret_problem(self, key_ids: Sequence[str]) -> str:
        return (
            f"Records were hashed with another secret (key_id {', '.join(key_ids[:3])}; this one is "
            f"{self.context.keys.key_id}), so an id as the client sent it cannot match them. "
            "Set TRACETAP_SECRET to the sidecar's secret, or give the id's hash."
        )

    def describe_times(self) -> str | None:
        """Tell the user how the times that they typed were understood."""
        limits = zip(("from", "before"), self.period, strict=True)
        period = " and ".join(f"{word} {format_time(at_s)}" for word, at_s in limits if at_s is not None)
        in_where = ", ".join(map(format_time, self.context.times_s))
        sentences = [
            period and f"Requests that arrived {period}.",
            in_where and f"Times in --where: {in_where}.",
        ]
        return " ".join(filter(None, sentences)) or None


@dataclass(frozen=True, slots=True)
class PortableSelection:
    """A selection that can be sent to another process, and means the same there."""

    selection: Selection
    keys: Keys
    clock: Clock

    def filter(self, *, only_where: bool) -> Filter:
        """The filter for `--where`, or the one for all other flags."""
        part = Selection(where=self.selection.where) if only_where else replace(self.selection, where=None)
        return replace(part, load_keys=lambda: self.keys).filter(self.clock)

    @classmethod
    def of(cls, selection: Selection, chosen: Filter) -> "PortableSelection | None":
        """`chosen` is the selection's filter in this process. None if everything is selected."""
        if not selection:
            return None
        return cls(
            replace(selection, load_keys=load_keys), chosen.context.keys, chosen.context.clock.portable()
        )
