"""Finding people's names in free text, with word lists and the words around each candidate.

Names that follow a cue such as "my name is" are found by `rules.names`, whether or not any list has them.
"""

from collections.abc import Callable, Iterator

from tracetap_capture.scrub.names import capitalised, chinese, hindi, japanese, lower_case
from tracetap_capture.scrub.spans import Span

# A script's finder runs only if the text has these bytes, with which its characters start in UTF-8.
_SCRIPTS = (
    (chinese.find, (b"\xe4", b"\xe5", b"\xe6", b"\xe7", b"\xe8", b"\xe9")),
    (japanese.find, (b"\xe3\x81", b"\xe3\x82", b"\xe3\x83")),
    (hindi.find, (b"\xe0\xa4",)),
)


def find_names(text: str) -> Iterator[Span]:
    # In source code, a word in lower case is a variable.
    is_code = text.count("\n  ") + ("\t" in text and text.count("\n\t")) > 4 + len(text) // 200
    finders: list[Callable[[str], Iterator[tuple[int, int]]]] = [] if is_code else [lower_case.find]
    finders.append(capitalised.find_in_code if is_code and text.isascii() else capitalised.find)
    if not text.isascii():
        data = text.encode()
        finders += [find for find, starts in _SCRIPTS if any(map(data.__contains__, starts))]
    for find in finders:
        for start, end in find(text):
            yield Span(start, end, "name", cued=True)
