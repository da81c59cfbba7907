"""Times and durations, as records hold them and as users type them. tracetap prints all times in UTC."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import partial
from types import NoneType

from tracetap_record.errors import TracetapError

DAY_S = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": DAY_S, "w": 7 * DAY_S}
_AGE = r"(\d{1,9}(?:\.\d+)?) ?(seconds?|secs?|s|minutes?|mins?|m|hours?|hrs?|h|days?|d|weeks?|w) ?"
_NAMED_DAY = re.compile(r"(today|yesterday)\b[ ,]*(?:at )?(.*)")
_UNIX_TIME = re.compile(r"(\d{10}(?:\.\d+)?)|(\d{13})")
_MONTH = re.compile(r"\d{4}[-/]\d\d?|(\d\d?/|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]* )\d{4}")
_TIME_OF_DAY = re.compile(r"\d\d?(:\d\d| ?[ap]m)")


def format_timestamp(unix_s: float) -> str:
    moment = _EPOCH + timedelta(milliseconds=round(unix_s * 1000))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def format_time(unix_s: float) -> str:
    """For people to read: `2026-03-02 09:41:07 UTC`."""
    return f"{format_timestamp(unix_s)[:19].replace('T', ' ')} UTC"


def parse_timestamp(text: str) -> float:
    """ISO 8601 as Unix time, in UTC unless it names a zone. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_age_s(text: str) -> float | None:
    """Parse a duration with units, such as `30d`, `1h30m` or `90 minutes`. None for anything else."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_AGE}){{1,5}}", text):
        return None
    return sum(float(number) * _UNIT_S[unit[0]] for number, unit in re.findall(_AGE, text))


@dataclass(frozen=True, slots=True)
class Clock:
    """Reads the times that users type."""

    now_s: float = field(default_factory=time.time)
    newest_s: Callable[[], float | None] = NoneType
    """The newest record's arrival. A time of day without a date is on that day, or else today."""
    _days_s: list[float] = field(default_factory=list)  # caches the result of `newest_s`, which can be slow

    def portable(self) -> "Clock":
        """A copy that can be pickled. It gives the same result for every time that this clock has read."""
        return Clock(self.now_s, partial(float, self._days_s[0] if self._days_s else self.now_s))

    def read(self, text: str, *, is_start: bool = False, after_s: float | None = None) -> float:
        """Unix time, from `15m`, `yesterday`, `14:14`, `2026-12-27 14:14` or ISO 8601. UTC is the default.

        A bare time of day that starts a period is placed in the past. One that ends a period is placed after
        `after_s`.
        """
        words = " ".join(text.lower().split())
        try:
            moment_s = self._read(words, is_start, after_s)
            format_timestamp(moment_s)
        except (ValueError, OverflowError, OSError):
            raise TracetapError(
                f"Cannot read the time '{text}'. Write it like 15m (ago), yesterday, 14:14, "
                "2026-12-27 14:14 (all in UTC) or 2026-12-27T15:14+01:00."
            ) from None
        return round(moment_s, 3)

    def _read(self, words: str, is_start: bool, after_s: float | None) -> float:
        if words == "now":
            return self.now_s
        if (age_s := parse_age_s(words.removesuffix("ago").removeprefix("now").lstrip("- "))) is not None:
            return self.now_s - age_s
        if unix := _UNIX_TIME.fullmatch(words):
            return float(unix[1] or int(unix[2]) / 1000)
        if named := _NAMED_DAY.fullmatch(words):
            return _on_day(named[2] or "00:00", self.now_s - DAY_S * (named[1] == "yesterday"))
        if not (_TIME_OF_DAY.match(words) and _lacks_date(words)):
            return _with_date(words, self.now_s)
        if after_s is not None:
            moment_s = _on_day(words, after_s)
            return moment_s + DAY_S * (moment_s <= after_s)
        self._days_s.append(newest_s := self.newest_s() or self.now_s)
        moment_s = _on_day(words, newest_s)
        return moment_s - DAY_S * (is_start and moment_s > max(self.now_s, newest_s))


def _lacks_date(words: str) -> bool:
    one, other = (_parse(words, default) for default in (datetime(2000, 1, 1), datetime(2004, 3, 3)))
    return (other - one) == datetime(2004, 3, 3) - datetime(2000, 1, 1)


def _on_day(words: str, day_s: float) -> float:
    """A time of day, on the date that `day_s` has in that time's zone."""
    if not (_TIME_OF_DAY.match(words) and _lacks_date(words)):
        raise ValueError(words)
    moment = _parse(words, datetime(2000, 1, 1))
    return datetime.combine(datetime.fromtimestamp(day_s, moment.tzinfo), moment.timetz()).timestamp()


def _with_date(words: str, now_s: float) -> float:
    year = datetime.fromtimestamp(now_s, UTC).year
    moment = _parse(words, datetime(year, 1, 1))
    # A month with its year, such as 2026-11, means its first day. Anything else needs a day and a month.
    if not _MONTH.fullmatch(words) and moment != _parse(words, datetime(year, 3, 3)):
        raise ValueError(words)
    if not re.match(r"\d{4}", words) and moment != _parse(words, datetime(year, 1, 1), day_first=True):
        raise TracetapError(f"The day and the month in '{words}' could be swapped. Write it as YYYY-MM-DD.")
    return moment.timestamp()


def _parse(words: str, default: datetime, *, day_first: bool = False) -> datetime:
    from dateutil import parser  # The sidecar never reads such times, and need not load this.

    # dateutil reads UTC+1 as POSIX does, an hour behind. People mean an hour ahead.
    text = re.sub(r"(UTC|GMT) ?(?=[+-])", "", words.upper())
    moment: datetime = parser.parse(text, default=default, dayfirst=day_first, tzinfos=_zone)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if name and offset_s is None:
        raise TracetapError(f"The time zone {name} is ambiguous or unknown. Write its offset, like +01:00.")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))
