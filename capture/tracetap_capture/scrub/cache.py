"""Texts already scrubbed. Every turn of a conversation repeats all earlier ones."""

import sys
from collections import OrderedDict
from typing import NamedTuple

from tracetap_capture.scrub.repeats import Values

ENTRY_BYTES = 320  # The key, the tuples and the dictionary's own share.


class Outcome(NamedTuple):
    text: str | None
    """None if nothing was found, so that most entries hold no text."""
    counts: tuple[tuple[str, int], ...] = ()
    values: Values = ()

    def size_bytes(self) -> int:
        values = sum(ENTRY_BYTES + sys.getsizeof(value) for value, _ in self.values)
        return ENTRY_BYTES + sys.getsizeof(self.text) + values


class OutcomeCache:
    """Forgets what was used longest ago."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self._outcomes: OrderedDict[bytes, Outcome] = OrderedDict()
        self.size_bytes = 0

    def get(self, digest: bytes) -> Outcome | None:
        if (outcome := self._outcomes.get(digest)) is not None:
            self._outcomes.move_to_end(digest)
        return outcome

    def put(self, digest: bytes, outcome: Outcome) -> None:
        if (size := outcome.size_bytes()) > self._limit_bytes:
            return
        self._outcomes[digest] = outcome
        self.size_bytes += size
        while self.size_bytes > self._limit_bytes:
            self.size_bytes -= self._outcomes.popitem(last=False)[1].size_bytes()
