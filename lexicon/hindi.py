"""Hindi words. Names come from lists in Devanagari, and from lists in Latin letters by their sound."""

import re

from anyascii import anyascii

from lexicon.sources import frequencies, name_lists, own_words

RAREST, RARE = 3.0, 4.2
FREQUENT = 4.75  # On the Zipf scale. Hardly any name is used this often, unless it is a word too.
_DEVANAGARI = re.compile("[\u0900-\u0963]{2,}")
_SOUNDS = (
    ("ee", "i"), ("oo", "u"), ("w", "v"), ("z", "j"), ("q", "k"), ("f", "p"), ("x", "ks"), ("ai", "e"),
    ("[ao]u", "o"), ("(?<=[^aeiou])h", ""), ("(?<=.)a(?=.)", ""), ("m(?=[^aeiou])", "n"), (r"(.)\1", r"\1"),
)  # fmt: skip


def _sound(word: str) -> str:
    """The same for राहुल and Rahul."""
    sound = anyascii(word).lower()
    for old, new in _SOUNDS:
        sound = re.sub(old, new, sound)
    return sound


def entries() -> dict[str, str]:
    words = {word: zipf for word, zipf in frequencies("hi", RAREST).items() if _DEVANAGARI.fullmatch(word)}
    sounds = {word: _sound(word) for word in words}
    letters = {word: "W" if zipf > RARE else "w" for word, zipf in words.items()}
    for index, section, sure, unsure in (0, "Indian given names", "G", "a"), (1, "Indian surnames", "S", "s"):
        latin = {_sound(name) for name in (*own_words(section), *name_lists()["en_IN"][index])}
        alike = [word for word, sound in sounds.items() if sound in latin and len(sound) > 2]
        letters |= {word: unsure for word in alike if words[word] < FREQUENT and letters[word] in "Ww"}
        nepali = filter(_DEVANAGARI.fullmatch, name_lists()["ne_NP"][index])
        letters |= {
            word: unsure for word in nepali if words.get(word, 0) < 4 and letters.get(word, "W") in "Ww"
        }
        for name in filter(
            _DEVANAGARI.fullmatch, name_lists()["hi_IN"][index] + name_lists()["mr_IN"][index]
        ):
            letters[name] = sure if words.get(name, 0) < 4 else unsure
    for section, letter in (
        ("Hindi given names", "G"),
        ("Hindi surnames", "S"),
        ("Hindi names and words", "a"),
    ):
        letters |= dict.fromkeys(own_words(section), letter)
    return {word.replace("\u093c", ""): letter for word, letter in sorted(letters.items())}
