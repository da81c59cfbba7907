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
    NUMBER_CUES,
    OTHER,
    UNIT,
)
from tracetap_capture.scrub.spans import CLEAN, Check, Rule, Span, any_of, around, following, run_start
from tracetap_capture.scrub.words import Cue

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
    Shape("card", _CARD_START + r"\d{4}([ .–-]{1,3})\d{4}\1\d{4}\1\d{4}\1\d{3}", checksums.luhn),
    Shape(
        "card", _CARD_START + r"\d{4}([ .–-]{1,3})(?:\d{4}\1\d{4}\1\d{1,4}|\d{6}\1\d{4,5})", checksums.luhn
    ),
    Shape("card", _CARD_START + r"(?:\d{13,19}|\d{6,8} \d{8,13})", checksums.luhn, sure=False),
    Shape("card", r"(?:4\d|5[1-5]|62|22)\d\d([ -])\d{4}\1\d{4}\1\d{4}(?![ -]\d{4})", sure=False),
    Shape("id", r"\d{3}-\d{3}-\d{3}[ -]\d\d"),  # SNILS
    Shape("id", r"\d{3} \d{3} \d{3} \d\d", checksums.snils),
    Shape("id", r"(?!000)\d{3}-\d\d-\d{4}"),  # SSN
    Shape("id", r"(?!000|9)\d{3} \d\d \d{4}(?! \d)", sure=False),
    Shape("id", r"\d{12}", checksums.personal_inn, sure=False),
    # With a country code.
    Shape("phone", r"\(?\+ ?[1-9](?:[ ()（）.–-]{0,3}\d){7,14}" + _EXTENSION),
    Shape("phone", r"00[1-9]\d{0,2}[ -](?:[ ()-]{0,2}\d){8,12}" + _EXTENSION),
    # North America.
    Shape("phone", r"(?:1[ -]?)?[(（]\d{3}[)）][ -]?\d{3}[ .–-]?\d{4}" + _EXTENSION),
    Shape("phone", r"(?:1[ .-])?\d{3}([.–-])\d{3}\1\d{4}" + _EXTENSION, sure=False),
    Shape("phone", r"(?:1 )?[2-9]\d\d \d{3}[ -]\d{4}(?! \d)", sure=False),
    # Russia.
    Shape("phone", r"(?:[78][ -]?)?\(\d{3,5}\)[ -]?\d{1,3}[ -]?\d\d[ -]?\d\d"),
    Shape(
        "phone", r"(?:[78][ -]?)?[3489]\d\d[ -]\d{3}[ -]\d\d[ -]\d\d|[78][ -][3489]\d\d[ -]?\d{3}[ -]?\d{4}"
    ),
    Shape("phone", r"[78] ?9\d{9}", sure=False),
    # China.
    Shape("phone", r"(?:86[ -]?)?1[3-9]\d([ .-])\d{4}\1?\d{4}"),
    Shape("phone", r"(?:(?:00)?86[ -]?)?1[3-9]\d{9}", sure=False),
    # A trunk zero and an area code, as in China, Britain and most of Europe.
    Shape("phone", r"[(（]0\d{1,4}[)）][ -]?\d{3,4}[ -]?\d{3,4}|0[1-9]\d{1,2}-\d{7,8}"),
    Shape(
        "phone",
        r"0[1-9]\d{0,3}(?:[ -]\d{2,8}){1,4}|0[1-9](?:\.\d\d){4}|07\d{9}",
        lambda n: 10 <= len(n) <= 12,
        False,
    ),
)
_COMPILED = [
    (shape, re.compile(rf"(?:{shape.pattern})(?!\d|\.\d{{1,2}}(?!\d))", re.ASCII)) for shape in _SHAPES
]

_SEPARATORS = " ()（）.–-"
_RUN = re.compile(rf"[(（]?\+?[0-9](?:[{_SEPARATORS}]{{0,3}}[0-9])*+(?:[Xx](?![A-Za-z0-9])|{_EXTENSION})")
_GROUP_START = re.compile(r"(?<![0-9+.-])(?:[(（]\+?|\+ ?)?[0-9]|(?<![0-9][.-])(?<=[.-])[0-9]")
_NOT_SYMBOL = re.compile(r"[^0-9A-Za-z]")
_NOT_DIGIT = re.compile(r"[^0-9]")
_IMPERSONAL = re.compile(
    r"""(?x)\(?(?: \d+\.\d+ | \d{1,3}(?:\.\d{1,3}){3}                  # a fraction, a version or an IP address
    | (?:19|20)\d\d([.-])[01]?\d\1[0-3]?\d(?:\ \d\d?)?                 # a date, perhaps with its hour
    | [0-3]?\d([.-])[0-3]?\d\2(?:19|20)\d\d(?:\ \d\d?)?
    | [12]\d{3}\ ?[–-]\ ?[12]\d{3} | \d{1,3}(?:\ ?000){2,} )"""  # years, or a round sum
)
_FIELD = re.compile(r"""(?:["']([\w.-]{1,40})["'] ?: ?|([A-Za-z][\w.]{0,39}) ?= ?)["']?\Z""")
_GENERIC_FIELD = re.compile(r"(?i)number|num|no|value|text|content|query|q|input|answer|to|from|номер|号码")
_LIST_JOINT = re.compile(r"""["']?(?: ?[,;/、，] ?| or | and | или | и |或者?|和)["']?(?=[(+0-9])""")
_CLAUSE_END = re.compile(r"[\n;；。!！?？0-9]|\. |[\"'], ?[\"']")


def _find_numbers(text: str, at: int) -> Iterator[Span]:
    start = run_start(text, at, "0123456789+" + _SEPARATORS, 40)
    run = next(run for run in _RUN.finditer(text, start) if run.end() >= at)
    spans = list(_read_run(text, run))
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


def _read_run(text: str, run: re.Match[str]) -> Iterator[Span]:
    if _IMPERSONAL.fullmatch(run[0]):
        return
    shaped = list(_shaped(text, run))
    is_whole = shaped and shaped[0].start <= run.start() + 1 and shaped[0].end >= run.end()
    if not is_whole and (kind := _cued_kind(text, *run.span())):
        start = run.start() + (run[0][0] in "(（" and not {")", "）"} & set(run[0]))
        yield Span(start, run.end(), kind, cued=True)
    else:
        yield from shaped


def _shaped(text: str, run: re.Match[str]) -> Iterator[Span]:
    """One run can hold several numbers: a card and its expiry date, or two phones."""
    at = run.start()
    while group := _GROUP_START.search(text, at, run.end()):
        at = group.start() + 1
        for shape, pattern in _COMPILED:
            found = pattern.match(text, group.start())
            if found and shape.check(_NOT_SYMBOL.sub("", found[0])) and _stands_out(text, found, shape):
                yield Span(*found.span(), shape.kind)
                at = found.end()
                break


def _stands_out(text: str, found: re.Match[str], shape: Shape) -> bool:
    start, end = found.span()
    if found[0][0] == "+":
        return (
            not (start and (text[start - 1].isdigit() or text[start - 1] in ")]+"))
            and found[0].count(".") != 1
        )
    if shape.sure:
        return True
    if _is_inside_token(text, start, end) or _is_quantity(text, start, end):
        return False
    cues = NUMBER_CUES.before(text, start, CUE_REACH)
    is_other = cues and cues[0].kind == OTHER and cues[0].distance <= NEXT_TO
    return not is_other or bool(_late_cue(text, end, len(_NOT_DIGIT.sub("", found[0]))))


_TOKEN_BEFORE = re.compile(r"(?:[0-9][A-Za-z]{1,6}|[0-9A-Fa-f]{4}-|[0-9][.,])\Z")
_TOKEN_AFTER = re.compile(r"[A-Za-z]{1,6}[0-9]|-[0-9A-Fa-f]{4}")


def _is_inside_token(text: str, start: int, end: int) -> bool:
    """Digits inside a hash, a UUID or a fraction."""
    before = _TOKEN_BEFORE.search(text, max(0, start - 7), start)
    return bool((before and before[0][-1] != ",") or _TOKEN_AFTER.match(text, end))


def _is_quantity(text: str, start: int, end: int) -> bool:
    return text.endswith(CURRENCY_SIGNS, 0, start) or bool(UNIT.match(text, end))


def _cued_kind(text: str, start: int, end: int) -> str | None:
    digits = len(_NOT_DIGIT.sub("", text[start:end]))
    if digits > 24 or _is_inside_token(text, start, end) or _is_quantity(text, start, end):
        return None
    field = _FIELD.search(text, max(0, start - 48), start)
    is_field = field and not _GENERIC_FIELD.fullmatch(field[1] or field[2])
    # The value of a named field is what the field says, whatever stands in the field before it.
    reach = start - field.start() if field and is_field else CUE_REACH
    for cue in NUMBER_CUES.before(text, start, reach):
        if cue.kind == OTHER and cue.distance <= WEAK_CUE_REACH:
            return None
        if _fits(cue, digits, CUE_REACH):
            return "phone" if cue.kind == CALL else cue.kind
    return None if is_field else _late_cue(text, end, digits)


def _late_cue(text: str, end: int, digits: int) -> str | None:
    """As in "4155550123 is my mobile"."""
    for cue in NUMBER_CUES.after(text, end, LATE_CUE_REACH + NEXT_TO)[:1]:
        if _fits(cue, digits, LATE_CUE_REACH) and not _CLAUSE_END.search(cue.gap):
            return "phone" if cue.kind == CALL else cue.kind
    return None


def _fits(cue: Cue, digits: int, reach: int) -> bool:
    near = cue.distance <= (WEAK_CUE_REACH if cue.kind == CALL else reach)
    return near and digits in DIGIT_COUNTS.get(cue.kind, ())


_IBAN = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]{2}[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}")
# The length that each country's IBANs have.
_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO", 16: "BE", 18: "DK FI FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR IR", 27: "FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HU LB PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU", 31: "MT SC", 32: "LC", 33: "RU",
    }.items()
    for country in countries.split()
}  # fmt: skip


def _find_iban(text: str, at: int) -> Iterator[Span]:
    start = at - len("GB00" + "0" * 4) - (text[at - 5] in " -")
    length = _IBAN_LENGTHS.get(text[start : start + 2].upper())
    if not length or not (found := _IBAN.match(text, start)):
        return
    places = [place for place in range(*found.span()) if text[place] not in " -"][:length]
    account, end = "".join(text[place] for place in places), places[-1] + 1
    is_whole = len(account) == length and not (text[end : end + 1].isalnum() and text[end].isascii())
    if is_whole and (checksums.iban(account) or (account.isupper() and text[start + 4] == " ")):
        yield Span(start, end, "iban")
    elif any(cue.kind == "account" for cue in NUMBER_CUES.before(text, start, WEAK_CUE_REACH)):
        yield Span(start, end if is_whole else found.end(), "iban", cued=True)


_LETTERED = re.compile(r"(?<![A-Za-z0-9])(?=[A-Z-]{0,6}[0-9])[A-Z0-9](?:-?[A-Z0-9]){6,17}(?![A-Za-z0-9])")


def _find_lettered_id(text: str, at: int) -> Iterator[Span]:
    """Passports and licences such as E12345678 or C01X00T47, which only a cue can tell from a part number."""
    for found in _LETTERED.finditer(text, max(0, at - 18), at + 18):
        if found.start() < at <= found.end() and not _NOT_SYMBOL.sub("", found[0]).isdigit():
            cues = NUMBER_CUES.before(text, found.start(), 48) or NUMBER_CUES.after(text, found.end(), 24)
            if cues and cues[0].kind in ("passport", "id"):
                yield Span(*found.span(), cues[0].kind, cued=True)


_DIGIT_WORD = any_of(
    """zero oh one two three four five six seven eight nine double
    ноль нуль один два три четыре пять шесть семь восемь девять"""
)
_HAN_DIGIT = "[零〇一幺二三四五六七八九]"


def _is_not_counting(spelled: str) -> bool:
    return not re.search(r"(?i)one\W+two\W+three\W+four|один\W+два\W+три\W+четыре|一二三四", spelled)


RULES = (
    Rule(r"[0-9](?:[ ().-]{0,3}[0-9]){5}|[0-9]{2}(?:[–）] ?[0-9]{2,4}){1,2}[0-9]", _find_numbers),
    Rule(r"[^a-z0-9][a-z]{2}[0-9]{2}[ -]?[a-z0-9]{4}", _find_iban),
    Rule(r"(?-i:[A-Z])[0-9]{3}-?[0-9]|[0-9]{2}(?-i:[A-Z]{1,2})[0-9]{2}", _find_lettered_id),
    # A Russian passport's series and number, with words between them.
    Rule(
        r"[0-9]{2},? ?(?:№|номер|no?\.?|number)[: ]{0,2}[0-9]{6}",
        around(
            r"(?i)(?<!\d)(?<!\d[.-])(?!19|202)\d\d ?\d\d,? ?(?:№|номер|no?\.?|number)[: ]{0,2}\d{6}(?!\d)",
            "passport",
            28,
            2,
        ),
    ),
    # British National Insurance numbers.
    Rule(
        r"[a-z]{2} [0-9]{2} [0-9]{2} [0-9]{2} [a-d]",
        around(r"\b[A-Z]{2} \d\d \d\d \d\d [A-D]\b", "id", 14, 2),
    ),
    # A card's security code.
    Rule(
        r"cv[vc]2?|security code|安全码",
        following(r"""(?:["' :=：是为-]| is ){0,5}(?P<value>\d{3,4})(?!\d)""", "card"),
    ),
    # Digits spelled out.
    Rule(
        r"(?:zero|one|two|three|four|five|six|seven|eight|nine)[ -](?:zero|oh|one|two|three|four|five|six|seven|eight|nine)[ ,-]"
        r"|(?:ноль|один|два|три|четыре|пять|шесть|семь|девять) (?:ноль|один|два|три|четыре|пять|шесть|семь|восемь|девять) ",
        around(
            rf"(?i)\b{_DIGIT_WORD}(?:[ ,-]{{1,3}}{_DIGIT_WORD}){{6,30}}\b",
            "passage",
            120,
            200,
            _is_not_counting,
        ),
    ),
    Rule(
        f"{_HAN_DIGIT}{{5}}",
        around(f"{_HAN_DIGIT}(?: ?{_HAN_DIGIT}){{9,24}}", "passage", 12, 48, _is_not_counting),
    ),
)
# ruff: noqa: E501
