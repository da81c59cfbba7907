"""Private keys, and wallets' recovery phrases."""

import re
from collections.abc import Iterator

from tracetap_capture.scrub.spans import Rule, Span, any_of, following

MAX_KEY = 16_000  # Characters between BEGIN and END. An RSA key of 8,192 bits has 6,400.

# A key's lines may be indented, quoted, joined with + or run together, so all up to the END line goes.
_ARMOURED = re.compile(r"(?s)\s*+(?P<value>.{32,}?)(?<!\s)\s*+-{2,5} ?END [A-Z0-9 ]{0,30}PRIVATE KEY")
_UNFINISHED = re.compile(
    r"""\s*+(?P<value>(?:[\s"',+>#]{0,40}(?:[A-Za-z0-9+/=]{12,}+|[A-Za-z-]{4,20}: [^\n"]{1,80}))++"""
    r"(?:\s?[A-Za-z0-9+/=]{1,15}(?![^\n]))?)"
)
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{12}")


def _find_private_key(text: str, at: int) -> Iterator[Span]:
    at -= 1  # The trigger reads one character past the dashes.
    if not _KEY_MATERIAL.search(text, at, at + 200):
        return  # Code that only looks for the BEGIN line.
    next_key = text.find("BEGIN ", at, at + MAX_KEY)
    limit = next_key if next_key > 0 else at + MAX_KEY
    if found := _ARMOURED.match(text, at, limit) or _UNFINISHED.match(text, at):
        yield Span(*found.span("value"), "private_key")


# The base64 of how a key starts when its armour is missing: PKCS#1, PKCS#8, EC, Ed25519, OpenSSH, and of
# the BEGIN line itself, as Kubernetes stores it.
_BARE_KEY = any_of(
    r"""MII[A-Za-z0-9+/]{3}IBAAK MII[A-Za-z0-9+/]{3}IBADAN MHcCAQEEI MIGHAgEAMB MC4CAQAwBQYDK2V
    b3BlbnNzaC1rZXktdjE LS0tLS1CRUdJTiB(?:SU0EgUFJJVkFUR|QUklWQVRF|FQyBQUklWQVRF|PUEVOU1NI)"""
)
_BARE_KEY_TEXT = re.compile(rf"{_BARE_KEY}[A-Za-z0-9+/=]*+(?:\s++[A-Za-z0-9+/=]{{16,}}+)*+")


def _find_bare_key(text: str, at: int) -> Iterator[Span]:
    opening = _BARE_KEY_TEXT.search(text, max(0, at - 32), at)
    if opening and (found := _BARE_KEY_TEXT.match(text, opening.start())) and len(found[0]) >= 48:
        yield Span(*found.span(), "private_key")


_RECOVERY_CUES = any_of(
    r"""(?:seed|recovery|backup|secret|wallet)[\s_](?:phrase|words) mnemonic 助记词 сид.фраз мнемони"""
)
_RECOVERY_WORDS = (
    r"[^\n]{0,40}?(?:[:：=是\n—-]| is| are)[ \n\"']{0,3}(?P<value>[a-z]{3,8}(?:,? [a-z]{3,8}){11,23})\b"
)

RULES = (
    Rule(r"BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)? ?-+[^-]", _find_private_key),
    Rule(_BARE_KEY, _find_bare_key),
    # PuTTY's format.
    Rule(
        r"Private-Lines: [0-9]+\s",
        following(r"(?P<value>[A-Za-z0-9+/=\s]{16,6000})\sPrivate-MAC", "private_key"),
    ),
    Rule(_RECOVERY_CUES, following(_RECOVERY_WORDS, "passage", lambda words: " the " not in words)),
)
