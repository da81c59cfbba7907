"""JSON from a peer: parsed within limits, and read without trusting its shape.

A value of the wrong type reads as absent, so no request or reply can make a dialect raise.
"""

import re
from typing import Any

import orjson

MAX_DEPTH = 100
MAX_CONTAINERS = 2_000_000  # Bounds the memory that a body of nothing but brackets takes once parsed.
_INT64 = 2**63

# An escaped backslash or a whole pair comes first, so that only a lone half is group 1.
_SURROGATES = re.compile(rb"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)

type Object = dict[str, Any]


class UnreadableError(Exception):
    """The peer sent something that cannot be captured. The message is ours, never theirs."""


class TooLargeError(UnreadableError):
    pass


def parse_object(data: bytes) -> Object:
    # Short texts cannot nest deeply, and most are: a streamed event is parsed for each token.
    containers = data.count(b"{") + data.count(b"[") if len(data) > 4 * MAX_DEPTH else 0
    if containers > MAX_CONTAINERS:
        raise TooLargeError("too many JSON values")
    try:
        value = orjson.loads(data)
    except orjson.JSONDecodeError:
        value = _parse_with_lone_surrogates(data)
    if not isinstance(value, dict):
        raise UnreadableError("not a JSON object")
    if containers > MAX_DEPTH and _is_too_deep(value):
        raise UnreadableError("nested too deeply")
    return value


def _parse_with_lone_surrogates(data: bytes) -> Any:
    """JavaScript clients send half an emoji when they cut a string. Engines take that; orjson does not."""
    try:
        return orjson.loads(_SURROGATES.sub(lambda found: rb"\ufffd" if found[1] else found[0], data))
    except orjson.JSONDecodeError:
        raise UnreadableError("not JSON") from None


def _is_too_deep(value: Object) -> bool:
    level: list[Any] = [value]
    for _ in range(MAX_DEPTH):
        children = (child for node in level for child in (node.values() if type(node) is dict else node))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return False
    return True


def mapping(value: Any) -> Object:
    return value if isinstance(value, dict) else {}


def objects(value: Any) -> list[Object]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def string(value: Any) -> str | None:
    return value if isinstance(value, str) else None


def boolean(value: Any) -> bool | None:
    return value if isinstance(value, bool) else None


def number(value: Any) -> float | None:
    return value if type(value) in (int, float) else None


def integer(value: Any) -> int | None:
    """A whole number that Parquet and SQLite can hold too."""
    return int(value) if type(value) in (int, float) and value % 1 == 0 and abs(value) < _INT64 else None


def count(value: Any) -> int | None:
    whole = integer(value)
    return whole if whole is not None and 0 <= whole < 2**40 else None


def json_text(value: Any) -> str | None:
    """Tool arguments as a string, whether they came as one or as an object."""
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()
