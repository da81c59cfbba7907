"""Telling a secret from what else stands next to the word "password": code, prose and stand-ins."""

import re

from tracetap_capture.scrub.names.lexicon import UNKNOWN, letter_of
from tracetap_capture.scrub.spans import any_of

SAMPLE = 48  # Characters of a long token that decide for all of it.

_SCRAMBLE = re.compile(r"[0-9][A-Za-z]|[A-Za-z][0-9]|[a-z][A-Z](?![a-z]{2})|[A-Z]{2}[a-z](?![a-z])|[0-9]{6}")
_WORD = re.compile(r"[A-Z](?:[b-df-hj-np-tv-z]?[aeiouy][a-z]+|[a-z]{3,})")
_DIGITS = re.compile(r"[0-9]+")
_FILLER = re.compile(r"xxxxx|\*\*\*|\.\.\.|…|your[_ -]|_here\b|-here\b|redacted|placeholder|你的|您的|ваш")

# Where a value will go, or where it comes from.
_REFERENCE = re.compile(
    r"""(?x) \$[A-Z_][A-Z_0-9]*\Z | \$[a-z_]+(?:[A-Z][a-z]+)*\Z | \$[{(] | %[A-Z_]+%\Z | %[sr(]\S{0,20}\Z
    | \{[\w.\[\]{ $]*\}*\Z | \{\{ | <[\w -]*>?\Z | \[[A-Za-z_ ]*\]\Z
    | !(?:vault|secret|Ref|Sub|env|ENV)\Z | (?:required|nullable|sometimes)\| | \[\d*\]\w | Test[A-Z_] | \w+:`
    | [a-z]+:// | (?:~|\.\.?)?/(?:[a-z._]+/|\^)"""
)
_CODE = re.compile(
    r"""(?x) [*&!]{0,2} (?: [A-Za-z_]\w*+ (?:(?:\.|->|::)[A-Za-z_]\w*+)*+ [(\[<]   # a call or an index
    | [A-Za-z_]\w*+ (?:(?:\.|->|::)[A-Za-z_]\w*+)++ \W* \Z                         # an attribute
    | _*[A-Za-z][a-z0-9]*+ (?:_[a-z][a-z0-9]*+)++ \W* \Z | [A-Z][A-Z0-9]*+ (?:_[A-Z0-9]++)++ \Z
    | [a-z_]++= | --?[a-z][a-z-]*+ (?:=|\Z) | [rbfu]{1,2}["'] )"""
)
# Words with digits in them that come up wherever passwords are discussed.
_TECHNICAL = re.compile(
    r"""(?ix) (?: sha|md|aes|rsa|utf|base|argon|pbkdf|bcrypt|hmac|ed|x|oauth|wpa|tls|ssl|pkcs|rfc|cve|iso|ora
    |nist|sp|fips|http|ipv|win|windows|ubuntu|centos|debian|macos|ios|iphone|android|office|python|java|php
    |mysql|postgres|sqlite|psycopg|urllib|oracle|u?int|float|latin|ntlmv|saml|scram-sha|v|arg|param|user|str
    ) [-_ ]? [0-9][0-9.]* (?:[-_+]?[0-9]{0,4}[a-z]{1,6}[0-9]*|-[0-9]+|-[a-z]+ed)? \Z
    | (?:pbkdf2|hmac|scram|aes|rsa|ecdh?e?|chacha20)
      (?:[-_](?:hmac|rsa|gcm|cbc|poly1305|(?:sha|aes)[0-9]*|[0-9]+)){1,6} \Z
    | (?-i:[A-Z]{2,8}-[0-9-]+\Z) | 1password | \#[0-9a-f]{6}\Z | 0x[0-9a-f]+\Z
    | [0-9.]+(?:[-+–][0-9]*)?-?(?:char|digit|bit|byte|day|min|hour|word|factor|step|[а-я])
    | [a-z_]*(?:password|passwd|pwd|key|token|secret)[0-2]?\Z | a-z"""
)
_SYMBOL_INSIDE = re.compile(r"[!@#$%^&*+=?~]\w|[a-z][A-Z].*[!@#$%^&*]|[@#$%^&]\Z")
_LETTERS = re.compile(r"[A-Za-z][a-z.-]{5,60}|(?:[A-Z][a-z]{2,}-?){2,}")
_PRODUCT = re.compile(
    r"(?i)[a-z]+(?:ed|able|[^aeiou][eo]r|ing|tion|less|ly|[ai]d[ao]s?|era|ung)\Z"
    r"|[bs]crypt|argon|keychain|keyring|bitwarden|lastpass|keepass|hardcod|plaintext"
)
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+(?:\.[a-z]{2,})+\Z")
_NEXT_PARAMETER = re.compile(r"[&;][A-Za-z_][\w ]{1,24}=|</")

PASSWORD_WORD = any_of(
    r"""pass(?:word|wort|wd|phrase|code) pwd \bpw\b _pw psk 密码 密碼 口令 парол(?:ем|[ьяюеи]) пасс\s kennwort
    code\swi-?fi contrase(?:ñ|n)a \bclave\b mot[\s_]de[\s_]passe \bmdp\b senha palavra.passe
    パスワード 暗証番号 पासवर्ड"""
)
# What a config or a signature has in a password's place.
NOT_A_VALUE = re.compile(
    r"""(?ix) none|null|nil|true|false|yes|no|on|off|undefined|str|string|bytes|int|bool|any|text|varchar
    |optional|required|self|this|await|new|lambda|input|hidden|empty|unknown|value|object|callable|ignore
    |[^\d!@#]*(?:pass(?:word|wort|wd|phrase)|pwd|secret|token|credential|парол|密码|kennwort|contraseña|senha
    |パスワード)[^\d!@#]*"""
)


def trimmed(word: str) -> str:
    """Without the punctuation of the sentence or the code around it."""
    word = _NEXT_PARAMETER.split(word, maxsplit=1)[0].rstrip(".,;:?")
    return word if {"(", "[", "{"} & set(word) else word.rstrip(")]}.,;")


def looks_random(token: str) -> bool:
    """Whether letters, digits and cases change too often for a word or an identifier."""
    token = token[:SAMPLE]
    if len(_SCRAMBLE.findall(token)) < max(3, len(token) // 8) or len(set(token)) < 6 or has_filler(token):
        return False
    return not is_wordy(token) or len(_DIGITS.findall(token)) > 1


def has_filler(token: str) -> bool:
    return bool(_FILLER.search(token[:SAMPLE].lower()))


def is_wordy(token: str) -> bool:
    """As xmlSecOpenSSLAppPkcs12Load is."""
    words = _WORD.findall(token, 0, SAMPLE)
    share = len("".join(words)) / min(len(token), SAMPLE)
    return share >= (0.5 if len(words) >= 3 else 0.6) and len(words) >= 2


def is_stand_in(value: str) -> bool:
    """Such as `${DB_PASSWORD}`, `<password>` or `your-key-here`."""
    return bool(_REFERENCE.match(value) or has_filler(value)) or not any(map(str.isalnum, value))


def is_code(value: str) -> bool:
    """A call, an attribute or a variable, unless it is a random password that looks like one by chance."""
    code = _CODE.match(value)
    return code is not None and not any(map(looks_random, code[0].split(".")))


def is_made_up(word: str) -> bool:
    """Words run together or joined by dashes, as in `bluemonday` and `purple-monkey-dishwasher`."""
    if not _LETTERS.fullmatch(word) or NOT_A_VALUE.fullmatch(word) or _PRODUCT.match(word):
        return False
    return word.count("-") + word.count(".") > 1 or (
        word.isalpha() and letter_of(word) in (UNKNOWN, "R", "g")
    )


def is_password_like(word: str) -> bool:
    """Letters mixed with digits or symbols, as in no ordinary word."""
    is_mixed = any(map(str.isdigit, word)) or _SYMBOL_INSIDE.search(word)
    if not (len(word) >= 5 and is_mixed and any(map(str.isalpha, word))):
        return False
    return not (is_stand_in(word) or is_code(word) or _TECHNICAL.match(word) or _EMAIL.match(word))
