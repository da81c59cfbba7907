"""Street addresses in the Latin script, by their shape or after a cue.

Each pattern finds the heart of an address, and `address_extent` adds the rest. A town alone, or a street
without a number, is not an address.
"""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules.address_extent import address_end, address_start, whole
from tracetap_capture.scrub.spans import LOWER, UPPER, Finder, Rule, Span, any_of, around, following

_CAPITAL = rf"[{UPPER}][\w'’-]{{1,24}}"
_HOUSE = r"(?<![\w.:$-])(?<!\d,)(?:\d{1,6}[/-])?\d{1,6}[A-Za-z]?"
_QUANTITY = any_of(
    """% km m mi miles? min\\w* hours? days? years? times stunden? tage\\w* jahre\\w* uhr euros? horas? días
    dias años anos veces vezes metros heures? jours? ans fois h"""
)
_LAST_NUMBER = rf"\d{{1,5}}(?:/\d{{1,3}}){{0,2}}(?: ?[a-zA-Z](?![\w'’]))?(?!\w|[.,:]\d| ?{_QUANTITY}(?!\w))"

# English: the number comes first.

_STREETS = """Street St Road Rd Avenue Ave Boulevard Blvd Lane Ln Drive Dr Court Ct Place Pl Square Sq Terrace
    Way Close Crescent Cres Circle Cir Parkway Pkwy Highway Hwy Trail Gardens Grove Mews Row Walk Plaza Alley
    Hill Quay Broadway Parade Rise Loop Ridge Heights Wharf Esplanade Crossing Pike Turnpike Cove Bend Yard
    Hollow Green Marg Nagar"""
# These are ordinary words too, so the house number must have two digits.
_RARE_STREETS = "Run Pass Path Point Park Creek Landing Glen View Vale Fold Croft Chase Gate Meadows? Circuit"
_STREET = any_of(f"{_STREETS} {_STREETS.upper()} {_RARE_STREETS}")
_SMALL_STREET = any_of("street st road rd avenue ave boulevard blvd lane ln drive crescent terrace")
_NAME_WORD = rf"(?:{_CAPITAL}|[NSEW]{{1,2}}\.?|St\.|\d{{1,3}}(?i:st|nd|rd|th))"
_NOT_A_STREET_NAME = any_of(
    """the and per a an of on in to for is miles? lanes? way minutes? min hours? km [kmgt]b hard flash usb
    disk wheel test inch year day point more other by"""
)
_SMALL_WORD = rf"(?!{_NOT_A_STREET_NAME} )(?:[a-z]{{3,20}}|[nsew]|\d{{1,3}}(?:st|nd|rd|th))"
_NOT_A_HOUSE = r"(?<![Cc]hapter )(?<![Ss]ection )(?<![Ss]tep )(?<![Pp]art )(?<!Top )"
_NOT_A_HOUSE += r"(?!(?:(?<=\b[Tt]he )|(?<=\b[Ii]n )|(?<=\bsince ))(?:19|20)\d\d )"
_NUMBER_FIRST = (
    rf"(?=\d)(?!\d (?:\w+ ){{1,4}}{any_of(_RARE_STREETS)}\b(?!, [A-Z])){_NOT_A_HOUSE}{_HOUSE},? "
    r"(?![KMGT]B |Point |Year |Day |Inch |Wheel |Google |Hard |Flash |Supreme |District |Circuit )"
    rf"(?:(?:{_NAME_WORD} ){{1,4}}(?:{_STREET}|{_SMALL_STREET})"  # 12 W 4th Ave
    rf"|(?:{_SMALL_WORD} ){{1,3}}{_SMALL_STREET}(?! (?!thanks)[a-z]{{3,}}s\b)|Broadway)\b"  # 12 elm street
)
# Whatever stands between a house number and an apartment is a street.
_WITH_UNIT = (
    rf"{_HOUSE},? "
    r"(?:(?!(?:in|the|has|for|is|to|from) )[\w.'’-]{1,24} ){0,5}(?!in )[\w.'’-]{1,24}(?:,? |,?\n {0,8})"
    r"(?i:apt|suite|apartment)\.? ?#?\d{1,5}[A-Za-z]?\b"
)
_BOX = r"(?i)\b(?:(?:p\.? ?o\.?|(?:psc|unit) \d{1,5},?) box|postfach|apartado|caixa postal) \d{1,6}"
_MILITARY = r"(?i)(?:\bUS(?:S|NS|NV|CGC) \w+\s)?\b[ADF]PO A[AEP] \d{5}"
_CORNER = (
    rf"(?P<value>(?:\d{{1,5}} )?{_NAME_WORD}"
    rf"(?: (?:{_NAME_WORD}|\d{{1,4}}|[a-z]{{2,3}}(?<!and))\.?){{0,4}} (?:and|&) "
    rf"{_NAME_WORD}(?: {_NAME_WORD}){{0,2}})"
)
_INDIAN = (
    r"(?i:\b(?:flat|plot|house|h\.?|door|shop) ?no\.?:? ?|\bflat |\bblk )[A-Z]?-?\d[\w/-]{0,8}(?=, ?[A-Z0-9])"
    rf"|(?<![\w-])[A-Z]?-?\d[\w/-]{{0,6}}, (?:{_CAPITAL},? ){{0,5}}"
    r"(?:Sector[ -]\d+|Colony|Nagar|Vihar|Layout|Enclave)"
)

# German and its neighbours: the kind of street ends its name, and the number follows.

_ENDING = any_of(
    r"""stra(?:ss|ß)e str\.? weg gasse platz allee damm ufer chaussee steig pfad graben markt gatan vägen vej
    veien laan straat gracht katu"""
)
_NOT_GERMAN_STREET = (
    r"(?!(?i:\w*(?:arbeits|speicher|park|sitz|stell|steck|super|rück|lösungs|um|aus)(?:platz|markt|weg)))"
)
_NAME_FIRST = (
    rf"(?<![\w-]){_NOT_GERMAN_STREET}(?:[\w-]{{3,30}}(?<!sub)(?<!_)(?i:{_ENDING})(?<![a-z]str)"
    r"|[\w-]{3,30}str(?= \d+[a-z]?,? (?:in )?\d{5})"
    rf"|[\w-]{{3,30}}str(?=\.)\.|(?!D(?:er|ie|as|en|em) |Ein){_CAPITAL}(?<=e[rn]|.e) (?=[A-Z])(?i:{_ENDING})"
    rf"|{_CAPITAL}ring) ?(?:Nr\. ?)?{_LAST_NUMBER}"
)

# The Romance languages: the kind of street comes first, and the number on either side.

_OPENINGS = r"""rue avenue av\.? bd\.? boulevard impasse allée chemin quai place route calle c/ avenida
    avda\.? paseo plaza carrera diagonal transversal gran\svía
    cours square boul\. jr\. jalan rúa lieu-dit cra\.? camino carretera calzada ronda pasaje jirón
    rua r\. travessa alameda
    praça largo estrada rodovia via viale piazza corso ul\."""
_OPENING = rf"(?<![\w/.])(?i:{any_of(_OPENINGS)})"
_SURE_OPENING = r"(?<![\w/.])(?:rue|bd|boulevard|avenue|impasse|allée|chemin|calle|avenida|av\.|rua|travessa)"
_OF = r"(?:(?:d[eiuoa]\w{0,3}|l[aeo]s?) ){0,2}(?:[dl]['’])?"
_PROPER = rf"{_OF}(?:\d{{1,2}} (?:de )?)?{_CAPITAL}(?:\.? {_OF}{_CAPITAL}){{0,4}}"
_VERB = any_of(
    "hay há est es está esta estaba estava é fica tiene tem y e et a à às en em con com por que for is"
)
_ANY_CASE = rf"(?!{_VERB} )[{LOWER}'’-]{{2,20}}(?: (?!{_VERB} )[{LOWER}'’-]{{2,20}}){{0,3}}"
_NUMBER_SIGN = r",? (?:(?i:n\.?[º°o]?\.?|número|#) ?)?"
_NOT_ENGLISH = r"(?!via |(?i:place|route|square|cours) |Jr\. [A-Z]\w+ (?:19|20)\d\d)"
_ROMANCE = (
    rf"{_HOUSE}(?: bis| ter)?,? "
    rf"(?:(?!via |(?:place|route|square) (?!d)|cours d){_OPENING} {_PROPER}"
    rf"|{_SURE_OPENING} {_ANY_CASE})"  # 3 rue Cler
    rf"|{_NOT_ENGLISH}(?:{_OPENING} ?{_PROPER}|{_SURE_OPENING} {_ANY_CASE})"
    rf"{_NUMBER_SIGN}{_LAST_NUMBER}"  # Rua Augusta, 17
    rf"|{_OPENING} \d{{1,3}}[A-Za-z]?(?: [A-Z]\w+)? (?:#|No\.?) ?\d[\w-]*"  # Carrera 15 # 93-47
)

# A postcode that cannot be anything else, with a house number somewhere before it.

_STATE = any_of(
    """A[KLRZ] C[AOT] D[CE] FL GA HI I[ALN] K[SY] LA M[ADEINOST] N[CDEHJMVY] O[HKR] PA RI S[CD] T[NX] UT
    V[AT] W[AIVY]"""
)
_POSTCODE = re.compile(
    r"\b(?:[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d"  # Britain, Canada
    rf"|(?<=[a-zA-Z,] ){_STATE},? \d{{5}}|(?:NSW|VIC|QLD) \d{{4}})\b"  # The United States, Australia
)
_WITH_STATE = rf"(?!(?:19|20)\d\d ){_HOUSE}(?: {_NAME_WORD}){{1,4}},(?: {_CAPITAL}){{1,2}},? {_STATE}\b"
_CONTINENTAL = (
    rf"(?<!\w){_CAPITAL}(?: (?:de[mnr] |{_OF})(?:{_CAPITAL})){{0,3}}\.?,? \d{{1,4}}[a-z]?(?:, |,? ?\n *)"
    rf"(?:[A-Z]{{1,2}}-)?(?:\d{{5}}|\d{{4}}-\d{{3}}) {_CAPITAL}"
)


def _find_by_postcode(text: str, at: int) -> Iterator[Span]:
    found = _POSTCODE.search(text, max(0, at - 12), at + 2)
    if found and (start := address_start(text, found.start())) < found.start() - 6:
        yield Span(start, address_end(text, found.end()), "address")


_CUES = any_of(
    r"""address addr street (?:live|lives|living|lived|reside|resides|residing|located|home)\s(?:at|on)
    (?:ship|shipped|deliver|delivered|send|mail|taxi|moved)\s(?:it\s)?to adresse anschrift wohnen?\s wohnhaft
    ship_to my\splace livrer envío adr:;; \"line1 entrega lieferung livraison pata\s
    direcci[oó]n domicilio vivo\sen habite endere[cç]o morada moro\s"""
)
_FILLER = any_of(
    "jetzt an na no em is to est es é ist lautet in der au à en a o de entrega envío livraison c'est now"
)
_AFTER_CUE = (
    rf"""(?:_?(?:line)?_?[12])?["'*]{{0,2}}(?: ?{_FILLER}\b){{0,3}} ?[:=]?\**\s{{0,6}}["']?(?<![\w])"""
    r"(?<![Pp]lease address )(?<! to address )(?<!will address )(?<!bind address )"
    r"(?!\d+\.\d|0x|\d+ (?:[a-z]+ ){3}|\d+ ?[A-Z]{2}\b)"  # Not an IP address, memory or a quantity.
    rf"(?P<value>(?:[A-Z]-)?\d{{1,6}}[A-Za-z]?,? (?:\d+ |[a-z.]+ ){{0,2}}{_CAPITAL}"  # A number and a name,
    rf"|(?![A-Z]+\b(?<!SQ[NS]))(?:{_CAPITAL},? (?:[a-z.]{{1,4}} )?){{1,4}}"
    r"\d{1,4}[a-z]?\b"  # or a name and a number.
    r"(?![.:]\d| (?!street|in |and |piso|apt|depto)[a-z]))"
)
_POSTCODE_FIELD = (
    r"""["']?(?: is| ?[:=])? ?["']?"""
    r"(?P<value>\d{5}-\d{3,4}|\d{4}-\d{3}|\d{5,6}|[A-Z]{1,2}\d[A-Z\d]? ?\d[A-Z][A-Z\d])\b"
)

_HOUSE_NUMBER = re.compile(r"[0-9][a-zA-Z]?,? [^\W\d]|[ #º°.][0-9]")


def _near_a_digit(find: Finder) -> Finder:
    """Most mentions of a place or a route have no number near them, and that is quicker to see."""
    return lambda text, at: find(text, at) if _HOUSE_NUMBER.search(text, max(0, at - 56), at + 48) else ()


RULES = (
    Rule(
        rf" (?:(?-i:{_STREET})|{_SMALL_STREET})[ ,.;:!?)<\"'\t\r\n]",
        _near_a_digit(whole(around(_NUMBER_FIRST, "address", 70, 16))),
    ),
    Rule(rf"{_ENDING} ?[0-9]|{_ENDING} Nr|ring [0-9]", whole(around(_NAME_FIRST, "address", 48, 24))),
    Rule(
        rf"[\s\"'(:>,]{any_of(_OPENINGS)} |(?-i:C/[A-Z])",
        _near_a_digit(whole(around(_ROMANCE, "address", 28, 90))),
    ),
    Rule("[adf]po a[aep] [0-9]", whole(around(_MILITARY, "address", 48, 8))),
    Rule("corner of ", following(_CORNER, "address")),
    Rule(
        rf"(?-i:[a-z],? {_STATE}[^A-Za-z0-9_])", _near_a_digit(whole(around(_WITH_STATE, "address", 72, 2)))
    ),
    Rule(r"\s(?:apt\.?|suite|apartment) #?[0-9]", whole(around(_WITH_UNIT, "address", 90, 8))),
    Rule(r"(?: box|postfach|apartado|caixa postal) [0-9]", whole(around(_BOX, "address", 20, 8))),
    Rule(
        r"(?:flat|blk|no\.?|sector)[ -][a-z]?-?[0-9]|colony|nagar|vihar| layout,|enclave",
        whole(around(_INDIAN, "address", 80, 16)),
    ),
    Rule(r"(?-i:[0-9][A-Z]? [0-9][A-Z][A-Z0-9]|[A-Z][A-Z],? [0-9]{4}[0-9 ,.\n])", _find_by_postcode),
    Rule(
        r"[,\n] ?(?:[a-z]-)?[0-9]{4}(?:[0-9]|-[0-9]{3}) [^0-9]",
        whole(around(_CONTINENTAL, "address", 72, 30)),
    ),
    Rule(_CUES, whole(following(_AFTER_CUE, "address"))),
    Rule(r"zip.?code|post(?:al)?.?code|(?-i:CEP)", following(_POSTCODE_FIELD, "address")),
)
