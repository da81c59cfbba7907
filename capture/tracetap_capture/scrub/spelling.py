"""Seeing through spellings that hide a value: escapes, colour codes, full-width forms and the like."""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache
from itertools import accumulate
from urllib.parse import unquote, unquote_plus

from tracetap_capture.scrub.spans import MASK, Span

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

# A terminal's colour codes, links and character sets, after the escape character or its usual spellings.
_TERMINAL_CODE = r"(?:\[[0-9;:?]{0,40}[A-Za-z]|\]8;[^\x07\x1b\n]{0,400}(?:\x07|\x1b\\)|\(B)"
# Any number of backslashes opens an escape, since JSON inside JSON doubles them. In C:\Users\nadia none does.
_ESCAPE = re.compile(
    rf"(\\\\*+(?:(?<=Users\\)|(?<=Users\\\\)|(?:u001[bB]|x1[bB]|033|e(?=\[\d)|e(?=\[[mK])){_TERMINAL_CODE}"
    r"""|u[dD][89abAB][0-9a-fA-F]{2}\\+u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[nrt"'/]|)"""
    rf"|\x1b{_TERMINAL_CODE}|\^\[\[[0-9;]*[mK]|<[A-Z][A-Z0-9_]{{0,39}}_[0-9a-f]{{8}}>|{'|'.join(_INVISIBLE)})"
)
_LETTER_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "": "\\"}
_BYTES = r"{0}[cdCD][0-9a-fA-F]{0}[89abAB][0-9a-fA-F]|{0}[eE][0-9a-fA-F](?:{0}[89abAB][0-9a-fA-F]){{2}}"
_ENCODING = re.compile(
    rf"(%(?:25)?[0-7][0-9a-fA-F]|{_BYTES.format('%')}|\+(?<=[\w%.,:]\+)(?=[\w%])"  # URLs and forms
    r"|&(?:#[0-9]{2,5}|#[xX][0-9a-fA-F]{2,4}|commat|period|nbsp|quot|apos|amp|lt|gt);"  # HTML
    rf"|=\r?\n|=(?:3D|40|2[0E])|{_BYTES.format('=')}"  # Quoted-printable mail
    r"|\\Users\\[^\\\s]{1,40}\\"  # A Windows path stays as it is.
    r"|\\[-_*.@+#!()\[\]~&$=]|\*\*(?<=\w\*\*)|\*\*(?=\w))"  # Markdown
)

ESCAPE_TRIGGER = (
    rf"""\\[nrtu"'/]|\x1b|\\(?:x1b|033|e)\[|\^\[\[|_[0-9a-f]{{8}}>|[{_INVISIBLE}{_TELLING}]"""
    "|[0-9][．－][0-9]|＋[0-9]"
)


class NormalisedText:
    """A text with its escapes decoded, which knows where each character came from."""

    def __init__(self, source: str, escape: re.Pattern[str], decode: Callable[[str], str]) -> None:
        self._source_pieces = escape.split(source)  # Plain text and escapes take turns.
        self._pieces = self._source_pieces.copy()
        self._pieces[1::2] = map(decode, self._pieces[1::2])
        self.text = fold("".join(self._pieces))

    @cached_property
    def _starts(self) -> tuple[list[int], list[int]]:
        """Where each piece starts, in the view and in the source."""
        view, source = ([0, *accumulate(map(len, pieces))] for pieces in (self._pieces, self._source_pieces))
        return view, source

    def in_source(self, span: Span, offset: int = 0) -> Span:
        """Colour codes at either end of the span stay outside it."""
        view, source = self._starts
        first, last = bisect_right(view, span.start) - 1, bisect_left(view, span.end)
        start, end = source[first] + span.start - view[first], source[last] + span.end - view[last]
        return Span(offset + start, offset + end, span.kind, span.cued)


def unescaped(text: str) -> NormalisedText:
    """Without backslash escapes, colour codes and invisible characters, and with each placeholder masked."""
    return NormalisedText(text, _ESCAPE, _decode_escape)


def decoded(text: str) -> NormalisedText:
    """Without the encodings of URLs, forms, HTML, mail and Markdown."""
    return NormalisedText(text, _ENCODING, _decode_encoding)


def with_plain_spaces(text: str) -> str:
    """Two odd spaces are in so much Russian and Chinese prose that they should not cost a second scan."""
    return text.replace("\u00a0", " ").replace("\u3000", " ")


def fold(text: str) -> str:
    """ASCII in place of its look-alikes, one for one, so that offsets hold."""
    return text if text.isascii() else _TO_FOLD.sub(lambda found: found[0].translate(_FOLDS), text)


@lru_cache(8192)
def _decode_escape(escape: str) -> str:
    if escape[0] != "\\":
        return MASK if escape[0] == "<" else ""
    letters = escape.lstrip("\\")
    if any(bracket in letters for bracket in "[]("):
        return ""
    if letters[:1] != "u":
        return _LETTER_ESCAPES.get(letters, letters)
    if len(letters) == len("u0000"):
        return chr(int(letters[1:], 16))
    return bytes.fromhex(letters[1:5] + letters[-4:]).decode("utf-16-be")


@lru_cache(8192)
def _decode_encoding(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape) or "?"
    if escape[0] == "\\":
        return escape.removeprefix("\\") if len(escape) == 2 else escape
    if escape == "**" or escape.endswith("\n"):
        return ""
    return unquote(unquote_plus(escape.replace("=", "%")))
