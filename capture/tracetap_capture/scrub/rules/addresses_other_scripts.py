"""Street addresses in Chinese, Japanese, Russian and Hindi."""

import re

from tracetap_capture.scrub.rules.address_extent import whole
from tracetap_capture.scrub.spans import DEVANAGARI, HAN, MASK, Rule, any_of, around, following

# Chinese: from the province to the door.

_NUMERAL = "一二三四五六七八九十百零"
_COUNT = rf"(?:[A-Z]?\d{{1,5}}(?:-\d{{1,5}})?|[A-Z]|[{_NUMERAL}]{{1,5}}) ?"
_PLACE_NAME = rf"(?:(?![在到是往至住址于去给的了从省市区县])[{HAN}]){{1,8}}"  # Words do not end in a space.
_ESTATE = any_of("小区 公寓 花园 家园 大厦 广场 新村 社区 中心 [苑园村府庭城湾里]")
_DOOR_WORD = any_of("号楼 号院 单元 [号號巷栋棟幢座楼樓层室弄组户房]")
_CHINESE = (
    rf"(?:{_PLACE_NAME}[省市区县]){{0,4}}"
    rf"{_PLACE_NAME}(?:(?:[路街道巷]|胡同)(?:[东南西北中]?段|[甲乙])? ?{_COUNT}(?:[号號](?![线線])|[弄巷])"
    rf"|{_ESTATE}(?:{_COUNT}[期区])? ?{_COUNT}(?:号楼|[栋棟幢组]|单元|[座号](?=\d)))"
    rf"(?:[ ，,]?[{HAN}A-Z]{{0,12}}?{_COUNT}{_DOOR_WORD}){{0,6}}(?:\d{{3,4}}(?!\d))?"
)
_CHINESE_TRIGGER = (
    rf"[路街道巷同段甲乙村] ?[0-9{_NUMERAL}-]+ ?[号號弄巷组]"
    rf"|[0-9A-Z{_NUMERAL}] ?(?:号楼|[栋棟幢]|单元|[座号][0-9])"
)
_CHINESE_AFTER_CUE = rf"""["']?[是为在：: ]{{0,3}}["']?(?P<value>[{HAN}][{HAN}A-Za-z0-9#-]{{4,60}})"""


def _is_chinese_address(value: str) -> bool:
    return bool(
        re.search(r"[路街道巷村区苑园厦].*\d+(?:[号栋幢室楼-]|单元)|[市区县].*[路街道苑园厦].*\d", value)
    )


_CHINESE_RULES = (
    Rule(_CHINESE_TRIGGER, around(_CHINESE, "address", 36, 72)),
    Rule(
        "地址|住址|住在|家住|我住|我家在|寄到|送到|寄往",
        following(_CHINESE_AFTER_CUE, "address", _is_chinese_address),
    ),
)

# Russian.

_RUSSIAN_STREET = any_of(
    r"""ул[.\s] улиц[аеыу] проспект[еау]? просп\. пр-к?т\.? пр\. переул(?:ок|ке|ка) пер\. бульвар[еа]? б-р
    шоссе набережн(?:ая|ой|ую) наб\. площад[ьи] пл\. проезд[еа]? микрорайон[еа]? мкр\.? алле[яе] тракт[еа]?"""
)
# The same without first letters, which come in two cases: a trigger that minds case compiles far sooner.
_RUSSIAN_TRIGGER = any_of(
    r"""[Уу]л[.\s] лиц[аеыу]\s росп р-к?т [Пп]р\. ереул [Пп]ер\. ульвар б-р оссе абережн наб\. лощад пл\.
    роезд икрорайон мкр лле[яе] ракт кв\.?\s?[0-9] квартира\s[0-9]"""
)
_NAME = r"(?:\d{1,3}(?:-[а-я]{1,2}| лет)? )?[А-ЯЁ][\w.-]{1,24}(?: [А-ЯЁ][\w-]{1,24}){0,2}"
_SMALL_NAME = r"[а-я]{4,20}(?=,? (?:д\b|дом|\d+[а-я]?,? (?:кв|корп)\.? ?\d))"
_ADJECTIVE = rf"{_NAME}(?:(?<=[иыо]й)|(?<=ая|ом|ую))"
_NUMBER = r"\d{1,4}(?:[а-яА-Я](?![а-я.]))?(?:/\d{1,3})?"
_DATE_OR_UNIT = any_of("янв фев мар апр ма[яй] июн июл авг сен окт ноя дек год лет чел тыс км мин час")
_RUSSIAN_HOUSE = rf"(?:(?:д\.?|дом[еа]?) ?(?:№ ?)?)?{_NUMBER}(?![\d:]|[.,]\d| {_DATE_OR_UNIT})"
_FLAT_WORD = any_of("корп(?:ус)? к стр(?:оение)? кв(?:артир[аеуы])? оф(?:ис)? под(?:ъезд)? эт(?:аж)? комн?")
_FLAT = rf"(?:,? ?{_FLAT_WORD}\.? ?{_NUMBER}|-\d{{1,4}})"
_RUSSIAN = (
    rf"(?<!\w)(?:(?:г\. ?)?[А-ЯЁ][\w-]{{2,24}}, )?"
    rf"(?:(?:(?i:{_RUSSIAN_STREET}) ?(?:{_NAME}|{_SMALL_NAME})"  # ул. Гагарина, д. 1
    rf"|{_ADJECTIVE} {_RUSSIAN_STREET}),? {_RUSSIAN_HOUSE}"  # Ленинский проспект 3
    rf"|(?:{_NAME}|{_SMALL_NAME}),? {_RUSSIAN_HOUSE}(?=,? ?(?:кв\.? ?\d|квартира|корп)))"  # Гагарина 1, кв. 2
    rf"{_FLAT}{{0,4}}"
)
_RUSSIAN_AFTER_CUE = (
    r"""[а-я ]{0,16}["']?[: —]{1,3}["']?"""
    rf"""(?P<value>(?:г\. ?)?[А-ЯЁ][^\n"\d;!?{MASK}]{{3,48}}{_RUSSIAN_HOUSE}{_FLAT}{{0,4}})"""
)


def _is_russian_address(value: str) -> bool:
    """And not a sentence that happens to reach a number."""
    return not re.search(r"[a-zA-Z]|(?: [а-я]{3,}){2}|[а-я]{5}\. ", value)


_RUSSIAN_RULES = (
    Rule(f"(?-i:{_RUSSIAN_TRIGGER})", whole(around(_RUSSIAN, "address", 72, 120))),
    # A town, a street without its kind, and a house with its flat: Самара, Вольская 71-9.
    Rule(
        "(?-i:ая|ова|ина) [0-9]+-[0-9]",
        around(rf"[А-Я][а-я-]{{2,20}}, {_NAME} \d{{1,3}}-\d{{1,3}}\b", "address", 60, 4),
    ),
    Rule(
        "адрес|живу |проживаю|прописан", whole(following(_RUSSIAN_AFTER_CUE, "address", _is_russian_address))
    ),
)

# Japanese: from the postcode or the prefecture to the room. Blocks have numbers, and streets have no names.

_JAPANESE_PLACE = f"[{HAN}々ヶケノァ-ヺー]"
_BLOCK = rf"[\d{_NUMERAL}]{{1,4}}"
_JAPANESE = (
    rf"(?:〒? ?\d{{3}}-\d{{4}}\s?)?(?:{_JAPANESE_PLACE}{{1,12}}|さいたま|つくば|いわき)[都道府県市区町村郡] ?"
    rf"(?:{_JAPANESE_PLACE}|[がのつ](?=[{HAN}])|みなとみらい|\d{{1,2}}条){{1,20}}? ?"
    rf"(?:{_BLOCK}(?:丁目|番地?)(?:[-の]?\d{{1,4}}(?:番地?|号)?){{0,3}}|\d{{1,4}}(?:[-ー]\d{{1,4}}){{1,3}})"
    rf"(?:[ 、]?(?:{_JAPANESE_PLACE}|[A-Za-z]){{1,20}} ?\d{{1,4}}(?:号室?|階|F)?| \d{{3,4}}(?:号室?)?)?"
)
_JAPANESE_RULES = (
    Rule(r"丁目|番地|[\x{3041}-\x{9fff}] ?[0-9]+[-ー][0-9]", around(_JAPANESE, "address", 48, 48)),
    Rule("〒", following(r" ?(?P<value>\d{3}-?\d{4})", "address")),
)

# Hindi.

_HINDI_STREET = any_of("मार्ग रोड नगर गली कॉलोनी विहार चौक सेक्टर अपार्टमेंट मोहल्ला बाग़? एन्क्लेव सोसाइटी")
_HINDI_HOUSE = any_of("मकान फ़?्लैट प्लॉट हाउस")
_HINDI_NUMBER = r"(?:[A-Z]-?|बी-|ए-|सी-)?\d[\w/-]{0,7}"
_HINDI = (
    rf"{_HINDI_HOUSE} (?:(?:नंबर|नं\.?|संख्या) ?)?{_HINDI_NUMBER}(?=,| [{DEVANAGARI}]+ {_HINDI_STREET})"
    rf"|(?<![\w-]){_HINDI_NUMBER},? (?:(?!(?:से|में|को|पर|के|बजे) )[{DEVANAGARI}.]+,? ){{0,4}}{_HINDI_STREET}"
)
_HINDI_RULES = (Rule(f"(?-i:{_HINDI_STREET}|{_HINDI_HOUSE})", whole(around(_HINDI, "address", 72, 48))),)

RULES = (*_CHINESE_RULES, *_RUSSIAN_RULES, *_JAPANESE_RULES, *_HINDI_RULES)
