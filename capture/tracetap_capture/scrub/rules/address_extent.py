"""Extend the part of an address that a rule recognised to its flat, district, town and postcode."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.names.lexicon import PLAIN_WORDS, letter_of
from tracetap_capture.scrub.spans import DEVANAGARI, Finder, Span, any_of

MAX_WORDS, REACH = 18, 140

_UNIT = re.compile(
    any_of(
        r"""apt apartment suite ste unit flat floor fl room bldg building block blk plot house door h\.?no no
        sector phase near opp behind cross main stage
        og eg stock etage whg wohnung links rechts hinterhaus top nr
        piso puerta pta izq izda izquierda dcha derecha der bajo ático depto dpto apto int interior col
        colonia esc oficina local c\.?p barrio urb n\.?[º°]?
        bis ter bât bat bâtiment appt app étage escalier cedex résidence
        ap apartamento bloco bl casa sala andar esq dto dt lote quadra bairro cep conj centro
        г гор город обл область край р-н район пос с д дом кв корп к стр оф подъезд этаж индекс"""
    ),
    re.IGNORECASE,
)
_PARTICLE = re.compile(r"d[aeo]s?|del?|du|l[ae]s?|los|el|am|an|der|im|upon|on|sur|en|à|in|em|of|[-–/#]")
_NOT_PART = re.compile(
    any_of(
        r"""i i'm i'll it it's my we and but please can could thanks phone tel mobile cell email e-mail mail
        dob ssn contact attn order tracking name date from to call is was ich bitte telefon teléfono telefone
        téléphone merci gracias cpf dni тел телефон получатель (?:mon|tues|wednes|thurs|fri|satur|sun)day
        है हैं था पर में को से पे और का की के भेज\w* मेरा मेरी फोन फ़ोन मोबाइल पता कृपया रहत\S* यह पार्सल"""
    ),
    re.IGNORECASE,
)
_BUILDING = re.compile(
    any_of(
        """house cottage farm lodge court mansions? apartments? towers? residency heights enclave society lane
        road street close way nagar colony marg vihar résidence edificio edifício"""
    ),
    re.IGNORECASE,
)
_WORD = rf"[\w{DEVANAGARI}#°](?:[\w{DEVANAGARI}°]|['’/-](?=\w)|\.(?=[º°ª]|No))*+|[-–/]"
# A full stop continues the address only after an abbreviation.
_STEP = re.compile(rf"(?P<joint>\.?(?:, ?| {{1,2}}|,? ?\r?\n,?[ \t]{{0,12}})|\.|;|/)(?P<word>{_WORD})")
_ABBREVIATION = re.compile(r"(?i)(?<!\w)(?:\w|st|rd|ave?|dr|ln|blvd|str|ct|pl|hwy|ул|пр)\Z")
_POSTAL_LINE = re.compile(
    r"(?i:apt|suite|unit|flat|floor)\b|\d{4,5}(?:-\d{3})? [^\W\d]"
    r"|[^\W\d][^\n\d:=]{0,40}(?:\d{4,6}(?:-\d{3,4})?|[A-Z]\d[A-Z\d]? ?\d[A-Z][A-Z\d])(?![^\n,.?\" ])"
)
# After an indent or a comma, a line of a few capitalised words is a town or a country.
_TOWN_LINE = re.compile(r"(?:(?:de |am |la )?[^\W\da-z][\w'’-]* ?){1,4}(?:\d{4,6})?(?![^\n,.?\"])")
_STATE_AND_ZIP = re.compile(r"(?:[adf]po )?[a-z]{2} \d{5}\b")
_POSTCODE = re.compile(r"\d{4,6}(?:-\d{3})?")
_TOKENS = re.compile(_WORD)


def _belongs(word: str, previous: str) -> bool:
    if _NOT_PART.fullmatch(word):
        return False
    if any(map(str.isdigit, word)):
        return len(word) <= 10
    if not word.islower() or _UNIT.fullmatch(word):
        return True
    if len(word) == 2 and previous.isalpha() and letter_of(word) not in PLAIN_WORDS:  # A state.
        return True
    # In lower case, only a town: a known one, or whatever follows a postcode.
    letter = letter_of(word)
    return letter in "Lb" or (len(word) > 3 and (letter in "?RSsP" or bool(_POSTCODE.fullmatch(previous))))


def _continues_below(text: str, step: re.Match[str]) -> bool:
    if _POSTAL_LINE.match(text, step.start("word")):
        return True
    if not (line := _TOWN_LINE.match(text, step.start("word"))):
        return False
    is_indented = not step["joint"].endswith("\n")
    return is_indented or letter_of(line[0].strip()) in "Lb" or text.startswith("\n,", line.end())


def address_end(text: str, end: int) -> int:
    at, previous = end, (_TOKENS.findall(text, max(0, end - 12), end) or [""])[-1]
    for _ in range(MAX_WORDS):
        if not (step := _STEP.match(text, at)):
            break
        joint, word = step["joint"], step["word"]
        is_abbreviated = _UNIT.fullmatch(previous) or _ABBREVIATION.search(previous)
        if joint[0] == "." and not (is_abbreviated and (joint != ". " or letter_of(word) != "X")):
            break
        if "\n" in joint and not _continues_below(text, step):
            break
        if state := _STATE_AND_ZIP.match(text, step.start("word")):
            at, end, previous = state.end(), state.end(), "0"
            continue
        is_link = _PARTICLE.fullmatch(word)
        if (
            _PARTICLE.fullmatch(previous)
            and previous.isalpha()
            and letter_of(word) in PLAIN_WORDS
            and word.islower()
            and not is_link
        ):
            break
        if not (is_link or _belongs(word, previous)):
            break
        at, previous = step.end(), word
        end = end if is_link else at
    return end


def address_start(text: str, start: int) -> int:
    """Back to the farthest house number, flat or building. A name before that is not part of the address."""
    at, segment_is_building = start, False
    for token in list(_TOKENS.finditer(text, max(0, start - REACH), start))[:-MAX_WORDS:-1]:
        word, joint = token[0], text[token.end() : at]
        is_unit = bool(_UNIT.fullmatch(word))
        if (
            joint.strip(" ,\r\n") not in ("", "." * bool(is_unit or _ABBREVIATION.search(word)))
            or len(joint) > 14
        ):
            break
        if joint.count("\n") > 1 or not (_belongs(word, "") or _PARTICLE.fullmatch(word)):
            break
        at = token.start()
        segment_is_building = bool(_BUILDING.fullmatch(word)) or (segment_is_building and joint == " ")
        is_number = len(word) <= 7 and any(map(str.isdigit, word))
        if is_number or (segment_is_building and word.istitle()) or (is_unit and start - token.end() <= 2):
            start = at
    return start


def whole(find: Finder) -> Finder:
    def find_whole(text: str, at: int) -> Iterator[Span]:
        for span in find(text, at):
            yield span._replace(start=address_start(text, span.start), end=address_end(text, span.end))

    return find_whole
