"""Parsing JSON from a client or an engine within limits, and reading it without trusting its shape.

A value of the wrong type reads as absent. The only error that a dialect raises is `UnreadableError`.
"""

import gc
import json
import math
import re
from typing import Any, NamedTuple

import orjson

MAX_DEPTH = 100
MAX_ITEMS = 50_000  # Messages, prompts, tools or choices. A history of a million tokens has about 5,000.
_INT64 = 2**63
_SLICE_BYTES = 2**18
_SAFE_TO_PARSE_BYTES = 2**20  # Whatever it holds, so small a body can be parsed first and counted afterwards.

_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab]\w\w(?!\\ud[c-f])|(?<!\\ud[89ab]\w\w\\ud)[c-f]\w\w)", re.IGNORECASE
)

type Object = dict[str, Any]


class JsonLimits(NamedTuple):
    """Parsed, a JSON value can take 20 times its text, so the size of a body alone does not bound memory."""

    containers: int  # Objects and lists.
    values: int


# An agent's history of a million tokens has about 30,000 containers. Each token id of a prompt is a value.
REQUEST_LIMITS = JsonLimits(containers=150_000, values=2_200_000)
# Log probabilities take dozens of containers for each token. Each number of an embedding is a value.
REPLY_LIMITS = JsonLimits(containers=2_000_000, values=4_000_000)


class UnreadableError(Exception):
    """The body cannot be captured. The message never quotes it."""


class TooLargeError(UnreadableError):
    pass


def parse_object(data: bytes, limits: JsonLimits = REPLY_LIMITS) -> Object:
    if not isinstance(value := parse_json(data, limits), dict):
        raise UnreadableError("not a JSON object")
    return value


def parse_json(data: bytes, limits: JsonLimits = REPLY_LIMITS) -> Any:
    if len(data) > _SAFE_TO_PARSE_BYTES:
        _check_size(data, limits)
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = None
    if value is None:  # Retry outside the handler, since the exception holds a copy of the body.
        value = _parse_leniently(data)
    values = count_values(value) if len(data) > 4 * MAX_DEPTH else 0  # Most events are too short to matter.
    if values > limits.containers and len(data) <= _SAFE_TO_PARSE_BYTES:
        _check_size(data, limits)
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


def _check_size(data: bytes, limits: JsonLimits) -> None:
    """Refuse a body with too many values, without parsing it. Brackets and commas in strings do not count."""
    if data.count(b"{") + data.count(b"[") <= limits.containers and data.count(b",") <= limits.values:
        return
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    containers = values = in_string = 0
    for start in range(0, len(data), _SLICE_BYTES):
        pieces = data[start : start + _SLICE_BYTES].split(b'"')
        outside = b"".join(pieces[in_string::2])
        in_string = (in_string + len(pieces) - 1) % 2
        containers += outside.count(b"{") + outside.count(b"[")
        values += outside.count(b",")
        if containers > limits.containers or values > limits.values:
            raise TooLargeError("too many JSON values")


def _parse_leniently(data: bytes) -> Any:
    """Accept what engines accept and orjson does not.

    `NaN`, `Infinity` and numbers out of range become null. Invalid UTF-8, and the half of an emoji that a
    JavaScript client leaves when it cuts a string, become U+FFFD.
    """
    if b"\0" in data:
        raise UnreadableError("not JSON")
    # Escaped backslashes are set aside as NULs, so that every backslash left starts an escape.
    data = _LONE_SURROGATE.sub(rb"\\ufffd", data.replace(b"\\\\", b"\0")).replace(b"\0", b"\\\\")
    try:
        return _LENIENT_DECODER.decode(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        raise UnreadableError("not JSON") from None


def _finite(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None


_LENIENT_DECODER = json.JSONDecoder(
    parse_constant=_finite,
    parse_float=_finite,
    parse_int=lambda digits: int(digits) if len(digits) < 19 else _finite(digits),
)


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
    """A value that may be JSON or JSON in a string, as an object. Anything else gives an empty object."""
    try:
        return parse_object(value.encode(), REQUEST_LIMITS) if isinstance(value, str) else mapping(value)
    except UnreadableError:
        return {}
