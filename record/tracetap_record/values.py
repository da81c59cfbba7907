"""Reading values from an engine's JSON, which may hold anything. Implausible values become None."""

import re
from typing import Any

MAX_DURATION_MS = 7 * 24 * 3600 * 1000
_LABEL = re.compile(r"[\w.+:@/=-]{1,128}")


def dig(value: Any, *keys: str | int) -> Any:
    for key in keys:
        try:
            value = value[key] if isinstance(value, dict | list) else None  # type: ignore[index]
        except (LookupError, TypeError):
            return None
    return value


def millis(value: Any, ms_per_unit: float = 1) -> float | None:
    """A duration, to the microsecond."""
    if type(value) in (int, float) and 0 <= value <= MAX_DURATION_MS / ms_per_unit:
        return round(float(value * ms_per_unit), 3)
    return None


def label(value: Any) -> str | None:
    """A short name, such as a version. Anything that could be prose is left out."""
    return value if isinstance(value, str) and _LABEL.fullmatch(value) else None


def known(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def spreadsheet_safe(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
