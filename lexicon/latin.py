"""Words in the Latin alphabet."""

import math
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import product

from anyascii import anyascii

from lexicon import chinese, japanese, russian
from lexicon.sources import cased_frequencies, census, frequencies, name_lists, own_words, places

LANGUAGES = ("en", "de", "es", "fr", "pt")
RAREST = 2.0  # Frequencies are on the Zipf scale.
RARE_WORD, FUNCTION_WORD = 4.4, 5.75
BIG_TOWN = 250_000
# Lists of the names in wide use. The others are long, and hold many ordinary words.
_SHORT_LISTS = "en_US en_GB en_IE en_NZ en_IN de_AT fr_FR fr_CH fr_BE es_AR es_MX es_CO pt_BR pt_PT it_IT"
_SHORT_LISTS += " sv_SE no_NO da_DK nl_NL pl_PL cs_CZ fi_FI hu_HU yo_NG ig_NG ha_NG fr_DZ de"
_CORRECTIONS = {"also things": "b", "surnames of things": "t", "never names": "X", "always names": "G"}
_CORRECTIONS |= {"given names and words": "a", "never surnames": "W"}


def _spellings(names: Iterable[str]) -> set[str]:
    """Each word of the names, with and without its accents."""
    words = {word for name in names for word in name.lower().replace("-", " ").split()}
    latin = {word for word in words if len(word) > 1 and word.isalpha() and word[0] < "\u0250"}
    return latin | {anyascii(word) for word in latin}


@cache
def _names() -> tuple[set[str], set[str], set[str], set[str]]:
    """All given names, the common ones, all surnames, and the common ones."""
    lists = name_lists()
    female, male, last = (census(f"dist.{name}") for name in ("female.first", "male.first", "all.last"))
    counts = Counter(name for given, _ in lists.values() for name in _spellings(given))
    common = _spellings(name for locale in _SHORT_LISTS.split() for name in lists[locale][0])
    common |= {*female[:1200], *male[:900], *(name for name, count in counts.items() if count >= 6)}
    common |= _spellings(own_words("given names") + own_words("Indian given names"))
    pinyin = sorted(_spellings(map(anyascii, chinese.common_given_characters())))
    given = {*counts, *female, *male, *common, *map("".join, product(pinyin, pinyin))}
    given |= {*japanese.romanized("名"), *russian.romanized(0)}
    common_last = _spellings(name for locale in _SHORT_LISTS.split() for name in lists[locale][1])
    common_last |= {*last[:6000], *_spellings(own_words("surnames") + own_words("Indian surnames"))}
    surnames = _spellings(name for _, names in lists.values() for name in names) | common_last
    return given, common, {*surnames, *last, *japanese.romanized("姓"), *russian.romanized(1)}, common_last


@cache
def _commonest_surnames() -> set[str]:
    return {*census("dist.all.last")[:2000], *_spellings(own_words("surnames"))}


def _lower_case_odds(word: str, language: str) -> float:
    """The log odds that the word is written in lower case, or 0 if it was seen in neither case."""
    cased = cased_frequencies(language)
    return cased.get(word, -20) - cased.get(word.capitalize(), -20)


def _is_english_word(word: str) -> bool:
    english = frequencies("en", RAREST).get(word, 0)
    return english > 2.3 and word in cased_frequencies("en") and _lower_case_odds(word, "en") > -0.8


def _foreign_frequency(word: str) -> float:
    return max(frequencies(language, RAREST).get(word, 0) for language in LANGUAGES[1:])


def _is_foreign_word(word: str) -> bool:
    """A name is about as frequent in every language, and capitalised in Spanish and German."""
    foreign = _foreign_frequency(word)
    if _lower_case_odds(word, "es") < -2:
        return False
    if foreign - frequencies("en", RAREST).get(word, RAREST) > 1.3 and foreign > 4.9:
        return True
    return (
        any(
            frequencies(language, RAREST).get(word, 0) > 3.3 and _lower_case_odds(word, language) > 0.5
            for language in ("es", "de")
        )
        and _lower_case_odds(word, "en") > -3
    )


def _letter_of_name(word: str) -> str:
    given, common, surnames, common_last = _names()
    english = frequencies("en", RAREST).get(word, 0)
    is_word, is_place = _is_english_word(word) or _is_foreign_word(word), places().get(word, 0) >= BIG_TOWN
    if max(english, _foreign_frequency(word)) > FUNCTION_WORD and word not in ("will", "may"):
        return "W"
    if word in common:
        return "b" if is_place else "a" if is_word or len(word) == 2 else "G"
    if is_word or is_place:
        if word in common_last or not is_word:
            return "s" if word in common_last else "L"
        is_rare = max(english, _foreign_frequency(word)) < RARE_WORD
        return "W" if not is_rare else "c" if word in given else "r"
    if word in common_last:
        # German capitalises its nouns, so only their frequency tells Grund from Schmidt.
        is_noun = frequencies("de", RAREST).get(word, 0) > max(4.2, english + 1) or english > 4.5
        return "s" if is_noun and anyascii(word) not in _commonest_surnames() else "S"
    # A rare name that is a frequent word is mostly a noun of another language, a brand or a place.
    if (foreign := _foreign_frequency(word)) > 3.9 and foreign > english + 0.7:
        return "a" if word in given and foreign < 4.6 else "s" if foreign < 4.6 else "W"
    if english > 3.9:
        return "P"
    return "g" if word in given else "R" if word in surnames else "P"


def _letter_of_other(word: str) -> str | None:
    english, foreign = frequencies("en", RAREST).get(word, 0), _foreign_frequency(word)
    if _is_english_word(word):
        return "W"
    if word in places():
        return "L"
    if foreign > max(2.7, english + 0.7) or (foreign > 0 and _lower_case_odds(word, "es") > 1):
        return "W"
    return "P" if english > 2.9 else None  # The rest is judged by its spelling.


def entries() -> dict[str, str]:
    given, _, surnames, _ = _names()
    known = {word for language in LANGUAGES for word in frequencies(language, RAREST)}
    others = {word for word in (known | places().keys()) - given - surnames if word.isalpha()}
    letters = {word: letter for word in others if word[0] < "\u0250" and (letter := _letter_of_other(word))}
    letters |= {word: _letter_of_name(word) for word in given | surnames}
    towns = (name for name, people in places().items() if " " in name and people > 50_000)
    letters |= {spelling: "L" for name in towns for spelling in (name, anyascii(name))}
    for section, letter in _CORRECTIONS.items():
        letters |= dict.fromkeys(map(str.lower, own_words(section)), letter)
    return letters


def chat_names() -> list[str]:
    """Given names that mean nothing else when they are written in lower case."""
    common = (name for name in _names()[1] - set(map(str.lower, own_words("never names"))) if len(name) > 2)
    things = set(map(str.lower, own_words("also things")))
    words = set(filter(_is_english_word, _names()[1]))
    listed = _spellings(own_words("Indian given names") + own_words("always names"))
    return sorted(name for name in listed if len(name) > 3 and name not in things | words) + sorted(
        name
        for name in common
        if name not in things
        and _letter_of_name(name) == "G"
        and _foreign_frequency(name) < max(4.0, frequencies("en", RAREST).get(name, 0) + 0.6)
        and _lower_case_odds(name, "es") <= 0
        and frequencies("en", RAREST).get(name, 0) > 2.4
    )


def spelling_weights(letters: dict[str, str]) -> dict[str, str]:
    """A naive Bayes classifier: for three letters in a row, the log odds that they are in a name and not in
    an ordinary word, in tenths and from 128 as zero."""
    names, words = Counter[str](), Counter[str]()
    for word, letter in letters.items():
        if letter in "GgSRWcr":
            padded = f" {word} "
            (names if letter in "GgSR" else words).update(padded[at : at + 3] for at in range(len(word)))
    ratio = words.total() / names.total()
    return {
        gram: chr(128 + round(10 * math.log((names[gram] * ratio + 2) / (words[gram] + 2))))
        for gram in names | words
    }
