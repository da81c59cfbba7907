"""Passages encoded as in a URL, a form, HTML, mail or Markdown. The scanner reads them again, decoded."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.spans import Rule, Span, merged

ENCODED = "encoded"
STEP, MARGIN = 64, 192  # Characters. The margin holds the rest of a value, and its cue.

_TRIGGER = (
    r"%[2-7][0-9a-f]|%[cde][0-9a-f]%|&#[0-9x]|&(?:commat|period|nbsp|quot);"
    r"|[a-z0-9]\+[a-z0-9]{2,}\+[a-z0-9]|[a-z]{2}\+[a-z0-9_-]{8}|[^\s=]=\r?\n|=3D|=40[a-z]|=[cde][0-9a-f]=[89ab]"
    r"|[a-z0-9]\\[-_*.@+#!&$]|[a-z0-9_-]\*\*[a-z0-9_@-]{3}"
)
_WORD = re.compile(r"\S{0,512}")


def encoded_passages(text: str, spans: list[Span]) -> Iterator[tuple[int, int]]:
    def widened(span: Span) -> Span:
        floor = max(0, span.start - MARGIN)
        start = max(text.rfind(" ", max(0, floor - MARGIN), floor) + 1, floor - MARGIN)
        word = _WORD.match(text, min(len(text), span.end + MARGIN))
        return Span(start, word.end() if word else len(text), ENCODED)

    return ((span.start, span.end) for span in merged(map(widened, spans)))


def _find_encoded(text: str, at: int) -> Iterator[Span]:
    yield Span(at, min(len(text), at + STEP), ENCODED)


RULES = (Rule(_TRIGGER, _find_encoded),)
