"""Running the rules over a text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from operator import itemgetter
from typing import Any

import hyperscan

from tracetap_capture.scrub.repeats import Values, find_repeats, learn
from tracetap_capture.scrub.rules import RULES
from tracetap_capture.scrub.spans import CLEAN, MASK, Span
from tracetap_capture.scrub.spelling import (
    ESCAPE_TRIGGER,
    WEB_ESCAPE_TRIGGER,
    unescaped,
    web_unescaped,
    with_plain_spaces,
)

type Search = Callable[[str], Iterable[Span]]
"""Finds spans by its own means, in a text whose escapes have been decoded."""

_ESCAPES, _WEB_ESCAPES = len(RULES), len(RULES) + 1
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_UNMASKED = re.compile(rf"[^\s{MASK}](?:[^{MASK}]*[^\s{MASK}])?")


@cache
def _database() -> hyperscan.Database:
    triggers = [*(rule.trigger for rule in RULES), ESCAPE_TRIGGER, WEB_ESCAPE_TRIGGER]
    flags = [
        hyperscan.HS_FLAG_CASELESS
        | (0 if trigger.isascii() else hyperscan.HS_FLAG_UTF8)
        | (0 if number < len(RULES) else hyperscan.HS_FLAG_SINGLEMATCH)
        for number, trigger in enumerate(triggers)
    ]
    database = hyperscan.Database()
    database.compile([trigger.encode() for trigger in triggers], range(len(triggers)), flags=flags)
    return database


type _Hits = list[tuple[int, int]]
"""The byte at which a trigger ended, and the trigger's number."""


def _note(number: int, _start: int, end: int, _flags: int, hits: Any) -> None:
    hits.append((end, number))


def _note_until_escape(number: int, _start: int, end: int, _flags: int, hits: Any) -> bool:
    hits.append((end, number))
    return number == _ESCAPES


class Scanner:
    """Finds what the built-in rules and any further searches would remove. For one thread at a time."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches, self._database = searches, _database()
        self._scratch = hyperscan.Scratch(self._database)

    def find(self, text: str, known: Values, learned: Values) -> list[Span]:
        """Spans in no order, which may overlap each other but never a placeholder.

        Repetitions of `known` values are among them, and of those that this call adds to `learned`.
        """
        text, view = with_plain_spaces(text), None
        try:
            spans, has_web_escapes = self._search(text, _note_until_escape)
        except hyperscan.ScanTerminated:
            view = unescaped(text)
            spans, has_web_escapes = self._search(text := view.text, _note)
        if has_web_escapes:
            # As well as the text itself, not in its place: a decoded space or & would end a password early.
            web = web_unescaped(text)
            spans += map(web.in_source, self._search(web.text, _note)[0])
        if spans or known:
            learn(learned, text, spans)
            spans += find_repeats(known | learned, text)
        if not view:
            return spans
        return [view.in_source(piece) for span in set(spans) for piece in _outside_masks(span, text)]

    def _search(self, text: str, note: Callable[..., bool | None]) -> tuple[list[Span], bool]:
        # A lone surrogate becomes one question mark: Hyperscan needs valid UTF-8.
        data = b"\n%b\n" % text.encode(errors="replace")
        hits: _Hits = []
        self._database.scan(data, note, context=hits, scratch=self._scratch)
        spans = _follow(text, data, hits) if hits else []
        for search in self._searches:
            spans += search(text)
        return spans, _WEB_ESCAPES in map(itemgetter(1), hits)


def _follow(text: str, data: bytes, hits: _Hits) -> list[Span]:
    """Call each rule's finder where its trigger ended."""
    spans, size, is_ascii = [], len(text), text.isascii()
    read_to: dict[int, int] = {}
    counted, at = 1, 0
    for end, number in sorted(hits):
        at += end - counted if is_ascii else len(data[counted:end].translate(None, _CONTINUATION_BYTES))
        counted = end
        # A trigger may read one character past its value.
        if number < _ESCAPES and at > read_to.get(number, -1) + 1:
            for span in RULES[number].find(text, at if at < size else size):
                read_to[number] = max(span.end, read_to.get(number, 0))
                if span.kind != CLEAN:
                    spans.append(span)
    return spans


def _outside_masks(span: Span, text: str) -> Iterator[Span]:
    if text.find(MASK, span.start, span.end) < 0:
        yield span
        return
    for piece in _UNMASKED.finditer(text, span.start, span.end):
        if any(map(str.isalnum, piece[0])):
            yield Span(*piece.span(), span.kind, span.cued)
