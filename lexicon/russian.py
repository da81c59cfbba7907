"""Russian words, in every inflected form."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import pymorphy3
from anyascii import anyascii

from lexicon.sources import frequencies, name_lists, own_words

RAREST = 2.0
_CYRILLIC = re.compile("[а-яё]{2,}")
_SURNAME_ENDING = re.compile("[ое]в(?:[ауе]|ым|ой)?$")
_KINDS = {"Name": "G", "Surn": "S", "Patr": "F", "Geox": "L", "Orgn": "P", "Trad": "P"}


@cache
def _analyzer() -> Any:
    return pymorphy3.MorphAnalyzer()


@cache
def _kind(paradigm: int, form: int) -> str:
    tags = _analyzer().dictionary.build_tag_info(paradigm, form).grammemes
    return next((kind for tag, kind in _KINDS.items() if tag in tags), "W")


def _letter(word: str) -> str | None:
    """By all the readings that the dictionary has for the word."""
    if word in _short_names():
        return "G"
    readings = _analyzer().dictionary.words.similar_item_values(word, _analyzer().char_substitutes)
    kinds = {_kind(*reading) for group in readings for reading in group}
    is_likely = word in _common_surnames() or frequencies("ru", RAREST).get(word, 0) < 3.3
    if "S" in kinds and (is_likely or not kinds & {"W", "P"}) and _SURNAME_ENDING.search(word):
        return "S"
    if kinds & {"W", "L", "P"}:
        return next(letter for kind, letter in ("Ga", "Ss", "WW", "LL", "PP") if kind in kinds)
    return next((kind for kind in "GFS" if kind in kinds), None)


def _forms(name: str) -> Iterator[str]:
    for reading in _analyzer().parse(name):
        if "Name" in reading.tag and "nomn" in reading.tag:
            yield from (form.word for form in reading.lexeme if "sing" in form.tag and "voct" not in form.tag)


def _listed(index: int, *locales: str) -> set[str]:
    names = (name.lower() for locale in locales for name in name_lists()[locale][index])
    return set(filter(_CYRILLIC.fullmatch, names))


@cache
def _common_surnames() -> set[str]:
    return _listed(1, "ru_RU")


@cache
def _short_names() -> set[str]:
    """The dictionary has rare other readings for many of them, such as the verb катя."""
    forms = {form for name in own_words("Russian short names") for form in (name, *_forms(name))}
    return {form for form in forms if frequencies("ru", RAREST).get(form, 0) < 4.7 and len(form) > 3}


@cache
def _common_given() -> set[str]:
    names = (name for name in _listed(0, "ru", "ru_RU") if frequencies("ru", RAREST).get(name, 0) > 3)
    return {form for name in (*names, *own_words("Russian short names")) for form in (name, *_forms(name))}


def entries() -> dict[str, str]:
    locales = ("ru", "ru_RU", "uk", "uk_UA", "kk")
    letters = dict.fromkeys(_listed(1, *locales), "S") | dict.fromkeys(_listed(0, *locales), "g")
    letters |= dict.fromkeys(_common_given(), "G")
    for word in {*filter(_CYRILLIC.fullmatch, frequencies("ru", RAREST)), *letters}:
        if letter := _letter(word):
            letters[word] = letter
    return {word.replace("ё", "е"): letter for word, letter in sorted(letters.items(), reverse=True)}


def chat_names() -> list[str]:
    names = {name for name in _common_given() if len(name) > 2 and _letter(name) in ("G", None)}
    return sorted(names | {name.replace("ё", "е") for name in names})


def romanized(index: int) -> set[str]:
    """Given names (0) or surnames (1) in the usual Latin spellings."""
    names = {anyascii(name).replace("'", "") for name in _listed(index, "ru", "ru_RU", "uk")}
    endings = (("iy$", "i"), ("iy$", "y"), ("ey$", "ei"), ("ks", "x"), ("iya$", "ia"))
    return names | {re.sub(old, new, name) for name in names for old, new in endings}
