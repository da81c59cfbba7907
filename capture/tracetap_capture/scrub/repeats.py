"""Remove later mentions of a value that was first found next to a cue, and tell which person a name means.

After "my password is hunter2x", the reply says "hunter2x is weak". Values carry only forward through a
conversation, so no turn changes an earlier one, and a reply comes out the same when it returns as history.
"""

import hashlib
import re
import string
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from tracetap_capture.scrub.names.context import Context
from tracetap_capture.scrub.names.lexicon import JAPANESE, is_ordinary, letter_of
from tracetap_capture.scrub.spans import MASK, Span
from tracetap_capture.scrub.words import is_word_edge

# Names stop being added first, so that a long list of people cannot crowd out a password.
MAX_NAMES, MAX_VALUES = 1024, 1536
MIN_LENGTH, MAX_LENGTH = 6, 200  # A shorter value is too likely to mean something else the next time.
MIN_NAME_BYTES = 3

_LETTERS = frozenset(string.ascii_letters)
_NAME_WORD = re.compile(r"[^\s,./・·]+")
_RUSSIAN_ENDING = re.compile(r"(?<=[а-я]{3})(?:[оеы]м|[ое]го|[ое]му|[аеиоуыюяйь]{1,2})\Z")


class Person(NamedTuple):
    identity: str
    """What the placeholder is made from: the name as it was first seen."""
    stems: frozenset[str]


class Known:
    """What earlier messages of a conversation revealed. It never changes, so cached results can share it."""

    def __init__(self, kinds: dict[str, str], people: dict[str, Person], digest: bytes) -> None:
        self.kinds = kinds  # By value, in each spelling that is looked for.
        self.people = people  # By the stem of each word of a name.
        self.digest = digest

    def plus(self, text: str, spans: list[Span]) -> "Known":
        """With the values that only a cue revealed."""
        cued = {
            (text[start:end], kind)
            for start, end, kind, is_cued in spans
            if is_cued and end - start <= MAX_LENGTH and MASK not in text[start:end]
        }
        # Full names come first, so that a given name finds its person.
        new = sorted((pair for pair in cued if pair[0] not in self.kinds), key=lambda p: (-len(p[0]), p))
        if not new:
            return self
        kinds, people = dict(self.kinds), dict(self.people)
        for value, kind in new:
            if kind == "name" and len(kinds) < MAX_NAMES:
                _add_person(value, kinds, people)
            elif kind != "name" and len(kinds) < MAX_VALUES:
                if kind == "user" and len(value) >= MIN_NAME_BYTES:
                    kinds |= dict.fromkeys(_letter_cases(value), kind)
                elif len(value) >= MIN_LENGTH:
                    kinds[value] = kind
        if len(kinds) == len(self.kinds):
            return self
        return Known(kinds, people, hashlib.sha256(self.digest + ascii(new).encode()).digest())

    @cached_property
    def logins(self) -> "Known":
        """Only the login names, which are followed outside the conversation too."""
        kinds = {value: kind for value, kind in self.kinds.items() if kind == "user"}
        return Known(kinds, {}, hashlib.sha256(ascii(kinds).encode()).digest()) if kinds else NOTHING_KNOWN

    def identity(self, name: str) -> str:
        """The same for "Marta Okonkwo", "Marta" and "OKONKWO"."""
        return _person(name, self.people).identity

    def find_repeats(self, text: str, found: list[Span]) -> Iterator[Span]:
        """Mentions of the known values, other than those that start where something was already found."""
        if not self.kinds:
            return
        ends = {span.start: span.end for span in found}
        for _, start, end in _automaton(self).find_matches_as_indexes(text):
            if end <= ends.get(start, 0) or not is_word_edge(text, start):
                continue
            if _IS_MENTION.get(kind := self.kinds[text[start:end]], _ends_word)(text, start, end):
                yield Span(start, end, kind, cued=True)


NOTHING_KNOWN = Known({}, {}, bytes(32))


@lru_cache(16)
def _automaton(known: Known) -> AhoCorasick:
    return AhoCorasick(known.kinds, MatchKind.LeftmostLongest, False, Implementation.NoncontiguousNFA)


@lru_cache(4096)
def _words(name: str) -> list[str]:
    words = _NAME_WORD.findall(name)
    if len(words) == 1 and name[0] >= "\u4e00":  # Chinese and Japanese put no space after the surname.
        surnames = (word for word in JAPANESE.trie.prefixes(name) if JAPANESE.letter(word) == "S")
        size = max(map(len, surnames), default=1 + (len(name) > 3))
        words = [name[:size], name[size:]]
    return [word for word in words if len(word.encode()) >= MIN_NAME_BYTES]


def _person(name: str, people: dict[str, Person]) -> Person:
    """The known person whose name includes this one or is included in it, or else a new one."""
    if name in people:  # A Chinese given name, which would be split like a full name.
        return people[name]
    _, stems = own = _new_person(name)
    for stem in sorted(stems):
        if (person := people.get(stem)) and (stems <= person.stems or person.stems <= stems):
            return Person(person.identity, stems | person.stems)
    return own


@lru_cache(4096)
def _new_person(name: str) -> Person:
    stems = frozenset(_RUSSIAN_ENDING.sub("", word.lower()) for word in _words(name))
    return Person(" ".join(sorted(stems)) or name.lower(), stems)


def _add_person(name: str, kinds: dict[str, str], people: dict[str, Person]) -> None:
    person = _person(name, people)
    for stem in person.stems:
        if people.get(stem, person).identity == person.identity:
            people[stem] = person
    for value in (name, *(spelling for word in _words(name) for spelling in _letter_cases(word))):
        if len(value) > 1:
            kinds.setdefault(value, "name")


def _letter_cases(word: str) -> tuple[str, ...]:
    return (word, word.lower(), word.title(), word.upper()) if word[0] < "Ѐ" else (word, word.title())


def _ends_word(text: str, start: int, end: int) -> bool:
    return is_word_edge(text, end)


def _is_name_mention(text: str, start: int, end: int) -> bool:
    name = text[start:end]
    if " " in name or not name.isascii():
        return is_word_edge(text, end) and (" " in name or name.istitle() or not is_ordinary(name))
    # After "Mark Stone", "Mark" is the man, but "mark", "Stone()" and "MarkDown" are not.
    if text[start - 1 : start] in _LETTERS or text[end : end + 1] in _LETTERS:
        return False
    is_plain = not is_ordinary(name) and len(name) > 3
    if not (is_plain or (name.istitle() and letter_of(name) != "X")):
        return False
    is_in_path = is_plain and "/" in (text[start - 1 : start], text[end : end + 1])
    return is_in_path or not Context(text, start, end).is_code()


def _is_login_mention(text: str, start: int, end: int) -> bool:
    if len(login := text[start:end]) > 3 and not is_ordinary(login):
        return is_word_edge(text, end) or text.startswith("s-", end)  # A Mac is called annas-MacBook.
    # A login such as "mark" counts only as a folder or before a host.
    is_folder = text.endswith(("/", "\\", ":", "~"), 0, start) and text.startswith(("/", "\\"), end)
    return is_folder or text.startswith("@", end)


_IS_MENTION = {"name": _is_name_mention, "user": _is_login_mention}
