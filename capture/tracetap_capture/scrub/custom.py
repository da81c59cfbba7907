"""The operator's own patterns and terms."""

import re
from collections.abc import Iterator
from pathlib import Path

from ahocorasick_rs import AhoCorasick, Implementation

from tracetap_capture.scrub.scanner import Search
from tracetap_capture.scrub.spans import Span
from tracetap_capture.scrub.spelling import fold
from tracetap_capture.scrub.words import is_word_edge, lower
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.errors import TracetapError

MAX_TERMS_BYTES = 64 * 2**20
_PATTERN_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_ -]{0,39}")
_HEADER = re.compile(r"(?i)\A\s*(?:sep=.\s+)?(?:\"?(?:terms?|names?)\"?:?[,; ]*\r?\n)?")
# Comments, the bullets of a list, and the brackets of a JSON list.
_NOT_TERMS = re.compile(r"""(?m)(?:^| )# .*|^ *[-*•] |^\[(?=["'])|(?<=["'])\]$""")
_TERM = re.compile(
    r""" *+(?:"((?:[^"\n]|"")*+)"|['“‘«「]([^\n]{1,200}?)['”’»」]|([^,;，；、\t\n]++))"""
    r" *+(?=[,;，；、\t\n]|\Z)"
)


def custom_searches(settings: ScrubSettings) -> list[Search]:
    searches = [_pattern_search(name, pattern) for name, pattern in settings.scrub_patterns.items()]
    terms = _parse_terms("\n".join(settings.scrub_terms))
    if path := settings.scrub_terms_file:
        if not (listed := _parse_terms(_HEADER.sub("", _read_terms(path)))):
            # What a failed export leaves must not switch the list off.
            raise TracetapError(f"The scrub_terms_file {path} has no terms. Fill it, or remove the setting.")
        terms |= listed
    return [*searches, _terms_search(terms)] if terms else searches


def _parse_terms(text: str) -> set[str]:
    """Terms are separated by line breaks, commas, semicolons or tabs, and may be in quotes or a list."""
    cells = _TERM.findall(_NOT_TERMS.sub("", "\n".join(lower(fold(text)).splitlines())))
    terms = (" ".join("".join(cell).replace('""', '"').split()) for cell in cells)
    return {term for term in terms if any(map(str.isalnum, term))}


def _terms_search(terms: set[str]) -> Search:
    # A DFA of 100,000 terms would be a little faster, and take most of a gigabyte.
    automaton = AhoCorasick(terms, implementation=Implementation.ContiguousNFA)

    def search(text: str) -> Iterator[Span]:
        for _, start, end in automaton.find_matches_as_indexes(lower(text).replace("\n", " "), True):
            if is_word_edge(text, start) and is_word_edge(text, end):
                yield Span(start, end, "term")

    return search


def _pattern_search(name: str, pattern: str) -> Search:
    import re2  # Unlike `re`, it runs any pattern in linear time. Most sidecars never load it.

    fault = f"Bad pattern '{name}' in scrub_patterns"
    if not _PATTERN_NAME.fullmatch(name):
        raise TracetapError(f"{fault}: its name should be up to 40 letters, digits and _, like employee_id.")
    if r"\C" in pattern.replace("\\\\", ""):  # Half a character would send the search round in circles.
        raise TracetapError(f"{fault}: \\C matches a byte, not a character. Use a dot.")
    options = re2.Options()
    options.log_errors = False
    try:
        compiled = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise TracetapError(f"{fault}: {reason}. Use RE2's syntax, which has no lookaround.") from None
    if compiled.search(""):
        raise TracetapError(f"{fault}: it matches an empty text. Make it need at least one character.")
    kind, group = re.sub("[ -]", "_", name.lower()), compiled.groupindex.get("value", 0)

    def search(text: str) -> Iterator[Span]:
        for found in compiled.finditer(text):
            start, end = found.span(group)
            if start < end:
                yield Span(start, end, kind, cued=bool(group))

    return search


def _read_terms(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_TERMS_BYTES:
            raise TracetapError(
                f"The scrub_terms_file {path} is over {MAX_TERMS_BYTES >> 20} MB. Shorten it."
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TracetapError(f"Cannot read the scrub_terms_file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TracetapError(f"The scrub_terms_file {path} is not UTF-8. Save it as UTF-8.") from None
