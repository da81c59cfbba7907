"""Texts already scrubbed. Every turn of a conversation repeats all earlier ones."""

import sys
from collections import OrderedDict
from typing import NamedTuple

from tracetap_capture.scrub.repeats import Values

# Clean texts take so few bytes that memory would go on growing for hours before the byte limit is reached.
MAX_ENTRIES = 25_000
ENTRY_BYTES = 320  # For a key and its place in a dictionary, or for a small dictionary.


class Outcome(NamedTuple):
    text: str | None
    """None if nothing was found, so that most entries hold no text."""
    counts: dict[str, int]
    values: Values

    def size_bytes(self) -> int:
        values = sum(ENTRY_BYTES + sys.getsizeof(value) for value in self.values)
        return ENTRY_BYTES + (0 if self.text is None else 2 * ENTRY_BYTES + sys.getsizeof(self.text) + values)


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
