"""Durations, sizes and URLs as users type them, in settings and in flags. Bad input raises ValueError."""

import re

_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86_400),
    **dict.fromkeys(("w", "week", "weeks"), 604_800),
}
_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,2})?"
_UNIT = "|".join(sorted(_SECONDS, key=len, reverse=True))
# Both patterns also go into the Helm chart's schema, so they use only syntax that Go shares with Python.
DURATION_PATTERN = rf"(?i)^ *(?:{_NUMBER}|(?:{_NUMBER} ?(?:{_UNIT}) ?)+) *$"
SIZE_PATTERN = rf"(?i)^ *({_NUMBER}) ?(?:([kmgtpe])(i?))?(?:b|bytes?)? *$"
_MAX_CHARS = 64


def parse_duration(text: str, unit: str = "s") -> float:
    """A duration such as `250ms`, `30d` or `1h30m`, expressed in `unit`. A bare number is in `unit`."""
    if len(text) > _MAX_CHARS or not re.match(DURATION_PATTERN, text):
        raise ValueError("should be a duration, such as 500ms, 90s, 15m, 12h or 30d")
    parts = re.findall(rf"({_NUMBER}) ?({_UNIT})?", text.lower())
    return sum(float(number) * (_SECONDS[name or unit] / _SECONDS[unit]) for number, name in parts)


def parse_size(text: str) -> int:
    """Bytes, from a size such as `512`, `10GB` (powers of 1000), or `10GiB` and `10Gi` (powers of 1024)."""
    if not (found := re.match(SIZE_PATTERN, text)):
        raise ValueError("should be a size, such as 500MB, 32MiB or 10Gi")
    number, prefix, binary = found.groups()
    power = "kmgtpe".index(prefix.lower()) + 1 if prefix else 0
    return int(float(number) * (1024 if binary else 1000) ** power)


def with_scheme(url: str) -> str:
    """`localhost:8000` means `http://localhost:8000`. Anything without a port is returned as it is."""
    url = url.strip()
    return f"http://{url}" if re.match(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):[0-9]{1,5}(/|$)", url) else url
