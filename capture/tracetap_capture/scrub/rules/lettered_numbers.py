"""Numbers with letters or words in them: IBANs, passports, licences, and digits spelled out."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules import checksums
from tracetap_capture.scrub.rules.number_cues import NUMBER_CUES
from tracetap_capture.scrub.spans import Rule, Span, any_of, around, following
from tracetap_capture.scrub.words import is_inside_id

CUE_REACH, LATE_CUE_REACH, IBAN_CUE_REACH = 48, 24, 28

_IBAN = re.compile(r"(?<![A-Za-z0-9])[A-Za-z]{2}[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}")
# The length that each country's IBANs have.
_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO", 16: "BE", 18: "DK FI FO GL NL SD", 19: "MK SI", 20: "AT BA EE KZ LT LU MN XK",
        21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ OM SO TL",
        24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "LY PT ST", 26: "IS TR IR", 27: "FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HU LB PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU",
        31: "MT SC", 32: "LC", 33: "RU",
    }.items()
    for country in countries.split()
}  # fmt: skip


def _find_iban(text: str, at: int) -> Iterator[Span]:
    start = at - len("GB00" + "0" * 4) - (text[at - 5] in " -")
    length = _IBAN_LENGTHS.get(text[start : start + 2].upper())
    if not length or not (found := _IBAN.match(text, start)) or is_inside_id(text, start, at):
        return
    places = [place for place in range(*found.span()) if text[place] not in " -"][:length]
    account, end = "".join(text[place] for place in places), places[-1] + 1
    is_whole = len(account) == length and not (text[end : end + 1].isalnum() and text[end].isascii())
    if is_whole and (checksums.iban(account) or (account.isupper() and text[start + 4] == " ")):
        yield Span(start, end, "iban")
    elif any(cue.kind == "account" for cue in NUMBER_CUES.before(text, start, IBAN_CUE_REACH)):
        yield Span(start, end if is_whole else found.end(), "iban", cued=True)


# One word of capitals and digits, or groups of them with spaces between, as in "65 170839 J 003".
_LETTERED = re.compile(
    r"(?<![A-Za-z0-9])(?:\d\d ?\d{6} ?[A-Z] ?\d{3}|\d\d [А-Я]{2} \d{6}|[A-Z]{2}\d\d \d{11}"
    r"|\d{8} \d ?[A-Z]{2}\d"
    r"|(?=[A-Z-]{0,7}[0-9])[A-Z0-9](?:-?[A-Z0-9]){6,19})(?![A-Za-z0-9])"
)
# Ids that no part number looks like: India's PAN, Mexico's CURP, Italy's tax code, Britain's NI number.
_NATIONAL = re.compile(
    r"[A-Z]{3}P[A-Z]\d{4}[A-Z]|[A-Z]{4}\d{6}[HM][A-Z]{5}[A-Z\d]\d|[A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]"
    r"|(?![A-F]{2})[A-Z]{2}\d{6}[A-D]"
)


def _find_lettered_id(text: str, at: int) -> Iterator[Span]:
    """Passports and licences such as E12345678 or C01X00T47, which only a cue can tell from a part number."""
    for found in _LETTERED.finditer(text, max(0, at - 24), at + 24):
        if not found.start() < at <= found.end() + 1 or not 2 <= sum(map(str.isdigit, found[0])) < len(
            found[0].replace("-", "")
        ):
            continue
        cues = NUMBER_CUES.before(text, found.start(), CUE_REACH) or NUMBER_CUES.after(
            text, found.end(), LATE_CUE_REACH
        )
        if is_inside_id(text, *found.span()):
            continue
        if _NATIONAL.fullmatch(found[0]):
            yield Span(*found.span(), "id")
        elif cues and cues[0].kind in ("passport", "id"):
            yield Span(*found.span(), cues[0].kind, cued=True)


_DIGIT_WORD = any_of(
    """zero oh one two three four five six seven eight nine double
    ноль нуль один два три четыре пять шесть семь восемь девять"""
)
_HAN_DIGIT = "[零〇一幺二三四五六七八九]"


def _is_not_counting(spelled: str) -> bool:
    return not re.search(r"(?i)one\W+two\W+three\W+four|один\W+два\W+три\W+четыре|一二三四", spelled)


_NUMBER_SIGN = r",? ?(?:№|номер|no?\.?|number)[: ]{0,2}"
_SERIES_AND_NUMBER = rf"(?i)(?<!\d)(?<!\d[.-])(?!19\d\d|202\d)\d\d ?\d\d{_NUMBER_SIGN}\d{{6}}(?!\d)"
_LAST_FOUR = r"(?i)(?: digits)? of (?:my |the |his |her )?(?:ssn|social)\D{1,20}(?P<value>\d{4})(?!\d)"
_SECURITY_CODE = r"""(?:["' :=：是为-]| is ){0,5}(?P<value>\d{3,4})(?!\d)"""
_SPELLED = rf"(?i)\b{_DIGIT_WORD}(?:[ ,-]{{1,3}}{_DIGIT_WORD}){{6,30}}\b"
_SPELLED_IN_HAN = f"{_HAN_DIGIT}(?: ?{_HAN_DIGIT}){{9,24}}"

RULES = (
    Rule(r"[^a-z0-9][a-z]{2}[0-9]{2}[ -]?[a-z0-9]{4}", _find_iban),
    Rule(
        r"(?-i:[A-Z][0-9]{3}-?[0-9]|[0-9][A-Z]{1,2}[0-9][0-9A-Z-]|[0-9]{6} ?[A-Z]|[A-Z]{2}[0-9]{2} [0-9]{4}"
        r"|[A-Z][0-9][A-Z]{5}|[0-9]{4} [0-9] ?[A-Z]{2})",
        _find_lettered_id,
    ),
    Rule(r"(?-i:[0-9] [А-Я]{2} [0-9])", _find_lettered_id),
    Rule("a-number", following(r"(?: is|:)? (?P<value>A-?\d[\d-]{7,11})", "id")),
    Rule(r"last (?:four|4)", following(_LAST_FOUR, "id")),
    # A Russian passport's series and number, with a word between them.
    Rule(rf"[0-9]{{2}}{_NUMBER_SIGN}[0-9]{{6}}", around(_SERIES_AND_NUMBER, "passport", 28, 2)),
    Rule("паспорт", following(r"[^\d\n.]{0,24}(?P<value>\d{6})(?![ -]?\d)", "passport")),
    # British National Insurance numbers.
    Rule(r"[0-9]{2} [0-9]{2} [0-9]{2} [a-d]", around(r"\b[A-Z]{2} \d\d \d\d \d\d [A-D]\b", "id", 14, 2)),
    Rule(
        "微信号|wechat id",
        following(r"[是为：: ]{0,3}(?:is )?(?P<value>[A-Za-z][A-Za-z_-]{1,18}\d[A-Za-z0-9_-]{0,18})", "id"),
    ),
    Rule(r"cv[vc]2?|security code|安全码", following(_SECURITY_CODE, "card")),
    Rule(rf"{_DIGIT_WORD}[ -]{_DIGIT_WORD}[ ,-]", around(_SPELLED, "passage", 120, 200, _is_not_counting)),
    Rule(f"{_HAN_DIGIT}{{5}}", around(_SPELLED_IN_HAN, "passage", 12, 48, _is_not_counting)),
)
