"""The calendar periods of `--every`, in UTC."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from tracetap_record.errors import TracetapError
from tracetap_record.times import DAY_S

QUARTER_S = 15 * 60  # The manifests' totals are for quarters of an hour.
MAX_PERIODS = 50_000  # over five years of hours
_LONGEST_S = {"hour": 3600, "day": DAY_S, "week": 7 * DAY_S, "month": 31 * DAY_S}
_SPELLINGS = {
    "hour": ("hourly", "h", "60m"),
    "day": ("daily", "d", "24h"),
    "week": ("weekly", "w", "7d"),
    "month": ("monthly", "mo"),
}


def period_named(text: str) -> str:
    typed = text.strip().lower().removeprefix("1").strip().removesuffix("s")
    for name, others in _SPELLINGS.items():
        if typed in (name, *others):
            return name
    raise TracetapError(f"Cannot split usage by '{text}'. --every takes hour, day, week or month.")


def period_start_s(at_s: float, every: str | None) -> float:
    """Weeks start on Monday. Without `every`, all time is one period that starts at 0."""
    if every is None:
        return 0
    if every in ("hour", "day"):
        return at_s - at_s % _LONGEST_S[every]
    day = datetime.fromtimestamp(at_s - at_s % DAY_S, UTC)
    return (day - timedelta(days=day.weekday() if every == "week" else day.day - 1)).timestamp()


def split_by_period(first_s: float, last_s: float, every: str | None) -> Iterator[tuple[float, float]]:
    """The start of each period that an interval touches, with the seconds of the interval in it."""
    if every and (last_s - first_s) / _LONGEST_S[every] > MAX_PERIODS:
        raise TracetapError(f"That makes over {MAX_PERIODS:,} periods. Give --since, or a longer --every.")
    while first_s < last_s:
        start_s = period_start_s(first_s, every)
        end_s = min(last_s, period_start_s(start_s + _LONGEST_S[every], every)) if every else last_s
        yield start_s, end_s - first_s
        first_s = end_s
