"""Base64, which hides what it holds from every other rule."""

import base64
import binascii
import re
import string
from collections.abc import Iterator

from tracetap_capture.scrub.spans import BASE64, CLEAN, Rule, Span, run_start

MIN_DATA, MIN_DATA_URI = 1024, 256  # Characters. Public keys and icons are shorter.
LINE_LENGTHS = (60, 64, 70, 72, 76)

_ALPHABET = string.ascii_letters + string.digits + "+/_-"
_RUN = re.compile(r"[A-Za-z0-9+/_-]++={0,2}")
_MARGIN = r"[ \t>]{0,16}+(?:\d{1,6}[\t→])?[-+]??"  # An indent, a line's number, or the sign of a diff.
_LINE_BREAK = rf"\r?\n{_MARGIN}"
_LINES = {
    size: re.compile(
        rf"[A-Za-z0-9+/]{{{size}}}(?:{_LINE_BREAK}[A-Za-z0-9+/]{{{size}}}(?![\w+/=]))*+"
        rf"""(?:{_LINE_BREAK}(?:[A-Za-z0-9+/]{{4}})*+(?:[A-Za-z0-9+/]{{2,3}}==?)?(?<!\s)(?![^\s"'`]))?"""
    )
    for size in LINE_LENGTHS
}
_PREVIOUS_LINE = {
    size: re.compile(rf"(?<![A-Za-z0-9/])[A-Za-z0-9+/]{{{size}}}{_LINE_BREAK}\Z") for size in LINE_LENGTHS
}
_ARMOUR = re.compile(
    rf"BEGIN [A-Z0-9 ]{{0,30}}(?:CERTIFICATE|KEY|REQUEST|CRL|PARAMETERS)(?: BLOCK)?-+\s+{_MARGIN}\Z"
)


def base64_text(encoded: str) -> str | None:
    """What the base64 says, if that is text."""
    try:
        return base64.b64decode(encoded + "==", altchars="-_").decode()
    except (binascii.Error, UnicodeDecodeError):
        return None


def _is_scrambled(sample: str) -> bool:
    """A hex dump has only one letter case, and a path or an identifier has few capitals."""
    return len(sample) // 6 < sum(map(str.isupper, sample)) and sample != sample.upper()


def _first_line(text: str, start: int, size: int) -> int:
    """The trigger may have passed over the first lines of a block."""
    while line := _PREVIOUS_LINE[size].search(text, max(0, start - size - 32), start):
        start = line.start()
    return start


def _find_base64(text: str, at: int) -> Iterator[Span]:
    start = run_start(text, at - 1, _ALPHABET)
    if not (run := _RUN.match(text, start)):
        return
    start += run[0][0] in "+-" and len(run[0]) - 1 in _LINES
    end, size = run.end(), run.end() - start
    first = _first_line(text, start, size) if size in _LINES else start
    block = _LINES[size].match(text, first) if size in _LINES else None
    if block and block.end() - first > size and not _is_scrambled(block[0][:MIN_DATA]):
        yield Span(*block.span(), CLEAN)
    elif block and block.end() - first > size:  # As `base64 .env` prints it.
        # A certificate is public, and a private key has its own rule.
        yield Span(*block.span(), CLEAN if _ARMOUR.search(text, max(0, first - 80), first) else "data")
    elif (size >= MIN_DATA and _is_scrambled(run[0][:MIN_DATA])) or (
        size >= MIN_DATA_URI and text.endswith(";base64,", 0, start)
    ):
        yield Span(start, end, "data")
    else:
        yield Span(start, end, BASE64 if size >= 16 else CLEAN)


# Letter case that changes as in no identifier.
RULES = (
    Rule(
        r"(?-i:[A-Z][a-z0-9]{1,2}[A-Z][a-z0-9]{0,2}[A-Z][a-z0-9]{1,2}[A-Z]|[A-Z]{3}[a-z][A-Z0-9]{2})|;base64,.",
        _find_base64,
    ),
)
