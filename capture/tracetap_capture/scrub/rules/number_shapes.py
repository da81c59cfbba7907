"""The shapes that tell what a number is without a word around it."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tracetap_capture.scrub.rules import checksums
from tracetap_capture.scrub.spans import Check, Span

MIN_LENGTH = 9  # In characters, separators included.


class Shape(NamedTuple):
    kind: str
    pattern: str
    check: Check = bool
    sure: bool = True
    """If not, an order number or a quantity could look the same, and the words around it can say so."""


_CARD_START = r"(?=4|5[0-8]|2[2-7]|3[04-8]|6|1800|2131|8[16]00|9860)"
_BIRTH_DATE = r"(?:19|20)\d\d[ -]?(?:0[1-9]|1[0-2])[ -]?(?:0[1-9]|[12]\d|3[01])"
EXTENSION = r"(?: ?(?:x|ext\.?|доб\.?|转) ?\d{1,5})?"
_SHAPES = (
    # Chinese resident ids, then cards, then the ids of other countries.
    Shape("id", rf"[1-8]\d{{5}}[ -]?{_BIRTH_DATE}[ -]?\d{{3}}[\dXx]", checksums.chinese_id),
    Shape("id", rf"[1-6][1-7]\d{{4}}{_BIRTH_DATE}\d{{3}}[\dXx]", sure=False),
    Shape("card", _CARD_START + r"(?:\d{4}[ .–-]{1,3}){4}\d{3}", checksums.luhn),
    Shape("card", _CARD_START + r"(?:\d{4}[ .–-]{1,3}){3}\d{1,4}", checksums.luhn),
    Shape("card", _CARD_START + r"\d{4}[ -]\d{6}[ -]\d{4,5}", checksums.luhn),
    Shape(
        "card",
        _CARD_START + r"(?<! -)(?:\d{15,19}|(?:4|3[068])\d{12}|\d{6,8} \d{8,13})",
        checksums.luhn,
        sure=False,
    ),
    Shape("card", r"(?<!\d )(?:4\d|5[1-5]|62|22)\d\d(?:[ -]\d{4}){3}(?![ -]\d{4})", sure=False),
    Shape("account", r"4\d{4}810\d{12}"),  # Russia's, in roubles.
    Shape("id", r"\d{3}-\d{3}-\d{3}[ -]\d\d"),  # SNILS
    Shape("id", r"\d{3} \d{3} \d{3} \d\d", checksums.snils),
    Shape("id", r"(?!000)\d{3}-\d\d-\d{4}"),  # SSN
    Shape("id", r"\d{3}\.\d{3}\.\d{3}-\d\d|\d\d?\.\d{3}\.\d{3}-[\dKX]"),  # Brazil's and Chile's
    Shape("id", r"756\.\d{4}\.\d{4}\.\d\d|[12] \d\d [01]\d \d\d \d{3} \d{3}(?: \d\d)?"),  # Swiss, French
    Shape("id", r"(?!000|9)\d{3} \d\d \d{4}(?! \d)", sure=False),
    Shape("passport", r"(?!19|20[0-3])\d\d ?\d\d \d{6}(?! \d)", sure=False),  # Russia's series and number.
    # With a country code.
    Shape(
        "phone",
        r"\(?\+(?!\d{8,9}(?![\d ().-]\d|\d))(?: (?=\d{1,3}[ (-]))?[1-9](?:[ ()（）.–-]{0,3}\d){7,14}"
        + EXTENSION,
    ),
    Shape("phone", r"00[1-9]\d{0,2}[ -](?:[ ()-]{0,2}\d){8,12}" + EXTENSION),
    # North America.
    Shape("phone", r"(?:1[ -]?)?[(（]\d{3}[)）][ -]?\d{3}[ .–-]?\d{4}" + EXTENSION),
    Shape("phone", r"(?:1[ .-])?\d{3}(?:[–-][2-9]\d\d[–-]|\.\d{3}\.)\d{4}" + EXTENSION, sure=False),
    Shape("phone", r"(?<!\d )(?:1 )?[2-9]\d\d \d{3}[ -]\d{4}(?! \d)", sure=False),
    # Russia.
    Shape("phone", r"(?:[78][ -]?)?\(\d{3,5}\)[ -]?\d{1,3}[ -]?\d\d[ -]?\d\d"),
    Shape("phone", r"(?:[78][ -]?)?[3489]\d\d[ -]\d{3}[ -]\d\d[ -]\d\d"),
    Shape("phone", r"[78][ -][3489]\d\d[ -]?\d{3}[ -]?\d{4}"),
    Shape("phone", r"[78] ?9\d{9}", sure=False),
    # China.
    Shape("phone", r"(?:86[ -]?)?1[3-9]\d[ .-]\d{4}[ .-]?\d{4}"),
    Shape("phone", r"(?:(?:00)?86[ -]?)?1[3-9]\d{9}", sure=False),
    # A trunk zero and an area code, as in China, Britain and most of Europe.
    Shape("phone", r"[(（]0\d{1,4}[)）][ -]?\d{3,4}[ -]?\d{3,4}|0[1-9]\d{1,2}[—-]\d{7,8}", sure=False),
    Shape(
        "phone",
        r"0[1-9]\d{0,3}(?:(?:[ -]| ?/ ?)\d{2,8})(?:[ -]\d{2,8}){0,3}",
        lambda digits: 10 <= len(digits) <= 12,
        sure=False,
    ),
    Shape("phone", r"0[1-9](?:\.\d\d){4}|07\d{9}", sure=False),
    Shape(
        "phone", r"0[789]0\d{8}|(?<!\d )[6-9]\d{4}[ -]\d{5}(?![ -]\d)|\d\d 9\d{4}-\d{4}", sure=False
    ),  # Japan, India, Brazil
    Shape("phone", r"\(\d\d\) ?\d{3,5}-\d{3,4}"),  # Brazil, Hungary and others.
    Shape("id", r"\d{12}", checksums.personal_inn, sure=False),  # Last, since a checksum is all it has.
)
_SHAPE_START = r"(?<![0-9+])(?<![0-9][.-])"
_SHAPE_END = r"(?!\d|\.\d{1,2}(?!\d))"
_COMPILED = [(shape, re.compile(f"(?:{shape.pattern}){_SHAPE_END}", re.ASCII)) for shape in _SHAPES]
# All shapes as one pattern, to pass quickly over a run that has none. Its last group tells which came first.
_ANY_SHAPE = re.compile(
    rf"(?=[0-9(（+]){_SHAPE_START}(?:{'|'.join(f'(?:{shape.pattern})()' for shape in _SHAPES)}){_SHAPE_END}",
    re.ASCII,
)
_SEPARATOR = re.compile(r"[^0-9A-Za-z]")


def find_shapes(
    text: str, at: int, end: int, accept: Callable[[str, int, int, Shape], bool]
) -> Iterator[Span]:
    """One run of digits can hold several numbers: a card and its expiry date, or two phones."""
    while end - at >= MIN_LENGTH and (first := _ANY_SHAPE.search(text, at, end + 1)):
        at = first.start() + 1
        for shape, pattern in _COMPILED[(first.lastindex or 1) - 1 :]:
            found = pattern.match(text, first.start())
            if found and shape.check(_SEPARATOR.sub("", found[0])) and accept(text, *found.span(), shape):
                yield Span(*found.span(), shape.kind)
                at = found.end()
                break
