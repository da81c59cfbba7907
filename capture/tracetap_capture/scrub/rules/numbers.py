"""Phones, cards, accounts, national ids and passports.

A run of digits and separators is read once. A telling shape or a checksum settles what it is; failing
that, the nearest cue does. So a cue outranks a failed checksum: a mistyped card number is still removed.
"""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules.number_cues import (
    CALL,
    CURRENCY_SIGNS,
    DIGIT_COUNTS,
    HINT,
    NUMBER_CUES,
    OTHER,
    UNIT,
    WEAK_ACCOUNT,
)
from tracetap_capture.scrub.rules.number_shapes import EXTENSION, Shape, find_shapes
from tracetap_capture.scrub.spans import CLEAN, Rule, Span, following, run_start
from tracetap_capture.scrub.words import Cue, field_reach, is_inside_id

CUE_REACH, WEAK_CUE_REACH, LATE_CUE_REACH, NEXT_TO = 72, 28, 36, 16  # In letters.
MAX_LENGTH = 32  # In characters, separators included.

_SEPARATORS = " ()（）.–—-"
_RUN = re.compile(
    rf"[(（]?\+?(?:(?<![\d/])0\d{{2,4}} ?/ ?(?=\d{{3}}|\d\d \d))?"  # German writes 089/4471 2093.
    rf"[0-9](?:[{_SEPARATORS}]{{0,3}}[0-9])*+(?:-?[A-Zx](?![A-Za-z0-9])|{EXTENSION})"
)
_NOT_DIGIT = re.compile(r"[^0-9]")
_IMPERSONAL = re.compile(
    r"""(?x)\(?(?:
      \d+\.\d+ | \d+\.\d\.[\d.]+                                       # a fraction or a version
    | (?!\d(?:\.\d{3}){3})\d{1,3}(?:\.\d{1,3}){3}                      # an IP address
    | (?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d(?:\ \d\d?)?                 # a date, perhaps with its hour
    | [0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d(?:\ \d\d?)?
    | (\d)(?:[ ().-]*\3)+                                              # a blank form: 000-000-0000
    | [12]\d{3}\ ?[–-]\ ?[12]\d{3} | \d{1,3}(?:\ ?000){2,} )"""  # years, or a round sum
)
_LIST_JOINT = re.compile(r"""["']?(?: ?[,;/、，] ?| or | and | или | и |或者?|和)["']?(?=[(+0-9])""")
_FIGURE = re.compile(r"[1-9]\d{6,8}|1[5-9]\d{8}|[1-9]\d{11,}")  # A count, or a Unix time.
_NORTH_AMERICAN = re.compile(r"[2-9]\d\d[2-9]\d{6}")
_NOT_LIKE_A_PHONE = re.compile(r"[1-9]\d+|.*\b\d\b.*|[1-9]\d?(?: \d{3})+")
_IS = re.compile(r"\w{0,3} ?(?:is|was|это|[:—-]) ")
_WHICH = re.compile(r"[\w ]{0,16} (?:for|on|in|with|from|в|для|по|из) [\w ]{1,24}")
_AS_ZEROS = str.maketrans("123456789", "0" * 9)
_PART_LABEL = re.compile(
    r"(?i)\b(?:part|lot|sku|model|serial|item|batch|order|invoice|claim|артикул)(?: number| no\.?)?:? #?\Z"
)
_COMMA = re.compile(r"[,，;。\n]|\. ")
_CLAUSE_END = re.compile(r"[\n;；。!！?？0-9]|\. |, ?[\"']")


def _find_numbers(text: str, at: int) -> Iterator[Span]:
    start = run_start(text, at - 1, "0123456789+/" + _SEPARATORS, 48)
    while (run := _RUN.search(text, start)) and run.end() < at - 1:
        start = run.end()
    assert run, "the trigger has seen digits"
    is_hex = text.endswith(("x", "X"), 0, run.start()) and text.endswith("0", 0, run.start() - 1)
    spans = [] if is_hex or _IMPERSONAL.fullmatch(run[0]) else _read_run(text, run)
    yield from spans
    # The second number of "phones: A, B" is a phone too.
    while spans and (item := _next_in_list(text, run)):
        run, by_list = item, Span(*item.span(), spans[-1].kind, cued=True)
        yield from list(find_shapes(text, *run.span(), _stands_out)) or [by_list]
    yield Span(*run.span(), CLEAN)


def _next_in_list(text: str, run: re.Match[str]) -> re.Match[str] | None:
    joint = _LIST_JOINT.match(text, run.end())
    item = joint and _RUN.match(text, joint.end())
    return (
        item if item and abs(len(item[0]) - len(run[0])) <= 2 and not _IMPERSONAL.fullmatch(item[0]) else None
    )


def _read_run(text: str, run: re.Match[str]) -> list[Span]:
    start, end = run.span()
    shaped = list(find_shapes(text, start, end, _stands_out))
    is_whole = shaped and shaped[0].start <= start + 1 and shaped[0].end >= end
    if is_whole or not (kind := _cued_kind(text, start, end)) or is_inside_id(text, start, end):
        return shaped
    is_in_brackets = text[start] in "(（" and not {")", "）"} & set(run[0])
    return [Span(start + is_in_brackets, end, kind, cued=True)]


def _stands_out(text: str, start: int, end: int, shape: Shape) -> bool:
    if text[start] == "+":  # Unless it is a sum, an exponent or a fraction.
        return not text.endswith((")", "]", "E"), 0, start) and text.count(".", start, end) != 1
    if is_inside_id(text, start, end):
        return False
    if shape.sure:
        return shape.check is not bool or not _PART_LABEL.search(text, max(0, start - 24), start)
    if _is_inside_token(text, start, end) or _is_quantity(text, start, end):
        return False
    cue = next((cue for cue in NUMBER_CUES.before(text, start, 4 * NEXT_TO) if cue.kind != HINT), None)
    if not cue or cue.kind != OTHER:
        return True
    # In "part 740-021-3085 replaces 740-021-2260", the cue is about both.
    first = cue.gap.translate(_AS_ZEROS).find(text[start:end].translate(_AS_ZEROS))
    cue = cue._replace(gap=cue.gap[:first]) if first >= 0 else cue
    return cue.distance > NEXT_TO or bool(_COMMA.search(cue.gap) or _late_kind(text, start, end))


_TOKEN_BEFORE = re.compile(r"(?:[0-9][A-Za-z]{1,6}|\b[a-f]|[0-9A-Fa-f]{4}-|[0-9]\.)\Z")
_TOKEN_AFTER = re.compile(r"[A-Za-z]{1,6}[0-9]|-[0-9A-Fa-f]{4}")


def _is_inside_token(text: str, start: int, end: int) -> bool:
    """Digits inside a hash, a UUID or a fraction."""
    return bool(_TOKEN_BEFORE.search(text, max(0, start - 7), start) or _TOKEN_AFTER.match(text, end))


def _is_quantity(text: str, start: int, end: int) -> bool:
    return text.endswith(CURRENCY_SIGNS, 0, start) or bool(UNIT.match(text, end))


def _cued_kind(text: str, start: int, end: int) -> str | None:
    number = text[start:end]
    if len(number) > MAX_LENGTH or _is_inside_token(text, start, end) or _is_quantity(text, start, end):
        return None
    field = field_reach(text, start)
    hinted = None
    cues = NUMBER_CUES.before(text, start, field or CUE_REACH)
    for cue in cues:
        is_its_noun = hinted and len(cue.gap) - len(cues[0].gap) <= len(" number")
        if cue.kind == OTHER and (is_its_noun or cue.distance <= WEAK_CUE_REACH) and not _is_aside(cue, cues):
            hinted = None
            break
        if kind := _kind_by(cue, number, CUE_REACH):
            if cue.kind != HINT:
                return kind
            hinted = kind  # "Number" gives way to the word before it.
    return hinted if field else _late_kind(text, start, end) or hinted


def _is_aside(other: Cue, cues: list[Cue]) -> bool:
    """In "the phone on the order is 555 0123", the order only says which phone."""
    leads = (cue.gap.removesuffix(other.gap) for cue in cues if cue.kind not in (OTHER, HINT, CALL))
    return bool(_IS.fullmatch(other.gap)) and any(map(_WHICH.fullmatch, leads))


def _late_kind(text: str, start: int, end: int) -> str | None:
    """As in "4155550123 is my mobile"."""
    cues = NUMBER_CUES.after(text, end, LATE_CUE_REACH + NEXT_TO)
    if not cues or _CLAUSE_END.search(cues[0].gap) or (cues[0].kind == HINT and len(cues[0].gap) > 1):
        return None
    return _kind_by(cues[0], text[start:end], LATE_CUE_REACH)


def _kind_by(cue: Cue, number: str, reach: int) -> str | None:
    if len(_NOT_DIGIT.sub("", number)) not in DIGIT_COUNTS.get(cue.kind, ()):
        return None
    if cue.kind == WEAK_ACCOUNT:
        return "account" if cue.distance <= NEXT_TO and "id" not in cue.gap.lower() else None
    if cue.kind == "phone" and _FIGURE.fullmatch(number):
        reach = WEAK_CUE_REACH
    if cue.kind not in (CALL, HINT):
        return cue.kind if cue.distance <= reach else None
    is_argument = "(" in cue.gap or "=" in cue.gap or (number[0] == "(" and ")" not in number)
    is_strict = cue.kind == HINT and not (cue.gap.strip() and _NORTH_AMERICAN.fullmatch(number))
    is_figure = (_NOT_LIKE_A_PHONE if is_strict else _FIGURE).fullmatch(number)
    return "phone" if cue.distance <= WEAK_CUE_REACH and not is_argument and not is_figure else None


_SHORT_ACCOUNT = re.compile(r"(?<![\w-])(?:\d\d-\d\d-\d\d|\d{3}-\d{3}|\d{4,5}-\d)(?![\w-])")


def _find_short_account(text: str, at: int) -> Iterator[Span]:
    """A sort code or a branch's number, right after its cue."""
    if found := _SHORT_ACCOUNT.search(text, max(0, at - 10), at):
        cues = NUMBER_CUES.before(text, found.start(), 2 * NEXT_TO)
        if cues and cues[0].kind == "account" and cues[0].distance <= NEXT_TO:
            yield Span(*found.span(), "account", cued=True)


_WITH_SLASHES = re.compile(r"(?<![\w/])\d{2,3}/\d{3,8}/\d{2,5}(?![\w/])")


def _find_id_with_slashes(text: str, at: int) -> Iterator[Span]:
    """As German tax numbers and Spanish social security numbers are written."""
    if found := _WITH_SLASHES.search(text, max(0, at - 16), at + 6):
        cues = [cue for cue in NUMBER_CUES.before(text, found.start(), 3 * NEXT_TO) if cue.kind != HINT]
        if cues and cues[0].kind == "id":
            yield Span(*found.span(), "id", cued=True)


RULES = (
    Rule(r"[0-9]/[0-9]{3,8}/[0-9]{2}", _find_id_with_slashes),
    Rule("ag(?:e|ê)ncia|transit", following(r":? (?P<value>\d{4,5})(?=,? (?:e )?(?:c|inst))", "account")),
    Rule(r"[0-9](?:[ ().-]{0,3}[0-9]){6}[^0-9]", _find_numbers),
    Rule(r"[^0-9-][0-9]{2,5}-[0-9]{1,3}(?:-[0-9]{2})?[^0-9-]", _find_short_account),
    Rule(r"[0-9]{3}(?:[–—]|） ?)[0-9]{2}", _find_numbers),
)
