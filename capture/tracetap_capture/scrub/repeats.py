"""Values that a cue gave away once, and that come again without one.

After "my password is hunter2x", the reply says "hunter2x is weak". Values carry only forward through a
conversation, so no turn changes an earlier one, and a reply comes out the same when it returns as history.
"""

import hashlib
from collections.abc import Iterator
from functools import cached_property

from tracetap_capture.scrub.spans import MASK, Span
from tracetap_capture.scrub.words import Terms

MAX_CARRIED = 256  # Values carried from one message to the next; the first ones win.
MIN_LENGTH, MAX_LENGTH = 6, 200  # A shorter value is too likely to mean something else the next time.
MIN_NAME_BYTES = 4

type Values = tuple[tuple[str, str], ...]
"""Each value with its kind."""


class Known:
    """The values that earlier messages gave away."""

    def __init__(self, values: Values = ()) -> None:
        self._kinds = dict(values)
        self.digest = hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()

    def plus(self, values: Values) -> "Known":
        room = MAX_CARRIED - len(self._kinds)
        new = [entry for entry in values if entry[0] not in self._kinds][:room]
        return Known((*self._kinds.items(), *new)) if new else self

    @cached_property
    def _terms(self) -> Terms:
        return Terms(self._kinds, any_case=False)

    def find(self, text: str) -> list[Span]:
        return list(self._terms.find(text)) if self._kinds else []


def cued_values(text: str, spans: list[Span]) -> Iterator[tuple[str, str]]:
    for span in spans:
        if (
            not span.cued
            or span.end - span.start > MAX_LENGTH
            or MASK in (value := text[span.start : span.end])
        ):
            continue
        if span.kind == "name":  # "Tobias Lindqvist" is answered with "Hello Tobias".
            parts = [value, *(word for word in value.split() if word.istitle())]
            yield from (
                (part, "name") for part in parts if len(part.encode(errors="replace")) >= MIN_NAME_BYTES
            )
        elif len(value) >= MIN_LENGTH and span.kind != "term":
            yield value, span.kind
