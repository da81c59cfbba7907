"""Parsing JSON from a client or an engine within limits, and reading it without trusting its shape.

A value of the wrong type reads as absent. The only error that a dialect raises is `UnreadableError`.
"""

import gc
import json
import re
from typing import Any

import orjson

MAX_DEPTH = 100
# Parsed, a JSON value takes 20 times its text or more, so the size of a body alone does not bound memory.
MAX_VALUES = 4_000_000  # A prompt of token ids has one for each token.
MAX_CONTAINERS = 2_000_000  # Objects and lists. A reply with log probabilities has dozens for each token.
MAX_ITEMS = 50_000  # Messages, prompts, tools or choices. A history of a million tokens has about 5,000.
_INT64 = 2**63
_SLICE_BYTES = 2**18

# An escaped backslash or a whole pair comes first, so that only a lone half is group 1.
_SURROGATES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)

type Object = dict[str, Any]


class UnreadableError(Exception):
    """The body cannot be captured. The message never quotes it."""


class TooLargeError(UnreadableError):
    pass


def parse_object(data: bytes, max_containers: int = MAX_CONTAINERS) -> Object:
    if not isinstance(value := parse_json(data, max_containers), dict):
        raise UnreadableError("not a JSON object")
    return value


def parse_json(data: bytes, max_containers: int = MAX_CONTAINERS) -> Any:
    if len(data) > 3 * max_containers:  # The shortest container, with its comma, takes three bytes.
        _check_size(data, max_containers)
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = _parse_leniently(data)
    if len(data) > 4 * MAX_DEPTH:  # Most stream events are too short to need the check.
        count_values(value)
    return value


def count_values(value: Any) -> int:
    """How many values are inside a JSON value. Raises if they are nested more than `MAX_DEPTH` deep."""
    level, total = [value], 0
    for _ in range(MAX_DEPTH + 1):
        # This lists the children of a whole level of lists and dicts in one call to C.
        if not (level := gc.get_referents(*level)):
            return total
        total += len(level)
    raise UnreadableError("nested too deeply")


def _check_size(data: bytes, max_containers: int) -> None:
    """Refuse a body with too many values before it is parsed. Brackets and commas in strings do not count."""
    if data.count(b"{") + data.count(b"[") <= max_containers and data.count(b",") <= MAX_VALUES:
        return
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    containers = values = in_string = 0
    for start in range(0, len(data), _SLICE_BYTES):
        pieces = data[start : start + _SLICE_BYTES].split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
        containers += outside.count(b"{") + outside.count(b"[")
        values += outside.count(b",")
        if containers > max_containers or values > MAX_VALUES:
            raise TooLargeError("too many JSON values")


def _parse_leniently(data: bytes) -> Any:
    """Accept what engines accept and orjson does not.

    `NaN`, `Infinity` and numbers out of range become null. Invalid UTF-8, and the half of an emoji that a
    JavaScript client leaves when it cuts a string, become U+FFFD.
    """
    text = _SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data).decode(errors="replace")
    try:
        value = json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 19 else float(digits))
        return orjson.loads(orjson.dumps(value))
    except (ValueError, RecursionError, orjson.JSONEncodeError):
        raise UnreadableError("not JSON") from None


def mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def items(value: Any) -> list[Any]:
    """A list as it is, null as an empty list, and any other value as a list of one."""
    if not isinstance(value, list):
        return [] if value is None else [value]
    if len(value) > MAX_ITEMS:
        raise TooLargeError("too many items in a list")
    return value


def objects(value: Any) -> list[Object]:
    return [item for item in items(value) if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def boolean(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None


def integer(value: Any) -> int | None:
    """A whole number that Parquet and SQLite can hold too."""
    return int(value) if type(value) in (int, float) and value % 1 == 0 and abs(value) < _INT64 else None


def first_of(fields: Object, *names: str) -> Any:
    """The value of the first of these fields that is not null."""
    return next((fields[name] for name in names if fields.get(name) is not None), None)


def json_text(value: Any) -> str | None:
    """A value that may come as JSON or as JSON in a string, such as a tool's arguments, as a string."""
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def json_object(value: Any) -> Object:
    """The same kind of value as an object, which is empty if it is none."""
    try:
        return parse_object(value.encode(), MAX_ITEMS) if isinstance(value, str) else mapping(value)
    except UnreadableError:
        return {}
