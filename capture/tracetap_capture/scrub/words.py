"""Words: where they start and end, and which cues stand near a value."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from tracetap_capture.scrub.spans import HAN, MASK

_FIRST_UNSPACED = "\u0e00"  # Thai, Chinese, Japanese and Korean come from here on; their words touch.
_HAN_CHARACTER = re.compile(f"[{HAN}]")


def encodable(text: str) -> str:
    """With a question mark for each lone surrogate, which libraries outside Python refuse."""
    try:
        text.isascii() or text.encode()
    except UnicodeEncodeError:
        return text.encode(errors="replace").decode()
    return text


def lower(text: str) -> str:
    """In lower case, with every offset kept."""
    if text.isascii():
        return text.lower()
    return encodable(text).replace("İ", "i").lower().replace("ё", "е").replace("ς", "σ")


def is_word_edge(text: str, at: int) -> bool:
    """Whether a word can start or end here. So it can inside `camelCase`, and next to a digit."""
    if not 0 < at < len(text):
        return True
    left, right = text[at - 1], text[at]
    if max(left, right) >= _FIRST_UNSPACED:
        return True
    if min(left, right) >= "\u0900" and max(left, right) <= "\u0963":  # Hindi's vowel signs are not letters.
        return False
    if left.isalpha() and right.isalpha():
        return right.isupper() and (left.islower() or text[at + 1 : at + 2].islower())
    return not (left.isdigit() and right.isdigit())


_FIELD = re.compile(r"""(?:["']([\w.-]{1,40})["'] ?: ?|(?<![\w.])([A-Za-z][\w.-]{0,39}) ?= ?)["']?\Z""")
_MUTE_FIELD = re.compile(r"(?i)number|num|no|value|text|content|query|q|input|answer|to|from|номер|号码")


def field_reach(text: str, at: int) -> int:
    """How far back the name starts of the field whose value is here, or 0. No earlier cue is about it."""
    if not text[max(0, at - 3) : at].rstrip("\"' ").endswith((":", "=")):
        return 0
    field = _FIELD.search(text, max(0, at - 48), at)
    return at - field.start() if field and not _MUTE_FIELD.fullmatch(field[1] or field[2]) else 0


_ID = re.compile(
    r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\b(?:call|toolu|chatcmpl|cmpl|msg|resp|req|fc|rs)[_-][\w-]+"
)


def is_inside_id(text: str, start: int, end: int) -> bool:
    """A UUID or the id of a tool call can look like a card, a phone or an IBAN by chance."""
    ids = _ID.finditer(text, max(0, start - 48), end + 36)
    return any(found.start() < end and start < found.end() for found in ids)


class Cue(NamedTuple):
    kind: str
    gap: str
    """What stands between the cue and the value."""

    @property
    def distance(self) -> int:
        """In letters. A Chinese character says as much as three."""
        return len(self.gap) + (0 if self.gap.isascii() else 2 * len(_HAN_CHARACTER.findall(self.gap)))


class Cues:
    """Words that tell what a value near them is.

    A table gives each kind its words, separated by commas. A `*` stands for any ending, a plural `s` is
    understood, and a space also matches `_` and `-`. A word in capitals matches only capitals. Where two
    words overlap, the longer one holds.
    """

    def __init__(self, table: Mapping[str, str]) -> None:
        entries = [(word.strip(), kind) for kind, words in table.items() for word in words.split(",")]
        self._entries = [(kind, word.endswith("*"), word.isupper()) for word, kind in entries]
        words = (lower(word.rstrip("*")) for word, _ in entries)
        self._automaton = AhoCorasick(words, MatchKind.LeftmostLongest, None, Implementation.ContiguousNFA)

    def before(self, text: str, at: int, reach: int) -> list[Cue]:
        """The cues before a place, nearest first. One beyond a placeholder has been used up."""
        floor = max(0, at - reach)
        floor = max(floor, text.rfind(MASK, floor, at))
        return [Cue(kind, text[end:at]) for kind, _, end in self._within(text, floor, at)][::-1]

    def after(self, text: str, at: int, reach: int) -> list[Cue]:
        end = at + len(text[at : at + reach].partition(MASK)[0])
        return [Cue(kind, text[at:start]) for kind, start, _ in self._within(text, at, end)]

    def _within(self, text: str, start: int, end: int) -> Iterator[tuple[str, int, int]]:
        window = lower(text[start:end]).replace("_", " ").replace("-", " ")
        for number, first, last in self._automaton.find_matches_as_indexes(window):
            kind, any_ending, in_capitals = self._entries[number]
            if in_capitals and not text[start + first : start + last].isupper():
                continue
            last += window[last : last + 1] == "s"
            if is_word_edge(text, start + first) and (any_ending or is_word_edge(text, start + last)):
                yield kind, start + first, start + last
