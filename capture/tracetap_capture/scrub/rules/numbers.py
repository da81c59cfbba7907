"""Phones, cards, accounts, national ids and passports.

A run of digits and separators is read once. A telling shape or a checksum settles what it is; failing
that, the nearest cue does. So a cue outranks a failed checksum: a mistyped card number is still removed.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tracetap_capture.scrub.rules import checksums
from tracetap_capture.scrub.rules.number_cues import (
    CALL,
    CURRENCY_SIGNS,
    DIGIT_COUNTS,
    HINT,
    NUMBER_CUES,
    OTHER,
    UNIT,
)
from tracetap_capture.scrub.spans import CLEAN, Check, Rule, Span, run_start
from tracetap_capture.scrub.words import Cue, field_reach

CUE_REACH, WEAK_CUE_REACH, LATE_CUE_REACH, NEXT_TO = 72, 28, 36, 16  # In letters.


class Shape(NamedTuple):
    kind: str
    pattern: str
    check: Check = bool
    sure: bool = True
    """If not, an order number or a quantity could look the same, and the words around it can say so."""


_CARD_START = r"(?=4|5[0-8]|2[2-7]|3[04-8]|6|1800|2131|8[16]00|9860)"
_BIRTH_DATE = r"(?:19|20)\d\d[ -]?(?:0[1-9]|1[0-2])[ -]?(?:0[1-9]|[12]\d|3[01])"
_EXTENSION = r"(?: ?(?:x|ext\.?|доб\.?|转) ?\d{1,5})?"
_SHAPES = (
    Shape("id", rf"[1-8]\d{{5}}[ -]?{_BIRTH_DATE}[ -]?\d{{3}}[\dXx]", checksums.chinese_id),
    Shape("id", rf"[1-6][1-7]\d{{4}}{_BIRTH_DATE}\d{{3}}[\dXx]", sure=False),
    Shape("card", _CARD_START + r"(?:\d{4}[ .–-]{1,3}){4}\d{3}", checksums.luhn),
    Shape("card", _CARD_START + r"(?:\d{4}[ .–-]{1,3}){3}\d{1,4}", checksums.luhn),
    Shape("card", _CARD_START + r"\d{4}[ -]\d{6}[ -]\d{4,5}", checksums.luhn),
    Shape("card", _CARD_START + r"(?:\d{13,19}|\d{6,8} \d{8,13})", checksums.luhn, sure=False),
    Shape("card", r"(?:4\d|5[1-5]|62|22)\d\d(?:[ -]\d{4}){3}(?![ -]\d{4})", sure=False),
    Shape("id", r"\d{3}-\d{3}-\d{3}[ -]\d\d"),  # SNILS
    Shape("id", r"\d{3} \d{3} \d{3} \d\d", checksums.snils),
    Shape("id", r"(?!000)\d{3}-\d\d-\d{4}"),  # SSN
    Shape("id", r"(?!000|9)\d{3} \d\d \d{4}(?! \d)", sure=False),
    Shape("passport", r"(?!19|20[0-3])\d\d ?\d\d \d{6}(?! \d)", sure=False),  # Russia's series and number.
    # With a country code.
    Shape("phone", r"\(?\+(?: (?=\d{1,3}[ (-]))?[1-9](?:[ ()（）.–-]{0,3}\d){7,14}" + _EXTENSION),
    Shape("phone", r"00[1-9]\d{0,2}[ -](?:[ ()-]{0,2}\d){8,12}" + _EXTENSION),
    # North America.
    Shape("phone", r"(?:1[ -]?)?[(（]\d{3}[)）][ -]?\d{3}[ .–-]?\d{4}" + _EXTENSION),
    Shape("phone", r"(?:1[ .-])?\d{3}(?:[–-]\d{3}[–-]|\.\d{3}\.)\d{4}" + _EXTENSION, sure=False),
    Shape("phone", r"(?:1 )?[2-9]\d\d \d{3}[ -]\d{4}(?! \d)", sure=False),
    # Russia.
    Shape("phone", r"(?:[78][ -]?)?\(\d{3,5}\)[ -]?\d{1,3}[ -]?\d\d[ -]?\d\d"),
    Shape(
        "phone", r"(?:[78][ -]?)?[3489]\d\d[ -]\d{3}[ -]\d\d[ -]\d\d|[78][ -][3489]\d\d[ -]?\d{3}[ -]?\d{4}"
    ),
    Shape("phone", r"[78] ?9\d{9}", sure=False),
    # China.
    Shape("phone", r"(?:86[ -]?)?1[3-9]\d[ .-]\d{4}[ .-]?\d{4}"),
    Shape("phone", r"(?:(?:00)?86[ -]?)?1[3-9]\d{9}", sure=False),
    # A trunk zero and an area code, as in China, Britain and most of Europe.
    Shape("phone", r"[(（]0\d{1,4}[)）][ -]?\d{3,4}[ -]?\d{3,4}|0[1-9]\d{1,2}[—-]\d{7,8}"),
    Shape(
        "phone",
        r"0[1-9]\d{0,3}(?:[ -]\d{2,8}){1,4}|0[1-9](?:\.\d\d){4}|07\d{9}",
        lambda n: 10 <= len(n) <= 12,
        False,
    ),
    Shape("phone", r"\(\d\d\) \d{3,5}-\d{3,4}"),  # Brazil, Hungary and others.
    Shape("id", r"\d{12}", checksums.personal_inn, sure=False),
)
_SHAPE_START = r"(?<![0-9+])(?<![0-9][.-])"
_SHAPE_END = r"(?!\d|\.\d{1,2}(?!\d))"
_COMPILED = [(shape, re.compile(f"(?:{shape.pattern}){_SHAPE_END}", re.ASCII)) for shape in _SHAPES]
# All shapes as one pattern, to pass quickly over a run that has none. Its last group tells which came first.
_ANY_SHAPE = re.compile(
    rf"(?=[0-9(（+]){_SHAPE_START}(?:{'|'.join(f'(?:{shape.pattern})()' for shape in _SHAPES)}){_SHAPE_END}",
    re.ASCII,
)
MIN_SHAPE_LENGTH, MAX_NUMBER_LENGTH = 9, 32  # In characters, separators included.

_SEPARATORS = " ()（）.–—-"
_RUN = re.compile(rf"[(（]?\+?[0-9](?:[{_SEPARATORS}]{{0,3}}[0-9])*+(?:[Xx](?![A-Za-z0-9])|{_EXTENSION})")
_NOT_SYMBOL = re.compile(r"[^0-9A-Za-z]")
_NOT_DIGIT = re.compile(r"[^0-9]")
_IMPERSONAL = re.compile(
    r"""(?x)\(?(?:
      \d+\.\d+ | \d+\.\d\.[\d.]+ | \d{1,3}(?:\.\d{1,3}){3}             # a fraction, a version, an IP
    | (?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d(?:\ \d\d?)?                 # a date, perhaps with its hour
    | [0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d(?:\ \d\d?)?
    | [12]\d{3}\ ?[–-]\ ?[12]\d{3} | \d{1,3}(?:\ ?000){2,} )"""  # years, or a round sum
)
_LIST_JOINT = re.compile(r"""["']?(?: ?[,;/、，] ?| or | and | или | и |或者?|和)["']?(?=[(+0-9])""")
_FIGURE = re.compile(r"[1-9]\d{6,7}|1[5-9]\d{8}(?:\d{3})?")  # A short count, or a Unix time.
_NORTH_AMERICAN = re.compile(r"[2-9]\d\d[2-9]\d{6}")
_NOT_LIKE_A_PHONE = re.compile(r"[1-9]\d+|.*\b\d\b.*|[1-9]\d?(?: \d{3})+")
_COMMA = re.compile(r"[,，;。\n]|\. ")
_CLAUSE_END = re.compile(r"[\n;；。!！?？0-9]|\. |, ?[\"']")


def _find_numbers(text: str, at: int) -> Iterator[Span]:
    start = run_start(text, at - 1, "0123456789+" + _SEPARATORS, 48)
    run = next(run for run in _RUN.finditer(text, start) if run.end() >= at - 1)
    spans = [] if _IMPERSONAL.fullmatch(run[0]) else _read_run(text, run)
    yield from spans
    # The second number of "phones: A, B" is a phone too.
    while (
        spans
        and (joint := _LIST_JOINT.match(text, run.end()))
        and (following_run := _RUN.match(text, joint.end()))
    ):
        if abs(len(following_run[0]) - len(run[0])) > 2 or _IMPERSONAL.fullmatch(following_run[0]):
            break
        run = following_run
        yield from list(_shaped(text, run)) or [Span(*run.span(), spans[-1].kind, cued=True)]
    yield Span(*run.span(), CLEAN)


def _read_run(text: str, run: re.Match[str]) -> list[Span]:
    start, end = run.span()
    shaped = list(_shaped(text, run)) if end - start >= MIN_SHAPE_LENGTH else []
    is_whole = shaped and shaped[0].start <= start + 1 and shaped[0].end >= end
    if is_whole or not (kind := _cued_kind(text, start, end)):
        return shaped
    is_in_brackets = text[start] in "(（" and not {")", "）"} & set(run[0])
    return [Span(start + is_in_brackets, end, kind, cued=True)]


def _shaped(text: str, run: re.Match[str]) -> Iterator[Span]:
    """One run can hold several numbers: a card and its expiry date, or two phones."""
    at = run.start()
    while run.end() - at >= MIN_SHAPE_LENGTH and (first := _ANY_SHAPE.search(text, at, run.end() + 1)):
        at = first.start() + 1
        for shape, pattern in _COMPILED[(first.lastindex or 1) - 1 :]:
            found = pattern.match(text, first.start())
            if found and shape.check(_NOT_SYMBOL.sub("", found[0])) and _stands_out(text, found, shape):
                yield Span(*found.span(), shape.kind)
                at = found.end()
                break


def _stands_out(text: str, found: re.Match[str], shape: Shape) -> bool:
    start, end = found.span()
    if found[0][0] == "+":
        return (
            not (start and (text[start - 1].isdigit() or text[start - 1] in ")]+E"))
            and found[0].count(".") != 1
        )
    if shape.sure:
        return True
    if _is_inside_token(text, start, end) or _is_quantity(text, start, end):
        return False
    cues = [cue for cue in NUMBER_CUES.before(text, start, NEXT_TO * 2) if cue.kind != HINT]
    is_other = (
        cues and cues[0].kind == OTHER and cues[0].distance <= NEXT_TO and not _COMMA.search(cues[0].gap)
    )
    return not is_other or bool(_late_kind(text, start, end))


_TOKEN_BEFORE = re.compile(r"(?:[0-9][A-Za-z]{1,6}|\b[a-f]|[0-9A-Fa-f]{4}-|[0-9]\.)\Z")
_TOKEN_AFTER = re.compile(r"[A-Za-z]{1,6}[0-9]|-[0-9A-Fa-f]{4}")


def _is_inside_token(text: str, start: int, end: int) -> bool:
    """Digits inside a hash, a UUID or a fraction."""
    return bool(_TOKEN_BEFORE.search(text, max(0, start - 7), start) or _TOKEN_AFTER.match(text, end))


def _is_quantity(text: str, start: int, end: int) -> bool:
    return text.endswith(CURRENCY_SIGNS, 0, start) or bool(UNIT.match(text, end))


def _cued_kind(text: str, start: int, end: int) -> str | None:
    number = text[start:end]
    if (
        len(number) > MAX_NUMBER_LENGTH
        or _is_inside_token(text, start, end)
        or _is_quantity(text, start, end)
    ):
        return None
    field = field_reach(text, start)
    hinted = None
    for cue in NUMBER_CUES.before(text, start, field or CUE_REACH):
        if cue.kind == OTHER and cue.distance <= WEAK_CUE_REACH:
            hinted = None
            break
        if kind := _kind_by(cue, number, CUE_REACH):
            if cue.kind != HINT:
                return kind
            hinted = kind  # "Number" gives way to the word before it.
    return hinted if field else _late_kind(text, start, end) or hinted


def _late_kind(text: str, start: int, end: int) -> str | None:
    """As in "4155550123 is my mobile"."""
    cues = NUMBER_CUES.after(text, end, LATE_CUE_REACH + NEXT_TO)
    if not cues or _CLAUSE_END.search(cues[0].gap) or (cues[0].kind == HINT and len(cues[0].gap) > 1):
        return None
    return _kind_by(cues[0], text[start:end], LATE_CUE_REACH)


def _kind_by(cue: Cue, number: str, reach: int) -> str | None:
    if len(_NOT_DIGIT.sub("", number)) not in DIGIT_COUNTS.get(cue.kind, ()):
        return None
    if cue.kind not in (CALL, HINT):
        return cue.kind if cue.distance <= reach else None
    is_argument = "(" in cue.gap or "=" in cue.gap or (number[0] == "(" and ")" not in number)
    is_strict = cue.kind == HINT and not (cue.gap.strip() and _NORTH_AMERICAN.fullmatch(number))
    is_figure = (_NOT_LIKE_A_PHONE if is_strict else _FIGURE).fullmatch(number)
    return "phone" if cue.distance <= WEAK_CUE_REACH and not is_argument and not is_figure else None


RULES = (
    Rule(r"[0-9](?:[ ().-]{0,3}[0-9]){5}[^0-9]", _find_numbers),
    Rule(r"[0-9]{3}(?:[–—]|） ?)[0-9]{2}", _find_numbers),
)
