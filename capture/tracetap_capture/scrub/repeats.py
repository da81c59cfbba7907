"""Values that a cue gave away once, and that come again without one.

After "my password is hunter2x", the reply says "hunter2x is weak". Values carry only forward through a
conversation, so no turn changes an earlier one, and a reply comes out the same when it returns as history.
"""

import hashlib
from collections.abc import Iterator
from itertools import islice

from tracetap_capture.scrub.spans import MASK, Span
from tracetap_capture.scrub.words import is_word_edge

MAX_VALUES = 256  # Each costs a search of the text. The first ones win.
MIN_LENGTH, MAX_LENGTH = 6, 200  # A shorter value is too likely to mean something else the next time.
MIN_NAME_BYTES = 4

type Values = dict[str, str]
"""The kind of each value."""


class Known:
    """The values that earlier messages gave away."""

    def __init__(self, values: Values) -> None:
        self.values = values
        self.digest = hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()

    def plus(self, values: Values) -> "Known":
        if len(self.values) == MAX_VALUES or values.keys() <= self.values.keys():
            return self
        return Known(dict(islice((self.values | values).items(), MAX_VALUES)))


def learn(values: Values, text: str, spans: list[Span]) -> None:
    """Add the values that are known only by their cue."""
    for start, end, kind, cued in spans:
        if (
            not cued
            or end - start > MAX_LENGTH
            or len(values) >= MAX_VALUES
            or MASK in (value := text[start:end])
        ):
            continue
        if kind == "name":  # "Tobias Lindqvist" is answered with "Hello Tobias".
            for part in (value, *filter(str.istitle, value.split())):
                if len(part.encode(errors="replace")) >= MIN_NAME_BYTES:
                    values.setdefault(part, kind)
        elif len(value) >= MIN_LENGTH:
            values.setdefault(value, kind)


def find_repeats(values: Values, text: str) -> Iterator[Span]:
    for value, kind in values.items():
        end = 0
        while (start := text.find(value, end)) >= 0:
            end = start + len(value)
            if is_word_edge(text, start) and is_word_edge(text, end):
                yield Span(start, end, kind, cued=True)
