"""Finding a few top-level members of a large JSON object without parsing all of it.

Parsing a megabyte takes over a millisecond, during which every stream on the event loop waits. So each key
is found by a text search. It is at the top level if the body, cut at that key, still parses as an object.
Only the shorter side of the cut is parsed, and clients put their options before or after the prompt.
In a large body, a key with a letter written as an escape is not found. No JSON library writes one so.
"""

import json
import re
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import orjson
from ahocorasick_rs import BytesAhoCorasick

from tracetap_capture.dialects.untrusted_json import Object, UnreadableError, parse_object

VERIFY_UP_TO_BYTES = 32 * 2**10  # For a body this small, the result is checked against a whole parse.
MAX_VALUE_BYTES = 4096
MAX_MATCHES = 500  # Of one key, at any level and in strings too.
MAX_PARSED_BYTES = 4 * 2**20  # For all keys together.
MAX_PARSED_MARKS = 200_000  # Commas and opening brackets, which bound the number of values.

_SEARCH_BYTES = 64 * 2**10
_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
_COLON = re.compile(rb"\s*:\s*")
_OBJECT_END = re.compile(rb"[^,{\s]\s*\}\s*\Z")
_DECODER = json.JSONDecoder()


class Member(NamedTuple):
    value: Any
    start: int  # Where the value is in the body.
    end: int


def find_members(body: bytes, keys: Iterable[str]) -> dict[str, Member] | None:
    """The members that the object has of these keys. None if the body is unusual and should not be edited."""
    if not _OBJECT_END.search(body[-256:]):
        return None
    matches = {key: find_key(body, key) for key in keys}
    members: dict[str, Member] = {}
    parsed_bytes = parsed_marks = 0
    for key, places in matches.items():
        if len(places) > MAX_MATCHES:
            return None
        for start, end in places:
            if body[start - 1 : start] == b"\\" or not (colon := _COLON.match(body, end)):
                continue
            side = body[:start] + b'"":0}' if 2 * start < len(body) else b"{" + body[start:]
            parsed_bytes += len(side)
            if len(side) > MAX_PARSED_MARKS:
                parsed_marks += len(side.translate(None, _NOT_MARKS))
            if parsed_bytes > MAX_PARSED_BYTES or parsed_marks > MAX_PARSED_MARKS:
                return None
            if parse_or_empty(side):
                if key in members or not (member := _member_at(body, colon.end())):
                    return None
                members[key] = member
    if len(body) <= VERIFY_UP_TO_BYTES:
        whole = parse_or_empty(body)
        if not whole or whole.keys() & matches.keys() != members.keys():
            return None
    return members


def find_key(body: bytes, key: str) -> list[tuple[int, int]]:
    """Where the key stands in quotes, at any level. The search ends soon after MAX_MATCHES."""
    view, places = memoryview(body), list[tuple[int, int]]()
    for offset in range(0, len(body), _SEARCH_BYTES):
        found = _searcher(key).find_matches_as_indexes(view[offset : offset + _SEARCH_BYTES + len(key) + 1])
        places += [(offset + start, offset + end) for _, start, end in found]
        if len(places) > MAX_MATCHES:
            break
    return places


def parse_or_empty(text: bytes) -> Object:
    try:
        return parse_object(text)
    except UnreadableError:
        return {}


@cache
def _searcher(key: str) -> BytesAhoCorasick:
    """A searcher for one pattern. It uses SIMD, and is seven times as fast as `bytes.find`."""
    return BytesAhoCorasick([b'"%b"' % key.encode()])


def _member_at(body: bytes, start: int) -> Member | None:
    try:
        # Latin-1 maps each byte to one character, so the length that the decoder returns is in bytes.
        _, length = _DECODER.raw_decode(body[start : start + MAX_VALUE_BYTES].decode("latin-1"))
        return Member(orjson.loads(body[start : start + length]), start, start + length)
    except (ValueError, RecursionError):
        return None
