"""Names in Devanagari, which has no capitals. Patterns run over the lexicon's letter for each word."""

import re
from collections.abc import Iterator
from functools import lru_cache

from tracetap_capture.scrub.names.lexicon import letter_of
from tracetap_capture.scrub.spans import DEVANAGARI

_PHRASE = re.compile(f"[{DEVANAGARI}]++(?:\\.? [{DEVANAGARI}]++)*+")
_WORD = re.compile(f"[{DEVANAGARI}]+")
# `T` is a title before a name, `J` a word that follows one, and `N` a word that ends the name of a place.
# `KV` is "to", then a verb such as "tell". `M` and `H` are "name" and "is".
_ROLES = {
    word: role
    for role, words in {
        "T": "श्री श्रीमती सुश्री कुमारी डॉ डॉक्टर प्रो मिस्टर प्रिय नमस्ते बेटा बेटी बेटे पति पत्नी भाई बहन दोस्त पिता",
        "J": "जी ने साहब भाई बोल",
        "M": "नाम",
        "H": "है",
        "K": "को",
        "V": "बता बताओ बताना बोलो बोलना कहो कहना बुलाओ कॉल फोन",
        "N": "नगर मार्ग रोड चौक विहार कॉलोनी मंदिर जयंती विश्वविद्यालय",
    }.items()
    for word in words.split()
}
_NAME = re.compile(
    r"(?:G[GaSs?w]*|[a?w][Ga]?S+|a[Gs]|S+|(?<=T)[as?w][GaSs?w]*|(?<=M)[as?][as?w]?(?=H)|[as?w][as?](?=J)|[as](?=J|KV))(?![NGSs])"
)


@lru_cache(20_000)
def _letter(word: str) -> str:
    return _ROLES.get(word) or letter_of(word)


def find(text: str) -> Iterator[tuple[int, int]]:
    for phrase in _PHRASE.finditer(text):
        names = list(_NAME.finditer("".join(map(_letter, _WORD.findall(phrase[0])))))
        words = list(_WORD.finditer(text, *phrase.span())) if names else []
        for name in names:
            yield words[name.start()].start(), words[name.end() - 1].end()
