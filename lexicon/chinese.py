"""Chinese: how probable each word is, and each character as a surname or in a given name."""

import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache

from lexicon.sources import faker_people, installed, name_lists, own_words

_HAN = re.compile("[\u4e00-\u9fff]{1,4}")
SURNAME, GIVEN = "S", "G"  # Written before a key.


@cache
def _dictionary() -> list[tuple[str, int, str]]:
    lines = (line.split() for line in (installed("jieba") / "dict.txt").read_text("utf-8").splitlines())
    return [(word, int(count), tag) for word, count, tag in lines if _HAN.fullmatch(word)]


def _shares(counts: Mapping[str, float]) -> dict[str, float]:
    total = sum(counts.values())
    return {key: count / total for key, count in counts.items()}


@cache
def _surnames() -> dict[str, float]:
    shares = {name: share / 8 for name, share in _shares(faker_people("zh_TW").last_names).items()}
    shares |= _shares(faker_people("zh_CN").last_names)
    shares |= {name: 0.003 for name in "".join(own_words("Chinese surnames")) if name not in shares}
    return shares | dict.fromkeys(own_words("Chinese double surnames"), 0.001)


def _is_full_name(word: str, tag: str) -> bool:
    is_foreign = not set(word).isdisjoint("克斯尔特")  # The dictionary tags 莫斯科 as a person.
    return not is_foreign and tag in ("nr", "nrfg") and len(word) == 3 and word[0] in _surnames()


@cache
def _given_characters() -> dict[str, float]:
    """The dictionary's names are many but old-fashioned, so the lists of today's names count as much."""
    old = Counter(letter for word, _, tag in _dictionary() if _is_full_name(word, tag) for letter in word[1:])
    lists = (name for locale in ("zh", "zh_CN", "zh_TW") for name in name_lists()[locale][0])
    new = Counter("".join(filter(_HAN.fullmatch, lists)) + 8 * "".join(own_words("Chinese given characters")))
    old_shares, new_shares = _shares({key: count for key, count in old.items() if count > 2}), _shares(new)
    return {key: (old_shares.get(key, 0) + new_shares.get(key, 0)) / 2 for key in old_shares | new_shares}


def common_given_characters() -> list[str]:
    return sorted(_given_characters(), key=lambda key: -_given_characters()[key])[:220]


def common_pairs() -> list[str]:
    """Frequent words of two characters that have a surname in them."""
    pairs = {word for word, count, _ in _dictionary() if len(word) == 2 and count > 120}
    return sorted(word for word in pairs | set(own_words("Chinese words")) if _surnames().keys() & set(word))


def _is_person(word: str, count: int, tag: str) -> bool:
    """A frequent word that is tagged as a name can be a mistake, such as 马拉松."""
    is_usual = all(_given_characters().get(letter, 0) > 0.0007 for letter in word[1:])
    return _is_full_name(word, tag) and (count <= 250 or is_usual)


def entries() -> dict[str, str]:
    """Each value is a cost: minus the natural logarithm of the probability, in tenths."""
    counts = {word: count for word, count, tag in _dictionary() if not _is_person(word, count, tag)}
    counts |= dict.fromkeys(own_words("Chinese words"), 3000)
    shares = _shares(counts)
    shares |= {SURNAME + name: share for name, share in _surnames().items()}
    shares |= {GIVEN + letter: share for letter, share in _given_characters().items()}
    return {key: chr(round(-10 * math.log(share))) for key, share in shares.items()}
