"""Seeing through spellings that hide a value: escapes, full-width forms, invisible characters."""

import html
import re
from bisect import bisect_right
from collections.abc import Callable
from urllib.parse import unquote

from tracetap_capture.scrub.spans import MASK, PLACEHOLDER, Span

_INVISIBLE = "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u202d\u2060\ufeff"
_SPACES = "\u00a0\u3000\u2002\u2003\u2007\u2009\u200a\u202f"
_DASHES = "\u2010\u2011\u2012\u2212"
_OTHER_DIGITS = (0x0660, 0x06F0, 0x0966)  # The zeros of Arabic, Persian and Devanagari.

# Chinese punctuation is not folded: it is in every Chinese sentence, and the rules know it as it is.
_FOLDS = (
    {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) not in "，：；！？（）"}
    | dict.fromkeys(map(ord, _SPACES), ord(" "))
    | dict.fromkeys(map(ord, _DASHES), ord("-"))
    | {zero + digit: ord("0") + digit for zero in _OTHER_DIGITS for digit in range(10)}
)
_FOLDED = "".join(map(chr, _FOLDS))
_TO_FOLD = re.compile(f"[{_FOLDED}][{_FOLDED}]*")  # Unlike with `+`, `re` then skips to the first.
_TELLING = f"０-９Ａ-Ｚａ-ｚ＠＝{_SPACES[2:]}{_DASHES}" + "".join(
    f"{chr(z)}-{chr(z + 9)}" for z in _OTHER_DIGITS
)

# Any number of backslashes opens an escape, since JSON inside JSON doubles them.
_ESCAPE = re.compile(
    r"""\\\\*+(?:u[dD][89abAB][0-9a-fA-F]{2}\\+u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[nrt"'/])?|"""
    + "|".join([PLACEHOLDER.pattern, *_INVISIBLE])
)
_LETTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "": "\\"}
_WEB_ESCAPE = re.compile(
    r"(?i)%(?:25)?[0-7][0-9a-f]|%[cd][0-9a-f]%[89ab][0-9a-f]|%e[0-9a-f](?:%[89ab][0-9a-f]){2}"
    r"|&(?:#[0-9]{2,5}|#x[0-9a-f]{2,4}|commat|period|nbsp|quot|apos|amp|lt|gt);"
)

ESCAPE_TRIGGER = rf"""\\[nrtu"'/]|_[0-9a-f]{{8}}>|[{_INVISIBLE}{_TELLING}]|[0-9][．－][0-9]|＋[0-9]"""
WEB_ESCAPE_TRIGGER = r"%[2-7][0-9a-f]|%[cde][0-9a-f]%|&#[0-9x]|&(?:commat|period|nbsp|quot);"


class View:
    """A text with its escapes decoded, which knows where each character came from."""

    def __init__(self, source: str, escape: re.Pattern[str], decode: Callable[[str], str]) -> None:
        self._ends = [0]  # In the view, after each escape,
        self._lost = [0]  # and how many characters shorter than the source it is from there on.

        lost = 0

        def replace(found: re.Match[str]) -> str:
            nonlocal lost
            decoded = decode(escaped := found[0])
            lost += len(escaped) - len(decoded)
            self._lost.append(lost)
            self._ends.append(found.end() - lost)
            return decoded

        self.text = fold(escape.sub(replace, source))

    def in_source(self, span: Span) -> Span:
        return Span(self._source_offset(span.start), self._source_offset(span.end), span.kind, span.cued)

    def _source_offset(self, at: int) -> int:
        return at + self._lost[bisect_right(self._ends, at) - 1]


def unescaped(text: str) -> View:
    """Without backslash escapes and invisible characters, and with each placeholder masked."""
    return View(text, _ESCAPE, _decode_escape)


def web_unescaped(text: str) -> View:
    """Without percent escapes and HTML entities."""
    return View(text, _WEB_ESCAPE, _decode_web_escape)


def with_plain_spaces(text: str) -> str:
    """Two odd spaces are in so much Russian and Chinese prose that they should not cost a second scan."""
    return text.replace("\u00a0", " ").replace("\u3000", " ")


def fold(text: str) -> str:
    """ASCII in place of its look-alikes, one for one, so that offsets hold."""
    return text if text.isascii() else _TO_FOLD.sub(lambda found: found[0].translate(_FOLDS), text)


def _decode_escape(escape: str) -> str:
    if escape[0] != "\\":
        return MASK if escape[0] == "<" else ""
    letters = escape.lstrip("\\")
    if letters[:1] != "u":
        return _LETTER_ESCAPES.get(letters, letters)
    if len(letters) == len("u0000"):
        return chr(int(letters[1:], 16))
    return bytes.fromhex(letters[1:5] + letters[-4:]).decode("utf-16-be")


def _decode_web_escape(escape: str) -> str:
    return html.unescape(escape) if escape[0] == "&" else unquote(unquote(escape))
