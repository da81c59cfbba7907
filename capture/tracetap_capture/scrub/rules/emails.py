"""Email addresses, plain or spelled so as to escape harvesters."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.spans import HAN, Rule, Span, around

MAX_LOCAL_PART = 128

_LETTER = "A-Za-z0-9À-ÖØ-öø-ɏͰ-ϿА-яЁё"
# Matched against the reversed text, to read leftward from the @.
_LOCAL_REVERSED = re.compile(rf"[{_LETTER}_+-](?:[{_LETTER}._%+'-]*[{_LETTER}_])?|[{HAN}]{{2,4}}")
_DOMAIN = re.compile(
    rf"(?:[{_LETTER}][{_LETTER}_-]{{0,62}}\.){{1,8}}(?P<top>xn--[a-z0-9]+|[A-Za-z]{{2,24}}|[а-я]{{2,8}})"
    r"(?![A-Za-z])"
)
# `logo@2x.png` is a file and `W@x.shape` a matrix product. No top-level domain is spelled like these.
_NOT_TOP_LEVEL = re.compile(
    r"png|jpe?g|gif|svg|webp|css|js|ts|json|html|txt|tgz|service|socket|timer|shape|weight|bias|mT|real"
    r"|imag|dot|transpose|reshape|view|sum|mean"
)
_STAND_IN = re.compile(
    r"(?i)(?:user(?:name)?|test|you|your[\w.-]*|name|e?mail|example|foo|admin|no-?reply|someone|info|support)"
    r"@(?:example\.(?:com|org|net)|(?:your|my)?(?:domain|company)\.com)"
)
_REMOTE_PATH = re.compile(r":[\w~/.-]*/")  # git@github.com:owner/repo
_URL_USER = re.compile(r"://[^\s/@]*\Z")  # The password rules take scheme://user:password@host.


def _find_email(text: str, at: int) -> Iterator[Span]:
    sign = at - 1
    if not (domain := _DOMAIN.match(text, at)) or _NOT_TOP_LEVEL.fullmatch(domain["top"]):
        return
    before = text[max(0, sign - MAX_LOCAL_PART) : sign]
    if not (local := _LOCAL_REVERSED.match(before[::-1])):
        return
    if local[0] == "tig" or _REMOTE_PATH.match(text, domain.end(), domain.end() + 80):
        return
    if _STAND_IN.fullmatch(text, sign - local.end(), domain.end()):
        return
    if not ((user := _URL_USER.search(before)) and ":" in user[0][1:]):
        yield Span(sign - local.end(), domain.end(), "email")


_OPEN, _CLOSE = r" ?[\[({<（【] ?", r" ?[\])}>）】] ?"
_LOCAL = r"(?<![A-Za-z0-9._+-])[A-Za-z0-9][A-Za-z0-9._+-]{0,63}"
_LABEL = r"[A-Za-z0-9][A-Za-z0-9-]{0,40}"
_MARKED_AT = rf"(?:{_OPEN}(?:at|@|собака){_CLOSE}| ?(?:собака|собачка|艾特) ?|_at_| @ ?|@ )"
_WORD_DOT = rf"(?:{_OPEN}(?:dot|\.|точка){_CLOSE}| (?:dot|точка) | ?点 ?)"
_DOT = rf"(?:{_WORD_DOT}|\.)"
_COMMON_TOP = r"(?:com|org|net|edu|gov|io|co|info|biz|me|ru|cn|uk|de|fr|us|ca|au|in|example)(?![A-Za-z0-9(])"
_PROVIDER = r"(?:gmail|googlemail|outlook|hotmail|yahoo|icloud|proton|protonmail|yandex|qq|163|126|foxmail)"
_SPELLED = (
    rf"(?i){_LOCAL}(?:{_WORD_DOT}{_LABEL}){{0,3}}(?:"
    rf"{_MARKED_AT}(?:{_LABEL}{_DOT}){{1,4}}{_COMMON_TOP}"
    # A bare "at" is ordinary English, so the rest must give the address away.
    rf"|(?: at |@)(?:{_LABEL}{_DOT}){{0,3}}{_LABEL}{_WORD_DOT}{_COMMON_TOP}"
    rf"|(?: at |#){_PROVIDER}\.{_COMMON_TOP}"
    rf"|@{_PROVIDER}(?![\w./-]))"
)
_SPELLED_TRIGGER = (
    r"[\[({<（【] ?(?:at|@|dot|собака) ?[\])}>）】]|собач?ка|艾特|_at_[a-z0-9]+\.|[a-z0-9] @ ?[a-z0-9]+\."
    rf"|[a-z0-9]@ [a-z0-9]| (?:dot|точка) [a-z]|点 ?(?:com|cn|net|org)"
    rf"|(?: at |#){_PROVIDER}\.|@{_PROVIDER}[^.]"
)

RULES = (
    Rule(r"[^\s\"'(]@", _find_email),
    Rule(_SPELLED_TRIGGER, around(_SPELLED, "email", before=120, after=100)),
)
