"""The word lists. The repository's `lexicon` folder builds them, and data/NOTICE credits their sources.

Each word has one letter:

    G  a common given name            S  a common surname             W  an ordinary word
    g  a rare given name              R  a rare surname               w  a rare Hindi word
    a  a given name and a word        s  a surname and a word         L  a place
    c  a word, seldom a given name    r  a word, seldom a surname     P  a brand, or another proper noun
    b  a given name and a place       t  a surname that names a       X  never part of a name
       or a product                      product or a theorem         F  a patronymic
"""

from pathlib import Path

import marisa_trie

from tracetap_capture.scrub.words import lower

DATA = Path(__file__).parent / "data"
UNKNOWN = "?"
PLAIN_WORDS = "WcrX"  # The letters of words that are hardly ever a name by themselves.


class WordTable:
    """One byte for each word. The words are mapped into memory, so loading takes no time."""

    def __init__(self, name: str) -> None:
        self.trie = marisa_trie.Trie().mmap(str(DATA / f"{name}.trie"))
        self.values = (DATA / f"{name}.values").read_bytes()

    def number(self, word: str, default: int) -> int:
        index = self.trie.get(word)
        return default if index is None else self.values[index]

    def letter(self, word: str) -> str:
        return chr(self.number(word, ord(UNKNOWN)))


WORDS, CHINESE, JAPANESE, _SPELLING = map(WordTable, ("words", "chinese", "japanese", "spelling"))


def letter_of(word: str) -> str:
    """For a word in the Latin, Cyrillic or Devanagari script, in any letter case."""
    index = WORDS.trie.get(word.lower().replace("ё", "е").replace("\u093c", ""))
    return UNKNOWN if index is None else chr(WORDS.values[index])


def is_ordinary(word: str) -> bool:
    """Whether the word also means something other than a person."""
    if word[0] < "\u3041":
        return letter_of(word) in "WLPXabcrst"
    return JAPANESE.letter(word) in "WLas" or CHINESE.number(word, 255) < 160


def name_odds(word: str) -> float:
    """The log odds that a word which no list has is a name, by its spelling."""
    padded = f" {lower(word)} "
    return sum(_SPELLING.number(padded[at : at + 3], 128) - 128 for at in range(len(word))) / 10
