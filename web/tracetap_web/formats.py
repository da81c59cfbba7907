"""Template filters: figures as people read them."""

import re
from collections.abc import Callable
from typing import Any

import orjson
from markupsafe import Markup, escape

from tracetap_analysis.explain.wording import duration
from tracetap_analysis.reports import cell_text
from tracetap_record.plurals import plural
from tracetap_record.times import format_timestamp, parse_timestamp
from tracetap_record.transcript import PLACEHOLDER

UNKNOWN = "–"
_MARK = Markup('<mark class="scrubbed" title="Replaced by the scrubber">{}</mark>')


def time_span(ms: float | None) -> str:
    if ms is None:
        return UNKNOWN
    if ms >= 72 * 3_600_000:
        return f"{ms / 86_400_000:,.1f} days"
    if ms >= 7_200_000:
        return f"{ms / 3_600_000:,.1f} h"
    return f"{round(ms / 60_000, 1):g} min" if ms >= 120_000 else duration(ms) if ms else "0 ms"


def percent(ratio: float | None) -> str:
    if ratio is None:
        return UNKNOWN
    return f"{ratio:.1%}" if 0 < ratio < 0.1 else f"{ratio:.0%}"


def with_placeholders(text: str) -> Markup:
    """Escaped, with a mark around each placeholder."""
    pieces, start = [], 0
    for found in PLACEHOLDER.finditer(text):
        pieces += [escape(text[start : found.start()]), _MARK.format(found[0])]
        start = found.end()
    return Markup().join([*pieces, escape(text[start:])])


FILTERS: dict[str, Callable[..., Any]] = {
    "ms": time_span,
    "seconds": lambda seconds: time_span(None if seconds is None else seconds * 1000),
    "number": cell_text,
    "percent": percent,
    "plural": plural,
    "share": lambda part, whole: None if part is None or not whole else part / whole,
    "moment": lambda unix_s: format_timestamp(unix_s)[:19].replace("T", " "),
    "typed_time": lambda text: re.sub(r"^([\d-]{10})T([\d:]{8})(?:\.000|(\.\d+))Z$", r"\1 \2\3", text),
    "unix_time": parse_timestamp,
    "text": cell_text,
    "width": lambda ratio: f"{100 * min(max(ratio or 0, 0), 1):.3f}%",
    "json": lambda value: orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS).decode(),
    "with_placeholders": with_placeholders,
}
