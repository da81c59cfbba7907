"""Running the rules over a text."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import hyperscan

from tracetap_capture.scrub.rules import RULES
from tracetap_capture.scrub.spans import CLEAN, MASK, Span
from tracetap_capture.scrub.spelling import ESCAPE_TRIGGER, WEB_ESCAPE_TRIGGER, unescaped, web_unescaped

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

    def __init__(self, text: str, scratch: hyperscan.Scratch) -> None:
        self.text = text
        self.hits: dict[int, list[int]] = {}  # Byte offsets, by the number of the trigger.
        # A lone surrogate becomes one question mark: Hyperscan needs valid UTF-8.
        self._data = b"\n%b\n" % text.encode(errors="replace")
        _database().scan(self._data, self._note, scratch=scratch)

    def _note(self, number: int, _start: int, end: int, _flags: int, _context: Any) -> None:
        self.hits.setdefault(number, []).append(end)

    def spans(self) -> Iterator[Span]:
        for number in sorted(self.hits.keys() - {_ESCAPES, _WEB_ESCAPES}):
            find, read_to = RULES[number].find, 0
            for at in self._in_characters(self.hits[number]):
                if at > read_to:
                    for span in find(self.text, at):
                        read_to = max(read_to, span.end)
                        if span.kind != CLEAN:
                            yield span

    def _in_characters(self, ends: list[int]) -> Iterator[int]:
        is_ascii, size = len(self._data) == len(self.text) + 2, len(self.text)
        counted, at = 1, 0
        for end in ends:
            at += (
                end - counted
                if is_ascii
                else len(self._data[counted:end].translate(None, _CONTINUATION_BYTES))
            )
            counted = end
            yield min(at, size)


class Scanner:
    """Finds what the built-in rules and any further searches would remove. For one thread at a time."""

    def __init__(self, searches: Sequence[Search]) -> None:
        self._searches = searches
        self._scratch = hyperscan.Scratch(_database())

    def find(self, text: str, repeats: Callable[[str, list[Span]], Iterable[Span]]) -> list[Span]:
        """Spans in no order, which may overlap each other but never a placeholder."""
        scan = _Scan(text, self._scratch)
        view = unescaped(text) if _ESCAPES in scan.hits else None
        if view:
            scan = _Scan(view.text, self._scratch)
        spans = self._spans(scan)
        if _WEB_ESCAPES in scan.hits:
            # As well as the text itself, not in its place: a decoded space or & would end a password early.
            web = web_unescaped(scan.text)
            spans += map(web.in_source, self._spans(_Scan(web.text, self._scratch)))
        spans += repeats(scan.text, spans)
        if not view:
            return spans
        return [view.in_source(piece) for span in spans for piece in _outside_masks(span, view.text)]

    def _spans(self, scan: _Scan) -> list[Span]:
        return [*scan.spans(), *(span for search in self._searches for span in search(scan.text))]


def _outside_masks(span: Span, text: str) -> Iterator[Span]:
    if text.find(MASK, span.start, span.end) < 0:
        yield span
        return
    for piece in _UNMASKED.finditer(text, span.start, span.end):
        if any(map(str.isalnum, piece[0])):
            yield Span(*piece.span(), span.kind, span.cued)
