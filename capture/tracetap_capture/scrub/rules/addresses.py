"""Street addresses, by their shape or after a cue. A city, or a street without a number, is not one."""

import re

from tracetap_capture.scrub.spans import HAN, MASK, Rule, any_of, around, following

# English, and the languages that share its alphabet.

_STREET = any_of(
    """Street St Road Rd Avenue Ave Boulevard Blvd Lane Ln Drive Dr Court Ct Place Pl Square Sq Terrace
    Way Close Crescent Circle Parkway Pkwy Highway Hwy Trail Gardens Grove Mews Row Walk Plaza Alley Hill
    Quay Broadway"""
)
_STREET_IN_ANY_CASE = any_of("street road avenue boulevard lane ave blvd")
_STREET_ENDING = any_of(r"stra(?:ss|ß)e str\. weg gasse platz allee gatan vägen vej veien laan straat katu")
_STREET_OPENING = any_of(r"[Rr]ue Via Viale Piazza Calle Avenida Avda\. Rua Paseo [Aa]venue Boulevard ul\.")

_CAPITAL = r"[A-ZÀ-ÞĀ-Ž][\w'’-]{1,24}"
_UNIT_WORD = r"(?i:apt|apartment|suite|ste|unit|flat|floor|fl|room|bldg|building)"
_UNIT = rf"(?:{_UNIT_WORD}\.? ?#?|#)(?:\d{{1,5}}[A-Za-z]?|[A-Z]\d{{0,4}})\b"
_POSTCODE = r"(?:\d{4,5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d)\b"
_JOINT = r"(?:,? |,?\n {0,8})"
_HOUSE = rf"(?<![\w.,:$-])(?=[0-9AFSU])(?:{_UNIT},? )?(?:\d{{1,6}}[ /-])?\d{{1,6}}[A-Za-z]?,? "
# The town goes too when a postcode shows where it ends.
_TAIL = rf"(?:\.?{_JOINT}{_UNIT}){{0,2}}(?:\.?(?:{_JOINT}{_CAPITAL}){{1,5}}{_JOINT}{_POSTCODE})?"

_NAME_WORD = rf"(?:{_CAPITAL}|[NSEW]{{1,2}}\.?|St\.|\d{{1,3}}(?:st|nd|rd|th))"
_SMALL_WORD = r"(?!(?:the|and|per|miles?|lanes?|way) )[a-z]{3,20}"
_NUMBER_FIRST = (
    rf"{_HOUSE}(?:(?:{_NAME_WORD} ){{1,4}}(?:{_STREET}|(?i:{_STREET_IN_ANY_CASE}))"  # 12 W 4th Ave
    rf"|(?:{_SMALL_WORD} ){{1,2}}(?:street|avenue|road))\b"  # 12 elm street
    rf"(?: (?:[NS][EW]|North|South|East|West)\b)?{_TAIL}"
)
_ROMANCE = (
    rf"{_STREET_OPENING} (?:(?:d[eiuoa]\w{{0,3}}|l[ae]s?) ){{0,2}}(?:[dl]')?{_CAPITAL}(?: {_CAPITAL}){{0,3}}"
)
_CONTINENTAL = (
    rf"(?<!\w)(?:{_HOUSE})?(?:(?:{_CAPITAL} ?)?(?i:{_STREET_ENDING})|{_ROMANCE},?)"
    rf" \d{{1,4}}[a-z]?\b{_TAIL}"  # Lindenstraße 4, Via dei Mille 17
    rf"|{_HOUSE}{_ROMANCE}{_TAIL}"  # 33 rue de Provence
)
# Whatever stands between a house number and an apartment is a street.
_WITH_UNIT = (
    rf"{_HOUSE}(?:[\w.'’-]{{1,24}} ){{0,5}}[\w.'’-]{{1,24}}{_JOINT}(?=(?i:apt|suite|apartment)){_UNIT}{_TAIL}"
)
_BOX = rf"(?i:\b(?:p\.? ?o\.?|(?:psc|unit) \d{{1,5}},?) box) \d{{1,6}}{_TAIL}"

_CUES = any_of(
    r"""(?:home|my|new|our|her|his|street|postal|mailing|billing|shipping|delivery)[\s_]?address
    (?-i:Address) [\s"']address["']?: (?:live|lives|living|lived|reside|resides|residing)\s(?:at|on)
    (?:ship|shipped|deliver|delivered|taxi)\s(?:it\s)?to"""
)
_AFTER_CUE = (
    r"""(?:_?(?:line)?_?[12])?["']?(?: is| to)?:?\s{1,6}["']?"""
    r"(?!\d+\.\d|0x|\d+ (?:[a-z]+ ){3}|\d+ ?[A-Z]{2}\b)"  # Not an IP address, memory or a quantity.
    rf"(?P<value>(?:\d{{1,6}}[A-Za-z]?,? (?:\d+ |[a-z.]+ ){{0,2}}{_CAPITAL}"  # A number and a name,
    rf"|(?:{_CAPITAL} (?:[a-z.]{{1,4}} )?){{1,3}}\d{{1,4}}\b"  # or a name and a number,
    r"(?![.:]\d| (?!street|in |and )[a-z]))"
    rf"(?:,? (?:{_CAPITAL}|\d[\w-]{{0,9}})|(?<=Apt)\.){{0,10}})"  # and all names and numbers that follow.
)

_LATIN_RULES = (
    Rule(rf" (?:(?-i:{_STREET})|{_STREET_IN_ANY_CASE})\b", around(_NUMBER_FIRST, "address", 90, 120)),
    Rule(rf"{_STREET_ENDING} [0-9]|\b(?-i:{_STREET_OPENING}) ", around(_CONTINENTAL, "address", 48, 140)),
    Rule(r"\s(?:apt\.?|suite|apartment) #?[0-9]", around(_WITH_UNIT, "address", 90, 100)),
    Rule(r" box [0-9]", around(_BOX, "address", 20, 100)),
    Rule(_CUES, following(_AFTER_CUE, "address")),
)

# Chinese: from the street or the estate to the door.

_NUMERAL = "一二三四五六七八九十百零"
_COUNT = rf"(?:[A-Z]?\d{{1,5}}(?:-\d{{1,5}})?|[A-Z]|[{_NUMERAL}]{{1,5}}) ?"
_PLACE_NAME = rf"(?:(?![在到是往至住址于去给的了从省市区县])[{HAN}]){{1,8}}"  # Words do not end in a space.
_ESTATE = any_of("小区 公寓 花园 家园 大厦 广场 新村 社区 中心 [苑园村府庭城湾里]")
_DOOR_WORD = any_of("号楼 号院 单元 [号號栋棟幢座楼层室弄组户房]")
_CHINESE = (
    rf"{_PLACE_NAME}(?:(?:[路街道巷]|胡同)(?:[东南西北中]?段|[甲乙])? ?{_COUNT}(?:[号號](?![线線])|弄)"
    rf"|{_ESTATE}(?:{_COUNT}[期区])? ?{_COUNT}(?:号楼|[栋棟幢组]|单元|[座号](?=\d)))"
    rf"(?:[ ，,]?[{HAN}A-Z]{{0,12}}?{_COUNT}{_DOOR_WORD}){{0,6}}(?:\d{{3,4}}(?!\d))?"
)
_CHINESE_TRIGGER = (
    rf"[路街道巷同段甲乙村] ?[0-9{_NUMERAL}-]+ ?[号號弄组]"
    rf"|[0-9A-Z{_NUMERAL}] ?(?:号楼|[栋棟幢]|单元|[座号][0-9])"
)
_CHINESE_AFTER_CUE = rf"""["']?[是为在：: ]{{0,3}}["']?(?P<value>[{HAN}][{HAN}A-Za-z0-9#-]{{4,60}})"""


def _is_chinese_address(value: str) -> bool:
    return bool(re.search(r"[路街巷村区苑园厦].*\d+(?:[号栋幢室楼-]|单元)", value))


_CHINESE_RULES = (
    Rule(_CHINESE_TRIGGER, around(_CHINESE, "address", 24, 72)),
    Rule("地址|住址|住在|家住|寄到|送到|寄往", following(_CHINESE_AFTER_CUE, "address", _is_chinese_address)),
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
_SMALL_NAME = r"[а-я]{4,20}(?=,? (?:д\b|дом|\d+,? кв\.? ?\d))"
_ADJECTIVE = rf"{_NAME}(?:(?<=[иыо]й)|(?<=ая|ом|ую))"
_NUMBER = r"\d{1,4}(?:[а-яА-Я](?![а-я.]))?(?:/\d{1,3})?"
_DATE_OR_UNIT = any_of("янв фев мар апр ма[яй] июн июл авг сен окт ноя дек год лет чел тыс км мин час")
_RUSSIAN_HOUSE = rf"(?:(?:д\.?|дом[еа]?) ?(?:№ ?)?)?{_NUMBER}(?![\d:]|[.,]\d| {_DATE_OR_UNIT})"
_FLAT_WORD = any_of("корп(?:ус)? к стр(?:оение)? кв(?:артир[аеуы])? оф(?:ис)? под(?:ъезд)? эт(?:аж)? комн?")
_FLAT = rf"(?:,? ?{_FLAT_WORD}\.? ?{_NUMBER}|-\d{{1,4}})"
_RUSSIAN = (
    rf"(?<!\w)(?:(?:(?i:{_RUSSIAN_STREET}) ?(?:{_NAME}|{_SMALL_NAME})"  # ул. Гагарина, д. 1
    rf"|{_ADJECTIVE} {_RUSSIAN_STREET}),? {_RUSSIAN_HOUSE}"  # Ленинский проспект 3
    rf"|{_NAME},? {_RUSSIAN_HOUSE}(?=,? ?(?:кв\.? ?\d|квартира|корп)))"  # Гагарина 1, кв. 2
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
    Rule(f"(?-i:{_RUSSIAN_TRIGGER})", around(_RUSSIAN, "address", 72, 120)),
    Rule("адрес|живу |проживаю|прописан", following(_RUSSIAN_AFTER_CUE, "address", _is_russian_address)),
)

RULES = (*_LATIN_RULES, *_CHINESE_RULES, *_RUSSIAN_RULES)
