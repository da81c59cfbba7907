"""Secrets assigned to a telling name, in code, a config, a connection string or JSON."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules.values import (
    NOT_A_VALUE,
    PASSWORD_WORD,
    is_code,
    is_password_like,
    is_stand_in,
    looks_random,
    trimmed,
)
from tracetap_capture.scrub.spans import HAN, MASK, Rule, Span, any_of, following

_SHORT_PASSWORD_WORD = any_of(
    "[^a-z]pass dbpass requirepass rootpw bindpw (?-i:[a-z]Pass|[A-Z]PASS)"
)  # In prose they are no cue.
_KEY_WORD = any_of(
    r"""(?:api|access|secret|private|app|auth|license|master|signing|encryption|account)[\s_-]?key
    secret token credentials? 密钥 秘钥 令牌 токен ключ schlüssel chave clé キー トークン"""
)

# From the end of the name to the end of the value.
_ASSIGNMENT = re.compile(
    rf"""(?x)
    (?i:[_-]?(?:[0-9]|id|old|new|prod|dev|test|value|base|confirm(?:ation)?))?
    (?: ["'`\]*]{{0,2}} [ \t]{{0,24}} (?::\ ?&?(?:str|[Ss]tring)\ ?(?==))?      # "] or a type, and then
        (?P<sign>:=|=>|={{1,3}}|[:：]) \*{{0,2}} [ \t]{{0,24}}                  # any language's sign
      | (?P<tag>(?:</t[dh]>\s{{0,24}}<td)?>) | ["']\ value=                       # XML and HTML
      | ["'],\ ?(?=["'][^"'\n]{{1,80}}["']\)) | \((?=["'])                      # set("a", "x"), setA("x")
      | \n\ {{1,16}}value:\                                                     # Kubernetes
    )
    (?: [bru]?(?P<quote>["'`]) (?!(?P=quote)) (?P<quoted>[^\n]{{1,256}}?) (?P=quote) (?![A-Za-z0-9])
      | (?P<bare>(?(tag)[^\s<]|[^\s"'`{HAN}，。；、（）{MASK}]){{1,256}}) )"""
)
_SETTING_END = re.compile(r"[ \t\r]{0,80}(?:\n|\Z|#)|[&;]\w[\w ]{0,24}=")
_PLAIN_NAME = re.compile(r"(?:(?<![\w.])[A-Z][A-Z0-9_]+(?<!\bPASS)(?<!\bPASSWORD)|--[a-z-]+|\w;[Pp]\w+)\Z")
_PLAIN_VALUE = re.compile(r"[a-z][a-z0-9_.-]*")
_OTHER_PASS = re.compile(
    r"(?i)(?:first|second|last|next|render|single|multi|forward|low|high|band)[_ -]?pass\Z"
)
_POOR_PASSWORD = re.compile(
    r"(?i)(?:(?:my|super|top|very|strong|secure|secret)[_-]?)+(?:secret|password)|secret"
)
# Under a key such as `password`: the code between two strings, a pattern, a message, or a variable's name.
_NOT_A_PASSWORD = re.compile(r"[\s),;+^].*|[A-Z][a-z]* \D*|\D*[^\x00-\x7f]\D*|[A-Z]+(?:_[A-Z]+)+")
_BOOKMARK = re.compile(r"(?i)(?:page|next|continuation|pagination|cursor|sync|resume)[_ -]?token\Z")
_NAME_OF_A_SECRET = re.compile(r"(?:[a-z]+/)+[a-z-]+\d{0,4}|[a-z-]+-(?:tls|cert|token-\w{5})\d?|[A-Z]+\d")
_KEY_OF_WORDS = re.compile(r"(?=.*[A-Z])[A-Za-z-]{12,}")
MIN_KEY_LENGTH = 6


def _value_of(found: re.Match[str]) -> tuple[int, str]:
    if found["quoted"]:
        return found.start("quoted"), found["quoted"]
    return found.start("bare"), trimmed(found["bare"])


def _find_password(text: str, at: int) -> Iterator[Span]:
    if not (found := _ASSIGNMENT.match(text, at)) or _OTHER_PASS.search(text, max(0, at - 12), at):
        return
    start, value = _value_of(found)
    if _POOR_PASSWORD.fullmatch(value):
        is_secret = bool(found["quoted"]) or _is_whole_setting(text, found, start + len(value))
    elif len(value) < 3 or NOT_A_VALUE.fullmatch(value) or is_stand_in(value):
        is_secret = False
    elif found["quoted"]:
        is_secret = is_password_like(value) or not _NOT_A_PASSWORD.fullmatch(value)
    elif len(value) >= 4 and _is_plain_text(text, at, found, value):
        is_secret = True
    elif is_code(value) or len(value) < 4:
        is_secret = False
    else:
        is_word = value[0].islower() and _is_whole_setting(text, found, start + len(value))
        is_secret = is_word or value.isdigit() or is_password_like(value) or looks_random(value)
    if is_secret:
        # A password that is a plain word is not followed through the text, where it is mostly that word.
        yield Span(start, start + len(value), "password", cued=not value.isalpha())


def _is_plain_text(text: str, at: int, found: re.Match[str], value: str) -> bool:
    """A shell's variable, a command's option and a connection string have no variable on the right."""
    is_spaced = text[found.end("sign")] == " " and found["sign"] == "="
    return (
        found["sign"] in ("=", ":")
        and not is_spaced
        and bool(_PLAIN_VALUE.fullmatch(value) and _PLAIN_NAME.search(text, max(0, at - 48), at))
        and not text.startswith((",", ")"), found.start("bare") + len(value))
    )


def _is_whole_setting(text: str, found: re.Match[str], end: int) -> bool:
    """As in `DB_PASSWORD=swordfish`. In `password = word` the word is a variable."""
    is_spaced = found["sign"] == "=" and text[found.end("sign")] == " "
    return bool(found["tag"] or _SETTING_END.match(text, end)) and not is_spaced


def _find_key(text: str, at: int) -> Iterator[Span]:
    if not (found := _ASSIGNMENT.match(text, at)) or _BOOKMARK.search(text, max(0, at - 20), at):
        return
    start, value = _value_of(found)
    if not found["quoted"] and "{" in value and "(" in value:  # Minified code.
        return
    is_token = text[at - 5 : at].lower() == "token"  # A lexer's or a model's token is a word.
    if len(value) < MIN_KEY_LENGTH or " " in value or _NAME_OF_A_SECRET.fullmatch(value):
        return
    is_of_words = found["quoted"] and not is_token and _KEY_OF_WORDS.fullmatch(value)
    is_random = looks_random(value) and not is_code(value)
    if is_password_like(value) or ((is_random or is_of_words) and not is_stand_in(value)):
        yield Span(start, start + len(value), "key", cued=True)


def _is_credential(value: str) -> bool:
    return is_password_like(value) or looks_random(value) or value.endswith("=")


RULES = (
    Rule(f"{PASSWORD_WORD}|{_SHORT_PASSWORD_WORD}", _find_password),
    Rule(_KEY_WORD, _find_key),
    Rule(
        r"authorization[\"']?[:=] ?[\"']?(?:basic|bearer|token) ",
        following(r"(?P<value>[A-Za-z0-9_+/=.~-]{6,}+)", "key", _is_credential),
    ),
)
