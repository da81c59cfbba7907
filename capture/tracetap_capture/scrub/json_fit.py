"""Keeping a JSON text valid while spans of it are replaced."""

import json
import re
from collections.abc import Iterator

from tracetap_capture.scrub.spans import Span

_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*+', re.DOTALL)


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
