"""Texts already scrubbed. Every turn of a conversation repeats all earlier ones."""

import sys
from collections import OrderedDict
from typing import NamedTuple

from tracetap_capture.scrub.repeats import Known

# Clean texts take so few bytes that memory would go on growing for hours before the byte limit is reached.
MAX_ENTRIES = 25_000
ENTRY_BYTES = 320  # For a key and its place in a dictionary, or for a small dictionary.
VALUE_BYTES = 100  # For a known value. Its text is shared with the outcomes of later messages.


class Outcome(NamedTuple):
    """The result for one text, or for the parts of one message."""

    texts: tuple[str, ...] | None
    """None if nothing was found, so that most entries hold no text."""
    counts: dict[str, int]
    known: Known | None
    """What is known afterwards, or None if the text revealed nothing new."""

    def size_bytes(self) -> int:
        texts = 2 * ENTRY_BYTES + sum(map(sys.getsizeof, self.texts)) if self.texts else 0
        return ENTRY_BYTES + texts + (VALUE_BYTES * len(self.known.kinds) if self.known else 0)


class OutcomeCache:
    """Forgets what was used longest ago."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._outcomes: OrderedDict[bytes, Outcome] = OrderedDict()
        self.size_bytes = 0

    def get(self, key: bytes) -> Outcome | None:
        if (outcome := self._outcomes.get(key)) is not None:
            self._outcomes.move_to_end(key)
        return outcome

    def put(self, key: bytes, outcome: Outcome) -> None:
        if (size := outcome.size_bytes()) > self._limit_bytes:
            return
        self._outcomes[key] = outcome
        self.size_bytes += size
        while self.size_bytes > self._limit_bytes or len(self._outcomes) > MAX_ENTRIES:
            self.size_bytes -= self._outcomes.popitem(last=False)[1].size_bytes()
