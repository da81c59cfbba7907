"""What a rule is, and what it finds.

A rule has two halves. Its trigger is a small Hyperscan pattern: all triggers run together, in one pass over
the text. Its finder is Python, and is called only where the trigger ended. So that time stays linear, a
finder either looks a bounded way around that place, or yields a span over all that it has read: triggers
inside a span that their own rule has yielded are skipped.

Triggers are compiled at the first start. Plain words cost next to nothing; a long list of words followed by a
repeat or a character class can cost a second.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

MASK = "\ufffc"  # How a placeholder looks to the rules, so that its letters are neither a cue nor a value.
BASE64 = "base64"  # The kind of a span that is removed only if it decodes to something that would be.
CLEAN = ""  # The kind of a span that was read and holds nothing to remove.
# Ranges of characters, for use inside brackets.
HAN, KANA, DEVANAGARI = "\u4e00-\u9fff", "ぁ-んァ-ヺ", "\u0900-\u0963"
_ACCENTED = "".join(
    map(chr, [*range(0xC0, 0x180), *range(0x1A0, 0x1B1), *range(0x218, 0x21C), *range(0x1EA0, 0x1EFA)])
)
UPPER = "A-ZА-ЯЁІЇЄ" + "".join(filter(str.isupper, _ACCENTED))
LOWER = "a-zа-яёіїє" + "".join(filter(str.islower, _ACCENTED))


class Span(NamedTuple):
    start: int
    end: int
    kind: str
    cued: bool = False
    """Known by the words around it, not by its shape. Its repetitions are then removed too."""


type Finder = Callable[[str, int], Iterable[Span]]
type Check = Callable[[str], object]


class Rule(NamedTuple):
    trigger: str
    """Ignores letter case, and sees a line break before and after the text."""
    find: Finder


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """On first use, so that the sidecar starts sooner."""
    return re.compile(pattern)


def following(pattern: str, kind: str, check: Check = bool) -> Finder:
    """A finder for a value that comes after its cue: the group `value`, matched where the trigger ends."""

    def find(text: str, at: int) -> Iterator[Span]:
        if (found := _compiled(pattern).match(text, at)) and check(found["value"]):
            yield Span(*found.span("value"), kind, cued=True)

    return find


def around(pattern: str, kind: str, before: int, after: int, check: Check = bool) -> Finder:
    """A finder for a shape that the trigger is part of: the group `value` if there is one, else all."""
    group = "value" if "(?P<value>" in pattern else 0

    def find(text: str, at: int) -> Iterator[Span]:
        for found in _compiled(pattern).finditer(text, max(0, at - before), at + after):
            if found.start() >= at:
                break
            if at <= found.end() + 1 and check(found[group]):
                yield Span(*found.span(group), kind, cued=bool(group))

    return find


def run_start(text: str, at: int, characters: str, limit: int | None = None) -> int:
    """Where the run of these characters that reaches `at` begins, at most `limit` back."""
    while True:
        floor = max(0, at - (limit or 256))
        at = floor + len(text[floor:at].rstrip(characters))
        if limit or at > floor or at == 0:
            return at


def any_of(words: str) -> str:
    """A pattern for the entries of a table, which white space separates. Write `\\s` for a space."""
    return f"(?:{'|'.join(words.split())})"


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with overlapping spans joined under the kind of the longer, or of the one with a shape."""
    result: list[Span] = []
    for span in sorted(spans, key=lambda span: (span.start, -span.end, span.cued, span.kind)):
        if not result or span.start >= (last := result[-1]).end:
            result.append(span)
        elif span.end > last.end:
            longer = span if span.end - span.start > last.end - last.start else last
            result[-1] = longer._replace(start=last.start, end=span.end)
    return result


def by_part(spans: list[Span], lengths: Iterable[int]) -> Iterator[list[Span]]:
    """Cut ordered spans of a joined text at the ends of its parts. Offsets count from each part's start."""
    floor, pending = 0, spans[::-1]
    for length in lengths:
        inside = []
        while length and pending and (span := pending[-1]).start < floor + length:
            inside.append(span._replace(start=max(span.start - floor, 0), end=min(span.end - floor, length)))
            if span.end > floor + length:
                break
            pending.pop()
        yield inside
        floor += length
