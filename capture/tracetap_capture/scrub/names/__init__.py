"""Finding people's names in free text, with word lists and the words around each candidate.

Names that follow a cue such as "my name is" are found by `rules.names`, whether or not any list has them.
"""

from tracetap_capture.scrub.names import capitalised, chinese, hindi, japanese, lower_case
from tracetap_capture.scrub.spans import Span

# A script's finder runs only if the text has these bytes, with which its characters start in UTF-8.
_SCRIPTS = (
    (chinese.find, (b"\xe4", b"\xe5", b"\xe6", b"\xe7", b"\xe8", b"\xe9")),
    (japanese.find, (b"\xe3\x81", b"\xe3\x82", b"\xe3\x83")),
    (hindi.find, (b"\xe0\xa4",)),
)


def find_names(text: str) -> list[Span]:
    # In source code, a word in lower case is a variable.
    is_code = text.count("\n  ") + ("\t" in text and text.count("\n\t")) > 4 + len(text) // 200
    found = [] if is_code or " " not in text else [*lower_case.find(text)]
    if is_code and text.isascii():
        found += capitalised.find_in_code(text)
    elif not text.islower():
        found += capitalised.find(text)
    if not text.isascii():
        data = text.encode()
        found += (
            name for find, starts in _SCRIPTS if any(map(data.__contains__, starts)) for name in find(text)
        )
    return [Span(start, end, "name", cued=True) for start, end in found]
