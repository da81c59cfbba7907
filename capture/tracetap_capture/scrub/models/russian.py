"""Names in Cyrillic, by Natasha's Slovnet model (MIT), which learned from Russian news."""

import re
from collections.abc import Iterator

from natasha import NewsEmbedding, NewsNERTagger

# From a Cyrillic letter on, to the end of its line or for as much as the model should read at once.
_PASSAGE = re.compile(r"[А-Яа-яЁё].{0,1000}\S{0,40}")


class RussianNames:
    def __init__(self) -> None:
        self._tagger = NewsNERTagger(NewsEmbedding())

    def find(self, text: str) -> Iterator[tuple[int, int]]:
        for passage in _PASSAGE.finditer(text):
            for span in self._tagger(passage[0]).spans:
                if span.type == "PER":
                    yield passage.start() + span.start, passage.start() + span.stop
