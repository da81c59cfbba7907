"""Running the rules over a text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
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


class _Scan:
    """Where the triggers end in one text."""

    def __init__(self, text: str, scratch: hyperscan.Scratch, until: int | None = None) -> None:
        self.text, self._until = text, until
        self.hits: dict[int, list[int]] = {}  # Byte offsets, by the number of the trigger.
        # A lone surrogate becomes one question mark: Hyperscan needs valid UTF-8.
        self._data = b"\n%b\n" % text.encode(errors="replace")
        try:  # noqa: SIM105 - `suppress` would cost as much as the scan of a short text
            _database().scan(self._data, self._note, scratch=scratch)
        except hyperscan.ScanTerminated:
            pass

    def _note(self, number: int, _start: int, end: int, _flags: int, _context: Any) -> bool:
        self.hits.setdefault(number, []).append(end)
        return number == self._until

    def spans(self) -> list[Span]:
        found = []
        for number in sorted(self.hits):
            if number >= len(RULES):
                break
            find, read_to = RULES[number].find, 0
            for at in self._in_characters(self.hits[number]):
                if at > read_to:
                    for span in find(self.text, at):
                        read_to = max(read_to, span.end)
                        if span.kind != CLEAN:
                            found.append(span)
        return found

    def _in_characters(self, ends: list[int]) -> list[int]:
        size = len(self.text)
        if self.text.isascii():
            return [end - 1 if end <= size else size for end in ends]
        places, counted, at = [], 1, 0
        for end in ends:
            at += len(self._data[counted:end].translate(None, _CONTINUATION_BYTES))
            places.append(min(at, size))
            counted = end
        return places


class Scanner:
    """Finds what the built-in rules and any further searches would remove. For one thread at a time."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._scratch = hyperscan.Scratch(_database())

    def find(self, text: str, known: Values, learned: Values) -> list[Span]:
        """Spans in no order, which may overlap each other but never a placeholder.

        Repetitions of `known` values are among them, and of those that this call adds to `learned`.
        """
        scan = _Scan(with_plain_spaces(text), self._scratch, until=_ESCAPES)
        view = unescaped(scan.text) if _ESCAPES in scan.hits else None
        if view:
            scan = _Scan(view.text, self._scratch)
        spans = self._spans(scan)
        if _WEB_ESCAPES in scan.hits:
            # As well as the text itself, not in its place: a decoded space or & would end a password early.
            web = web_unescaped(scan.text)
            spans += map(web.in_source, self._spans(_Scan(web.text, self._scratch)))
        if spans or known:
            learn(learned, scan.text, spans)
            spans += find_repeats(known | learned, scan.text)
        if not view:
            return spans
        return [view.in_source(piece) for span in spans for piece in _outside_masks(span, view.text)]

    def _spans(self, scan: _Scan) -> list[Span]:
        spans = scan.spans()
        for search in self._searches:
            spans += search(scan.text)
        return spans


def _outside_masks(span: Span, text: str) -> Iterator[Span]:
    if text.find(MASK, span.start, span.end) < 0:
        yield span
        return
    for piece in _UNMASKED.finditer(text, span.start, span.end):
        if any(map(str.isalnum, piece[0])):
            yield Span(*piece.span(), span.kind, span.cued)
