"""Names as people type them in a chat, without capitals. Only given names that mean nothing else count."""

import re
from collections.abc import Iterator
from functools import cache

from ahocorasick_rs import AhoCorasick, Implementation, MatchKind

from tracetap_capture.scrub.names.capitalised import word_letter
from tracetap_capture.scrub.names.context import Context
from tracetap_capture.scrub.names.lexicon import DATA
from tracetap_capture.scrub.spans import LOWER

_END = re.compile(rf"(?: (?P<next>[{LOWER}]{{3,24}}))?(?:['’]s)?(?:[ ,!?)]|\.(?!\w)|$)", re.MULTILINE)


@cache
def _automaton() -> AhoCorasick:
    names = [f" {name}" for name in (DATA / "chat_names.txt").read_text("utf-8").split()]
    return AhoCorasick(names, MatchKind.LeftmostLongest, False, Implementation.DFA)


def find(text: str) -> Iterator[tuple[int, int]]:
    for _, start, end in _automaton().find_matches_as_indexes(f" {text}"):
        if not (found := _END.match(text, end := end - 1)):
            continue
        if (
            found["next"] not in (None, text[start:end])
            and word_letter(found["next"].capitalize()) in "GSRUF"
        ):
            yield start, found.end("next")
            continue
        context = Context(text, start, end)
        is_linked = end - start > 3 and context.has_link() and not context.is_technical()
        if (context.has_person_cue() or is_linked) and not context.is_code():
            yield start, end
