"""Passwords told in a sentence."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.names.lexicon import letter_of
from tracetap_capture.scrub.rules.values import (
    NOT_A_VALUE,
    PASSWORD_WORD,
    is_code,
    is_made_up,
    is_password_like,
    is_stand_in,
    trimmed,
)
from tracetap_capture.scrub.spans import DEVANAGARI, HAN, KANA, MASK, Rule, Span, any_of, around, following

REACH, REACH_BACK, NEXT_TO = 90, 72, 32  # Characters from the cue.
MAX_LENGTH = 64

_OPENING_QUOTE, _CLOSING_QUOTES = "[\"'`«“‘「]", tuple("\"'`»”’」")
# Chinese for cryptography, or part of a longer word or of a name in code.
_NOT_THE_WORD = re.compile(r"(?<=palabra clave)|[学_(=)@]|\.\w|(?<![码碼令ド号 ])s?+[A-Za-zа-я]")
_SENTENCE = re.compile(rf"(?:[^\n。।{MASK}]++|(?<=[:：])\n\n?)*")
# Most sentences about passwords hold none, and none of these characters.
_SIGN = re.compile(r"""[0-9!@#$%^&*+=~"'`«“‘「]""")
_IN_WORD = rf"""[^\s"'`«»“”‘’「」{HAN}{KANA}ー{DEVANAGARI}।，。；：、（）！？—{MASK}]"""
# A word in quotes, or with more in it than letters and a full stop.
_ODD_WORD = re.compile(
    rf"(?:(?<!{_IN_WORD})|(?=:))"
    rf"(?:(?<={_OPENING_QUOTE})|(?![A-Za-zа-яА-Я]*+[.,:?]?(?!{_IN_WORD}))){_IN_WORD}{{4,}}"
)
# What ties a cue to a value that would not stand out by itself: digits, or anything in quotes.
_LINK_WORD = any_of(
    """is was be to as now its it's это на был будет теперь такой стал ist lautet war auf es era a por est
    c'est était é para"""
)
_LINK = re.compile(
    rf"(?i)(?:\b{_LINK_WORD}|[:：=—–是为成了はをが]| -|\A)[\s:：]{{0,3}}(?P<quote>{_OPENING_QUOTE})?\Z"
)
# In `password=None, host="db01"` the cue is not about the host.
_OTHER_FIELD = re.compile(r"""[,;&{(]\s*["']?(?!(?:new|old|now|it)\b)[A-Za-z_]+["']? ?[:=] ?["']?\Z""")
_COUNTED = any_of("[位次个天年秒种条] times char bits bytes iter round users sec days раз симв итер")
_DIGITS = re.compile(rf"(?!(?:19|20)\d\d\b)\d{{4,20}}+(?!\d| ?{_COUNTED})")


def _find_after(text: str, at: int) -> Iterator[Span]:
    sentence = None if _NOT_THE_WORD.match(text, at) else _SENTENCE.match(text, at, at + REACH)
    if not sentence or not _SIGN.search(text, at, sentence.end() + NEXT_TO):
        return
    for word in _ODD_WORD.finditer(text, at, sentence.end() + MAX_LENGTH):
        if word.start() >= sentence.end():
            break
        value = word[0].lstrip(":=(*")
        start, value = word.end() - len(value), trimmed(value.removesuffix("**"))
        if _is_told(text, text[at:start], start, value):
            yield Span(start, start + len(value), "password", cued=True)


def _is_told(text: str, gap: str, start: int, value: str) -> bool:
    link = _LINK.search(gap, max(0, len(gap) - 12))
    is_near = link and len(gap) < NEXT_TO
    if value.isdigit():
        is_value = bool(is_near and _DIGITS.match(text, start))
    elif link and is_near and link["quote"] and _is_quotation(text, gap, start + len(value)):
        is_value = len(value) >= 4 and not (
            NOT_A_VALUE.fullmatch(value) or is_stand_in(value) or is_code(value)
        )
    else:
        is_value = bool(link or len(value) >= 8) and is_password_like(value)
    return is_value and not _OTHER_FIELD.search(gap)


def _is_quotation(text: str, gap: str, end: int) -> bool:
    """In prose. In `type="password" name="pin"` the quotes are code."""
    return text.startswith(_CLOSING_QUOTES, end) and not gap.startswith(_CLOSING_QUOTES) and "=" not in gap


_DIGIT_OR_SYMBOL = re.compile(r"[0-9!@#$%^&*]")
_BEFORE = re.compile(
    r"""(?ix) (?<![!#-&(-~]) (?P<value>[!#-&(-~]{6,40}+) ["'»”]? ,?
    (?: \ (?:is|was|as|for|a|--?|—)\ (?:[a-z'-]{1,12}\ ){0,4}          # hunter2x is my password
      | \ ?(?:这个?|就?是|作为|当作?|做)\w{0,8}
      | \ (?:[—–-]|это|как|в\ качестве)\ (?:[а-я-]{1,12}\ ){0,3} )
    (?:pass\w+|密码|口令|парол\w+) \Z"""
)


# "I changed it to hunter2x, but the password fails."
_VERB = any_of("to use used using tried typed entered на ввожу ввел ввела")
_EARLIER = re.compile(
    rf"""(?:\b{_VERB} |[成为用]|输入)["'«]?"""
    r"(?P<value>(?=[A-Za-z]*+[!#-&*+0-9@^_])[!#-&(-+0-~-]{8,40}+)[^.。\n]*\Z"
)


def _find_before(text: str, at: int) -> Iterator[Span]:
    floor = max(0, at - REACH_BACK)
    if not _DIGIT_OR_SYMBOL.search(text, floor, at):
        return
    found = _BEFORE.search(text, floor, at) or _EARLIER.search(text, floor, at)
    if found and is_password_like(found["value"]):
        yield Span(*found.span("value"), "password", cued=True)


# After "my password is", words that say something about the password and are not it.
_REMARK = any_of(
    r"""not no too so very really a an the in on at of for being about still now just only also always never
    already all way quite pretty more less that this it what where weak strong long short wrong right
    bad good safe secure insecure okay ok fine same old new gone lost blank empty set reset due known unknown
    hard easy simple complex unique correct incorrect valid invalid case enough something nothing kept sent
    shown hidden stolen forgotten written one both either like whatever whichever part here there
    mine yours ours ready free public private plain clear below above under with from by
    \w+al \w+ous \w+ful \w+less \w+ed \w+ing \w+ly \w+ble \w+ent \w+ive \w+[ao]ry"""
)
_OWN_PASSWORD = r"(?:my|our|the|his|her|wi-?fi|new|old|admin|root) pass(?:word|phrase|code) (?:is|was):? "
_FAMOUS_PHRASE = r"(?=correct horse)"
_PASSAGE = (
    rf"(?i)(?:{_FAMOUS_PHRASE}|(?!{_REMARK}\b))"
    r"(?P<value>[a-z][a-z-]{2,40}(?: [a-z-]{1,24}){0,11})(?=[.,;!?]?(?:\s|\Z))"
)
# The same in other languages, for one word that ends its clause.
_OWN_PASSWORD_ELSEWHERE = any_of(
    r"""mi\s(?:contraseña|clave)\ses mon\s(?:mot\sde\spasse|mdp),?\s(?:c')?est minha\ssenha\sé
    mein\s(?:pass|kenn)wort\sist (?:pass|kenn)wort\slautet пароль(?::|\s[—-]) кодовое\sслово:?"""
)
_REMARK_ELSEWHERE = any_of(
    r"""\w+(?:[ai]d[ao]s?|ble|vel|nte|ria|ect[ae]?|ret[ae]|ée?|aire|oire|ique|ig|lich|ый|ий|ой|ое|ен|ан|ел|[еи]т)
    (?:ge|ab|ver|un)\w+(?:en|t|er) segura débil corta larga mala buena nueva vieja misma otra esta
    fácil difícil
    forte? fraca curta longa boa ruim nova antiga mesma essa faux court long faible bon mauvais vide perdu
    falsch weg kurz lang sicher schwach leer neu alt korrekt"""
)
_ONE_WORD = (
    rf"(?i) (?!{_REMARK_ELSEWHERE}\b)(?P<value>[^\W\d_]{{5,30}})"
    r"(?=[.,;!]|\n|\Z| (?:y|et|e|und|и|pero|mais|mas|aber|но) )"
)
# A capital shows that the word is not part of the sentence.
_CHANGED_TO = r"(?P<value>[A-Z][a-z]{5,30})(?=[.,;!]|\n|\Z| (?:and|but|y|et|e) )"
_IN_QUOTES = r"""(?: is| was|:)? ["“«] ?(?P<value>[a-z0-9]+(?: [a-z0-9]+){2,7}) ?["”»]"""
_PIN_WORD = any_of(
    r"""\npin (?:upi|atm|card|sim)\spin zugangscode code\ssecret
    code\s(?:for|to)\sthe\s(?:lock|door|gate|safe|alarm)
    (?-i:\bPIN\b|_PIN|OTP) my\spin пин-?код 验证码 geheimzahl 認証コード ओटीपी पिन\s код\sиз\sсмс
    (?:verification|one-time|2fa|door|gate|alarm|access|backup)\scode"""
)
_PIN = (
    r"[^\d\n]{0,24}?(?:is|was|'s|ist|lautet|es|est|é|[:：=—是为は]|(?<=PIN)"
    r"|(?<=pin)|(?<=scode)|(?<=OTP)|(?<=पिन )|(?<=ओटीपी))"
    r"""[ "']{0,2}(?P<value>\d{4,8})(?!\d)"""
)

_PLAIN_WORD = re.compile(
    r"""(?i)(?:(?: [\w'-]{1,12}){0,4}?,? (?:is|was|to|ist|lautet|es|est|c'est|é|это|[—–-])"""
    r"(?: now| still| just)?:? "
    r"""| ?[:：是为は] ?|'s | )["'`«“]?(?P<value>[A-Za-z][A-Za-z.-]{4,60}[A-Za-z])(?![\w(=/@-])"""
)


_JOINED_WORDS = re.compile(
    r"(?: \w{1,12}){0,3} (?:is|ist|es|est|é) (?P<value>[a-z]{3,}_[a-z]{3,})(?=[.,]?(?:\n|\Z))"
)


def _find_plain_word(text: str, at: int) -> Iterator[Span]:
    """A password of letters alone stands out only because no dictionary has it."""
    found = _PLAIN_WORD.match(text, at)
    if found and is_made_up(found["value"]) and not is_code(found["value"]):
        yield Span(*found.span("value"), "password", cued=True)
    if (found := _JOINED_WORDS.match(text, at)) and not NOT_A_VALUE.fullmatch(found["value"]):
        yield Span(*found.span("value"), "password", cued=True)


# After a user's name, any word is the password: "login admin, password sunshine".
_USER_WORD = any_of("user(?:name)? login usuario usuário benutzer(?:name)? identifiant логин")
_AFTER_USER = (
    rf"(?i)[ :：]{{0,3}}(?!and |or |und |y |et |e |и )[\w.@-]{{2,40}}[,，; ]{{1,3}}"
    rf"(?:and )?{PASSWORD_WORD}[ :：]{{1,3}}"
    rf"(?!{_REMARK}\b)(?P<value>[a-zа-я]{{4,30}})(?=[.。]?(?:\n|\Z))"
)


def _is_no_keyword(word: str) -> bool:
    return not NOT_A_VALUE.fullmatch(word)


def _is_no_product(word: str) -> bool:
    return letter_of(word) not in "XP" and not re.fullmatch(_REMARK, word.lower())


# The way that people meet a password policy: Summer2024!, Maple#77. It needs no cue.
_BY_POLICY = (
    r"(?<![^\s\"'`(:=*«“"
    + HAN
    + KANA
    + r"])(?!(?i:happy|windows|issue|bug|order|ticket|case|invoice|item|room|step|task|build))"
    r"(?=\S{0,20}\d)(?:[A-Z][a-z]{0,2}@[a-z]{2,12}\d{2,4}!?|[A-Z][A-Za-z0-9]{2,20}"
    r"(?:(?<=[a-z]\d\d)[!#$]|(?<=[a-z]\d{4})[!#$@*]|(?<=[a-z])[!#$@&]\d{2,4}[!#$]?"
    r"|[!&][A-Za-z]{3,12}\d{0,4}|(?<=\d)[a-z]{1,12}!))"
    r"(?![^\s\"'`),;*»”。，" + HAN + KANA + r".]|\.\w)"
)

RULES = (
    Rule(PASSWORD_WORD, _find_plain_word),
    Rule(f"{_USER_WORD}[ :]|账号|用户名", following(_AFTER_USER, "password", _is_no_keyword)),
    # Mail providers issue passwords for apps as four groups of four letters.
    Rule(
        r"pass(?:word)?[\"']?[:=]",
        following(r""" ?["']?(?P<value>[a-z]{4}(?: [a-z]{4}){3})(?![\w ])""", "password"),
    ),
    Rule(
        r"[a-z][0-9]{2,4}[!#$@*]|[a-z][!#$@&][0-9]{2}|[a-z0-9][!&][a-z]{3}|[0-9][a-z]+!|@[a-z]+[0-9]{2}",
        around(_BY_POLICY, "password", 28, 20, is_password_like),
    ),
    Rule(PASSWORD_WORD, _find_after),
    Rule(r"[a-z] pass(?:word|phrase|code)|密码|口令| парол(?:ем|[ья])", _find_before),
    # A passphrase of plain words has no edge, so the rest of its clause goes.
    Rule(_OWN_PASSWORD, following(_PASSAGE, "passage")),
    Rule(_OWN_PASSWORD_ELSEWHERE, following(_ONE_WORD, "password", _is_no_keyword)),
    Rule(
        "(?:password to|contraseña a|senha para|mot de passe en) ",
        following(_CHANGED_TO, "password", _is_no_product),
    ),
    Rule("passphrase", following(_IN_QUOTES, "password")),
    Rule(_PIN_WORD, following(_PIN, "password")),
)
