"""Keeping JSON and code valid while spans of it are replaced."""

import json
import re
from collections.abc import Iterator

from tracetap_capture.scrub.spans import Span

_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+', re.DOTALL)
_BEFORE_LITERAL = re.compile(r"""(?:\w [=!]?= |[(,] ?\w+=|\w\(|["']: |["'], )\Z""")
_AFTER_LITERAL = re.compile(r"[,;:)}\]]|\r?\n|  ?(?:#|//)|\Z")


def quoted_in_code(text: str, spans: list[Span]) -> Iterator[tuple[Span, bool]]:
    """Each span, and whether it is a number in code, as in `phone = 4155550123`, and so needs quotes."""
    for span in spans:
        is_literal = text[span.start : span.end].isdecimal() and _AFTER_LITERAL.match(text, span.end)
        yield span, bool(is_literal and _BEFORE_LITERAL.search(text, max(0, span.start - 48), span.start))


def is_json(text: str) -> bool:
    if not text.lstrip().startswith(("{", "[", '"')):
        return False
    try:
        json.loads(text, parse_int=str)
    except (ValueError, RecursionError):
        return False
    return True


def fitted(text: str, spans: list[Span]) -> Iterator[tuple[Span, bool]]:
    """Cut ordered spans to the insides of strings, and widen them to whole numbers, which need quotes."""
    index = 0
    for scalar in _SCALAR.finditer(text):
        first, last = scalar.span()
        while spans[index].end <= first:
            index += 1
            if index == len(spans):
                return
        if text[first] == '"':
            yield from ((piece, False) for piece in _inside(text, first + 1, last - 1, spans, index))
        elif spans[index].start < last:
            yield spans[index]._replace(start=first, end=last), True


def _inside(text: str, floor: int, ceiling: int, spans: list[Span], index: int) -> Iterator[Span]:
    while index < len(spans) and (span := spans[index]).start < ceiling:
        start, end = max(span.start, floor), min(span.end, ceiling)
        if start < end:
            start -= _is_escaped(text, floor, start)
            floor = end = end + _is_escaped(text, start, end)
            yield span._replace(start=start, end=end)
        index += 1


def _is_escaped(text: str, floor: int, at: int) -> bool:
    before = text[floor:at]
    return (len(before) - len(before.rstrip("\\"))) % 2 == 1
