"""Names in the Latin alphabet, by dslim/distilbert-NER (Apache 2.0), which learned from English news."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate, pairwise
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from tracetap_capture.scrub.models.distilbert import TokenClassifier
from tracetap_record.errors import TracetapError

MODEL = "dslim/distilbert-NER"
FOLDER_VARIABLE = "TRACETAP_NAMES_MODEL"
WINDOW_TOKENS = 192  # Read at once. The model takes 512, and is quicker and no worse with fewer.
MAX_WORD_TOKENS = 12
THRESHOLD = 0.2  # The share of belief in "person" that removes a word: lean toward removing.

_WORD = re.compile(r"[A-Za-zÀ-ÖØ-öø-ɏ]+|[0-9]+|[!-~]")
_NAME_LIKE = re.compile(r"(?<![\w.])[A-Za-zÀ-ɏ]{2}")
_INSIDE_NAME = re.compile(r"[ '’-]|\. ?")


class EnglishNames:
    def __init__(self) -> None:
        self._model = TokenClassifier(_model_file("config.json"), _model_file("model.safetensors"))
        self._tokenizer = Tokenizer.from_file(str(_model_file("tokenizer.json"))).compile()
        self._first, self._last = self._tokenizer.encode("").ids
        self._person_labels = [self._model.labels["B-PER"], self._model.labels["I-PER"]]
        self._ids = lru_cache(2**16)(self._word_ids)
        self._beliefs = lru_cache(2**10)(self._word_beliefs)

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        for words in self._windows(text):
            if any(_NAME_LIKE.match(word[0]) for word in words):
                beliefs = self._beliefs(tuple(word[0] for word in words))
                names = [
                    w
                    for w, belief in zip(words, beliefs, strict=True)
                    if belief > THRESHOLD and w[0].isalpha()
                ]
                yield from _joined(text, names)

    def _windows(self, text: str) -> Iterator[list[re.Match[str]]]:
        """Each ends with a line or a sentence if one ends in its last third."""
        window: list[re.Match[str]] = []
        size = 0
        for word in _WORD.finditer(text):
            is_at_break = window and ("\n" in text[window[-1].end() : word.start()] or window[-1][0] == ".")
            if size >= (WINDOW_TOKENS * 2 // 3 if is_at_break else WINDOW_TOKENS):
                yield window
                window, size = [], 0
            window.append(word)
            size += len(self._ids(word[0]))
        yield window

    def _word_ids(self, word: str) -> list[int]:
        return list(self._tokenizer.encode(word, add_special_tokens=False).ids)[:MAX_WORD_TOKENS]

    def _word_beliefs(self, words: tuple[str, ...]) -> list[float]:
        pieces = [self._ids(word) for word in words]
        ids = [self._first, *(token for piece in pieces for token in piece), self._last]
        person = self._model.probabilities(ids)[:, self._person_labels].sum(-1).tolist()
        edges = accumulate(map(len, pieces), initial=1)
        return [max(person[start:end], default=0.0) for start, end in pairwise(edges)]


def _joined(text: str, words: list[re.Match[str]]) -> Iterator[tuple[int, int]]:
    """One span for a whole name."""
    spans: list[tuple[int, int]] = []
    for word in words:
        is_same_name = spans and _INSIDE_NAME.fullmatch(text, spans[-1][1], word.start())
        spans.append((spans.pop()[0] if is_same_name else word.start(), word.end()))
    return ((start, end) for start, end in spans if end - start > 1)


def _model_file(name: str) -> Path:
    if folder := os.environ.get(FOLDER_VARIABLE):
        if not (path := Path(folder, name)).is_file():
            raise TracetapError(f"No {name} in {folder}. {FOLDER_VARIABLE} should hold a copy of {MODEL}.")
        return path
    try:
        return Path(hf_hub_download(MODEL, name))
    except OSError:
        raise TracetapError(
            f"Cannot download the model {MODEL} from Hugging Face. Check the network, "
            f"or set {FOLDER_VARIABLE} to a folder with a copy of it."
        ) from None
