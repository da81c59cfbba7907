"""Japanese names, places and ordinary words."""

import re
from collections import defaultdict
from functools import cache

from anyascii import anyascii

from lexicon.sources import frequencies, installed, name_lists, own_words

_KANJI = re.compile("[\u4e00-\u9fff々ヶ]+")
_LONG_VOWELS = (("([sc]h|j)iy", r"\1"), ("([knhmrgbp])iy(?=[ou]u)", r"\1y"), ("o[ou]", "o"), ("uu", "u"))


@cache
def _dictionary() -> dict[str, set[tuple[str, str]]]:
    """Spellings and readings of 姓 (surnames), 名 (given names), 地域 (places) and 語 (all other words)."""
    data = (installed("ipadic") / "dicdir/sys.dic").read_bytes()
    # MeCab's file ends with each entry's fields as text. Its header gives the size of that part.
    rows = data[-int.from_bytes(data[32:36], "little") :].decode().split("\0")
    groups = defaultdict(set)
    for fields in (row.split(",") for row in rows if row):
        group = fields[3] if fields[2] == "人名" else fields[2] if fields[1] == "固有名詞" else "語"
        groups[group].add((fields[6], fields[7]))
    return groups


def romanized(group: str) -> set[str]:
    names = {anyascii(reading).lower() for word, reading in _dictionary()[group] if _KANJI.fullmatch(word)}
    for old, new in _LONG_VOWELS:
        names = {re.sub(old, new, name) for name in names}
    return {name for name in names if name.isalpha() and len(name) > 3}


def entries() -> dict[str, str]:
    spelled = {group: {word for word, _ in pairs} for group, pairs in _dictionary().items()}
    lists = (name_lists()[locale] for locale in ("ja", "ja_JP"))
    given, common = (set(one + other) for one, other in zip(*lists, strict=True))
    common |= set(own_words("Japanese surnames"))
    words = {word for word in spelled["語"] if word[0] >= "\u30a1"}
    letters = dict.fromkeys(filter(_KANJI.fullmatch, spelled["地域"]), "L") | dict.fromkeys(words, "W")
    for name in spelled["名"] | given:
        letters[name] = "a" if name in words or name in spelled["地域"] else "G"
    for name in spelled["姓"] | common:
        is_place = name in spelled["地域"] and (
            name not in common or frequencies("ja", 4).get(name, 0) > 4.45
        )
        letters[name] = "s" if name in words or is_place or len(name) == 1 else "S"
    letters |= dict.fromkeys(own_words("Japanese surnames"), "S")
    return {word: letter for word, letter in letters.items() if word[0] >= "\u3041"}
