"""Running the rules over a text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import hyperscan

from tracetap_capture.scrub.database import load_database
from tracetap_capture.scrub.repeats import NOTHING_KNOWN, Known
from tracetap_capture.scrub.rules import RULES
from tracetap_capture.scrub.rules.blobs import base64_text
from tracetap_capture.scrub.rules.encodings import ENCODED, encoded_passages
from tracetap_capture.scrub.spans import BASE64, CLEAN, MASK, Span
from tracetap_capture.scrub.spelling import (
    ESCAPE_TRIGGER,
    decoded,
    unescaped,
    with_plain_spaces,
)
from tracetap_capture.scrub.words import encodable

type Search = Callable[[str], Iterable[Span]]
"""Finds spans by its own means, in a text whose escapes have been decoded."""

_ESCAPES = len(RULES)
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_UNMASKED = re.compile(rf"[^\s{MASK}](?:[^{MASK}]*[^\s{MASK}])?")

_TRIGGERS = (*(rule.trigger for rule in RULES), ESCAPE_TRIGGER)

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
        self._searches, self._database = searches, load_database(_TRIGGERS, once=(_ESCAPES,))
        self._scratch = hyperscan.Scratch(self._database)

    def find(self, text: str, known: Known) -> tuple[list[Span], Known]:
        """Spans in no order, which may overlap each other but never a placeholder, and what is now known."""
        text, view = with_plain_spaces(encodable(text)), None
        try:
            spans = self._search(text, _note_until_escape)
        except hyperscan.ScanTerminated:
            view = unescaped(text)
            spans = self._search(text := encodable(view.text), _note)
        if not (spans or known.kinds):
            return spans, known
        # As well as the text itself, not in its place: a decoded space or & would end a password early.
        for start, end in encoded_passages(text, [span for span in spans if span.kind == ENCODED]):
            plain = decoded(text[start:end])
            found = _without_encoded(self._search(plain.text, _note))
            if text.find("%", start, end) < 0:  # Then a plus is part of the base64, which was read whole.
                found = [span for span in found if span.kind != "data"]
            known = known.plus(plain.text, found)
            spans += (
                plain.in_source(span, start) for span in [*found, *known.find_repeats(plain.text, found)]
            )
        spans = _without_encoded(spans)
        known = known.plus(text, spans)
        spans += known.find_repeats(text, spans)
        if view:
            spans = [view.in_source(piece) for span in set(spans) for piece in _outside_masks(span, text)]
        return spans, known

    def _search(self, text: str, note: Callable[..., bool | None]) -> list[Span]:
        data = b"\n%b\n" % text.encode()
        hits: _Hits = []
        self._database.scan(data, note, context=hits, scratch=self._scratch)
        spans = []
        for span in _follow(text, data, hits) if hits else ():
            if span.kind != BASE64:
                spans.append(span)
            elif (hidden := base64_text(text[span.start : span.end])) and self.find(hidden, NOTHING_KNOWN)[0]:
                spans.append(span._replace(kind="data"))
        for search in self._searches:
            spans += search(text)
        return spans


def _without_encoded(spans: list[Span]) -> list[Span]:
    return [span for span in spans if span.kind != ENCODED]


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
