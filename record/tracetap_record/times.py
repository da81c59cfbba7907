"""Moments and ages, as records hold them and as users type them."""

import re
from datetime import UTC, datetime, timedelta

DAY_S = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": DAY_S, "w": 7 * DAY_S}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?)")


def format_timestamp(unix_s: float) -> str:
    moment = _EPOCH + timedelta(milliseconds=round(unix_s * 1000))
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def parse_timestamp(text: str) -> float:
    """ISO 8601 as Unix time, in UTC unless it names a zone. Raises ValueError."""
    moment = datetime.fromisoformat(text)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def parse_age_s(text: str) -> float | None:
    """From a number and a unit, such as `30d` or `90 minutes`. None for anything else."""
    found = _AGE.fullmatch(text.strip().lower())
    return float(found[1]) * _UNIT_S[found[2][0]] if found else None
