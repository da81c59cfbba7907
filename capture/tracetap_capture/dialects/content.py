"""Reading a message's content. Text is kept. Any other part is replaced by its type, size and hash."""

import base64
import io
from collections.abc import Iterator
from typing import Any

import imagesize  # type: ignore[import-untyped]
import orjson

from tracetap_capture.dialects.untrusted_json import (
    MAX_ITEMS,
    TooLargeError,
    first_of,
    items,
    mapping,
    string,
)
from tracetap_record.keys import Keys
from tracetap_record.record import Part

_TEXT_PARTS = frozenset({"text", "input_text", "output_text", "refusal"})
_THINKING_PARTS = ("thinking", "reasoning", "reasoning_text")
# A part's type is stored even when text is not, so it must be one of these. The key is a word in the type.
_PART_TYPES = {
    "image": "image",
    "screenshot": "image",
    "audio": "audio",
    "video": "video",
    "file": "file",
    "document": "file",
    "compaction_trigger": "compaction_trigger",
    "compaction": "compaction",
}
_IMAGE_HEADER_CHARS = 2**16
_MAX_IMAGE_SIDE = 2**31


class ContentReader:
    """Reads the contents of one request, and limits their total number of parts."""

    def __init__(self, keys: Keys) -> None:
        self._keys, self._parts = keys, 0

    def as_sent(self, value: Any) -> str | list[Part] | None:
        if value is None or isinstance(value, str):
            return value
        sent = items(value)
        self._count(len(sent))
        return [self._part(item) for item in sent]

    def simplest(self, value: Any) -> str | list[Part] | None:
        """Read content, and turn a single text part into a string, for APIs that wrap all text in parts."""
        parts = self.as_sent(value)
        if isinstance(parts, list) and len(parts) == 1 and parts[0]["type"] == "text":
            return parts[0].get("text")
        return None if parts == [] else parts

    def token_ids(self, ids: list[Any]) -> Part:
        self._count(1)
        return {"type": "tokens", "size": len(ids), "hash": self._keys.hash("part", orjson.dumps(ids))}

    def _count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MAX_ITEMS:
            raise TooLargeError("too many parts")

    def _part(self, item: Any) -> Part:
        if isinstance(item, str):
            return {"type": "text", "text": item}
        fields = mapping(item)
        kind = string(fields.get("type")) or "text"
        text = fields.get("content") if kind == "compaction" else first_of(fields, "text", "refusal")
        if isinstance(text, str) and (kind in _TEXT_PARTS or kind == "compaction"):
            return {"type": "text", "text": text}
        kind = next((name for word, name in _PART_TYPES.items() if word in kind), "other")
        # Each API nests the data or its URL differently, and it is always the longest string.
        payload = max(_strings(item), key=len, default="")
        data = payload.encode()
        part: Part = {"type": kind, "size": len(data), "hash": self._keys.hash("part", data)}
        if kind == "image" and (size := _image_size(payload)):
            part["width"], part["height"] = size
        return part


def is_thinking(part: Any) -> bool:
    return mapping(part).get("type") in _THINKING_PARTS


def joined_text(value: Any) -> str:
    """The text of a string, or of a list of parts, which may hold parts in turn."""
    if isinstance(value, dict):
        return joined_text(first_of(value, "text", "refusal", "thinking", "reasoning", "summary"))
    return "".join(map(joined_text, items(value))) if isinstance(value, list) else string(value) or ""


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key not in ("type", "filename")])


def _image_size(payload: str) -> tuple[int, int] | None:
    """The width and height of an image in base64 or in a data URI. A link is never fetched."""
    start = payload.find(",", 0, 256) + 1 if payload.startswith("data:") else 0
    if ":" in payload[start : start + 16]:
        return None
    # The size is in the header. Only a photograph with much metadata needs all of its bytes decoded.
    for end in (start + _IMAGE_HEADER_CHARS, len(payload)):
        encoded = "".join(payload[start:end].split()).rstrip("=")
        try:
            data = base64.urlsafe_b64decode(encoded + "A" * (-len(encoded) % 4))
        except ValueError:
            return None
        width, height = imagesize.get(io.BytesIO(data))
        if 0 < width < _MAX_IMAGE_SIDE and 0 < height < _MAX_IMAGE_SIDE:
            return int(width), int(height)
    return None
