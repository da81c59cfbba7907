"""Passwords and other secrets after their name: assigned in code or a config, or told in a sentence."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.rules.values import is_code, is_password_like, is_stand_in, looks_random
from tracetap_capture.scrub.spans import HAN, MASK, Rule, Span, any_of, following

REACH, REACH_BACK = 90, 72  # Characters of a sentence that are read after the cue, and before it.

_PASSWORD = any_of(
    """pass(?:word|wort|wd|phrase|code) [^a-z]pwd? [a-z]pwd [^a-z]psk 密码 密碼 口令 парол(?:ем|[ьяюеи])"""
)
_SHORT_PASSWORD = r"(?:[^a-z]pass|dbpass|requirepass|(?-i:[a-z]Pass))"  # A cue only as a field's name.
_KEY = any_of(
    r"""(?:api|access|secret|private|app|auth|license|master|signing|encryption|account|subscription)[\s_-]?key
    secret token credentials? 密钥 秘钥 令牌 токен ключ"""
)

# From the cue to its value: `_2"] = `, `": `, `: str = `, `>` in XML, `", "` in a call, `**: ` in Markdown.
_ASSIGNMENT = re.compile(
    rf"""(?x) (?i:[_-]?(?:[0-9]|id|old|new|prod|dev|test|value|base|confirm(?:ation)?))? (?:
        ["'`\]*]{{0,2}} [ \t]{{0,24}} (?::\ ?&?(?:str|[Ss]tring)\ ?(?==))?
        (?P<sign>:=|=>|={{1,3}}|[:：]) \*{{0,2}} [ \t]{{0,24}}
        | (?P<tag>>) | ["'],\ ?(?=["'][^"'\n]{{1,80}}["']\)) | \((?=["'])
        | ["']\ value= | \n\ {{1,16}}value:\ )
    (?: [bru]?(?P<quote>["'`])(?P<quoted>(?:(?!(?P=quote))[^\n]){{1,256}})(?P=quote)
      | (?P<bare>(?(tag)[^\s<]|[^\s"'`{HAN}，。；、（）{MASK}]){{1,256}}) )"""
)
_NEXT_PARAMETER = re.compile(r"[&;][A-Za-z_][\w ]{1,24}=|</")
_LINE_END = re.compile(r"[ \t\r]*(?:\n|\Z|#)")
# What a config or a signature has in a password's place.
_NOT_A_VALUE = re.compile(
    r"""(?ix) none|null|nil|true|false|yes|no|on|off|undefined|str|string|bytes|int|bool|any|text|varchar
    |optional|required|self|this|await|new|lambda|input|hidden|empty|unknown|value|object|callable|ignore
    |.*(?:pass(?:word|wd|phrase)|pwd|secret|token|credential|парол|密码)\D*"""
)
_BOOKMARK = re.compile(r"(?i)(?:page|next|continuation|pagination|cursor|sync|resume)[_ -]?token\Z")
_COMMON_PASSWORD = re.compile(r"(?:my|super|top)?secret(?:password)?")


def _trimmed(word: str) -> str:
    """Without the punctuation of the sentence or the code around it."""
    word = _NEXT_PARAMETER.split(word, maxsplit=1)[0].rstrip(".,;:?")
    while word.endswith((")", "]", "}")) and not {"(", "[", "{"} & set(word):
        word = word[:-1].rstrip(".,;")
    return word


def _find_assigned_password(text: str, at: int) -> Iterator[Span]:
    if not (found := _ASSIGNMENT.match(text, at)):
        return
    if value := found["quoted"]:
        is_label = _NOT_A_VALUE.fullmatch(value) or (" " in value and (value[0] == " " or value[0].isupper()))
        is_secret = len(value) >= 3 and not is_label and not is_stand_in(value) and not _is_prose(value)
    else:
        value = _trimmed(found["bare"])
        is_secret = is_password_like(value) or _is_plain_setting(text, found, value)
    if is_secret or _COMMON_PASSWORD.fullmatch(value):
        start = found.start("quoted" if found["quoted"] else "bare")
        yield Span(start, start + len(value), "password", cued=not value.isalpha())


def _is_prose(value: str) -> bool:
    """A message, a variable's name or a pattern, under a key such as `password`."""
    is_foreign = not value.isascii() and not any(map(str.isdigit, value))
    return is_foreign or value.startswith("^") or ("_" in value and is_code(value) and value.isupper())


def _is_plain_setting(text: str, found: re.Match[str], value: str) -> bool:
    """`DB_PASSWORD=swordfish` or `password: 123456`, but not `password = word` or `password: str`."""
    if len(value) < 4 or _NOT_A_VALUE.fullmatch(value) or is_stand_in(value) or is_code(value):
        return False
    if value.isdigit() or looks_random(value):
        return True
    is_spaced = found["sign"] == "=" and text[found.end("sign")] == " "
    is_alone = found["tag"] or _LINE_END.match(text, found.start("bare") + len(value))
    return bool(is_alone) and not is_spaced and value.isascii() and value[0].islower()


def _find_assigned_key(text: str, at: int) -> Iterator[Span]:
    if not (found := _ASSIGNMENT.match(text, at)):
        return
    value = found["quoted"] or _trimmed(found["bare"])
    is_token = text[at - 5 : at].lower() == "token"  # Also a lexer's or a model's, which is short.
    if _BOOKMARK.search(text, max(0, at - 20), at):
        return
    if len(value) < (12 if is_token else 8) or " " in value or is_stand_in(value):
        return
    is_wordy = (
        not is_token
        and found["quoted"]
        and len(value) >= 12
        and value.isascii()
        and "_" not in value
        and not value.islower()
    )
    if (
        is_password_like(value)
        or (looks_random(value) and not is_code(value))
        or (is_wordy and "." not in value)
    ):
        start = found.start("quoted" if found["quoted"] else "bare")
        yield Span(start, start + len(value), "key", cued=True)


_IN_WORD = rf"""[^\s"'`«»“”‘’「」{HAN}，。；：、（）！？—{MASK}]"""
# A word in quotes, or with more in it than letters and a full stop.
_WORD = re.compile(
    rf"""(?:(?<!{_IN_WORD})|(?=:))(?:(?<=["'`«“‘「])|(?![A-Za-zа-яА-Я]*+[.,:?]?(?!{_IN_WORD}))){_IN_WORD}{{4,}}"""
)
_NOT_THE_WORD = re.compile(
    r"[学_(=)@]|\.\w|(?<![码碼令])s?+[A-Za-zа-я]"
)  # Cryptography, or part of a name in code.
_SIGN = re.compile(r"""[0-9!@#$%^&*+=~"'`«“‘「]""")
_SENTENCE = re.compile(rf"(?:[^\n。{MASK}]++|(?<=[:：])\n\n?)*")
# What links a cue to a value that would not stand out by itself: digits, or anything in quotes.
_LINK = re.compile(
    r"""(?ix)(?: \b(?:is|was|be|to|as|now|its|it's|это|на|был|будет|теперь|такой|стал)
    | [:：=—–是为成了] | \ - | \A )
    [\s:：]{0,3} (?P<quote>["'`«“‘「])? \Z"""
)
_CLOSING_QUOTES = tuple("\"'`»”’」")
_COUNTED = re.compile(
    r" ?(?:[位次个天年秒种条]|times|char|bits|bytes|iter|round|users|sec|days|раз|симв|итер)"
)
_YEAR = re.compile(r"(?:19|20)\d\d")


def _find_told_password(text: str, at: int) -> Iterator[Span]:
    if _NOT_THE_WORD.match(text, at):
        return
    sentence = _SENTENCE.match(text, at, at + REACH)
    end = sentence.end() if sentence else at
    # Most sentences about passwords hold none, and have no sign that one would have.
    words = _WORD.finditer(text, at, end + 64) if _SIGN.search(text, at, end + 16) else ()
    for word in words:
        if word.start() >= end:
            break
        lead = len(word[0]) - len(word[0].lstrip(":=(*"))
        start, value = word.start() + lead, _trimmed(word[0][lead:].removesuffix("**"))
        if _is_told(text, text[at:start], start, value):
            yield Span(start, start + len(value), "password", cued=True)
    yield from _password_before(text, at)


def _is_told(text: str, gap: str, start: int, value: str) -> bool:
    end = start + len(value)
    if not (link := _LINK.search(gap, max(0, len(gap) - 12) if gap.strip() else 0)):
        return len(value) >= 8 and is_password_like(value) and not _is_other_field(gap)
    if _is_other_field(gap):
        return False
    if value.isdigit():
        return (
            4 <= len(value) <= 20
            and len(gap) < 32
            and not (_COUNTED.match(text, end) or _YEAR.fullmatch(value))
        )
    is_quoted = (
        link["quote"] and text.startswith(_CLOSING_QUOTES, end) and not gap.startswith(_CLOSING_QUOTES)
    )
    if is_quoted and len(value) >= 4 and len(gap) < 32 and "=" not in gap:
        return not (_NOT_A_VALUE.fullmatch(value) or is_stand_in(value) or is_code(value))
    return is_password_like(value)


_OTHER_FIELD = re.compile(r"""[,;&{(]\s*["']?(?!(?:new|old|now|it)\b)[A-Za-z_]+["']? ?[:=] ?["']?\Z""")


def _is_other_field(gap: str) -> bool:
    """In `password=None, host="db01"` the cue is not about the host."""
    return bool(_OTHER_FIELD.search(gap))


# "hunter2x is my password", "hunter2x 这个密码", "hunter2x — мой пароль".
_BEFORE = re.compile(
    r"""(?ix) (?<![!#-&(-~]) (?P<value>[!#-&(-~]{6,40}+) ["'»”]? ,?
    (?: \ (?:is|was|as|for|(?:--?|—)(?:\ that's|\ that\ is)?|a)\ (?:[a-z'-]{1,12}\ ){0,4}
      | \ ?(?:这个?|就?是|作为|当作?|做)[\w]{0,8}
      | \ (?:[—–-]|это|как|в\ качестве)\ (?:[а-я-]{1,12}\ ){0,3} )
    (?:pass\w+|密码|口令|парол\w+) \Z"""
)


def _password_before(text: str, at: int) -> Iterator[Span]:
    floor = max(0, at - REACH_BACK)
    found = _SIGN.search(text, floor, at) and _BEFORE.search(text, floor, at)
    if found and is_password_like(found["value"]):
        yield Span(*found.span("value"), "password", cued=True)


# After "my password is", words that say something about the password and are not it.
_REMARK = any_of(
    r"""not no too so very really a an the in on at of for being about still now just only also always never
    already all way quite pretty more less at that this it what where weak strong long short wrong right
    bad good safe secure insecure okay ok fine same old new gone lost blank empty set reset due known unknown
    hard easy simple complex unique correct incorrect valid invalid case enough something nothing kept sent
    shown hidden stolen forgotten written one both either like
    \w+ed \w+ing \w+ly \w+ble \w+ent \w+ive \w+[ao]ry"""
)
_OWN_PASSWORD = r"(?:my|our|the|his|her|wi-?fi|new|admin|root) pass(?:word|phrase|code) is:? "
_LONG_PHRASE = r"(?=correct \w+ \w+ \w+(?:[.,\n]|\Z))(?!correct (?:but|and|or|so|as|in|on|for|because)\b)"
_PASSAGE = (
    rf"(?i)(?:{_LONG_PHRASE}|(?!{_REMARK}\b))"
    r"(?P<value>[a-z][a-z-]{2,40}(?: [a-z-]{1,24}){0,11})(?=[.,;!?]?(?:\s|\Z))"
)
_PIN = r"""[^\d\n]{0,24}?(?:is|was|[:：=—是为])[ "']{0,2}(?P<value>\d{4,8})(?!\d)"""

RULES = (
    Rule(f"{_PASSWORD}|{_SHORT_PASSWORD}", _find_assigned_password),
    Rule(_KEY, _find_assigned_key),
    Rule(_PASSWORD, _find_told_password),
    # A passphrase of plain words has no edge, so the rest of its clause goes.
    Rule(_OWN_PASSWORD, following(_PASSAGE, "passage")),
    Rule(
        r"(?-i:PIN)|my pin|пин-?код|验证码|(?:verification|one-time|2fa|door) code|код из смс",
        following(_PIN, "password"),
    ),
)
