"""Where a prompt first differs from the turn before. A prefix cache can reuse nothing after that place."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from os.path import commonprefix
from typing import Literal

import orjson

from tracetap_record import fields
from tracetap_record.record import Record
from tracetap_record.transcript import turn_text

SHARED_CHARS, CHANGED_CHARS = 120, 240


@dataclass(frozen=True, slots=True)
class Difference:
    kind: Literal["text", "hashes", "none", "unknown"]  # What showed it. "none": the prompt only grew.
    place: str = ""
    shared: str = ""  # the text just before the difference
    before: str = ""
    after: str = ""
    following: str = ""  # the text that follows in both, if the difference is short


def first_difference(earlier: Record, record: Record) -> Difference:
    """By the text if both records have it, and by the prefix hashes otherwise."""
    if not (_has_text(earlier) and _has_text(record)):
        return _by_hashes(earlier, record)
    for old, new in zip_longest(_pieces(earlier), _pieces(record)):
        if old is None:
            break
        if old != new:
            (place, before), (new_place, after) = old, new or ("", "")
            if new_place != place:
                place += f", which is now {new_place}" if new else ", which is now missing"
            at = len(commonprefix([before, after]))  # noqa: RUF071 (these are not paths)
            shared = "…" * (at > SHARED_CHARS) + before[max(0, at - SHARED_CHARS) : at]
            return Difference(
                "text", f"{place}, at character {at + 1:,}", shared, *_rests(before[at:], after[at:])
            )
    hashed = _by_hashes(earlier, record)  # They cover the text as it was sent, before scrubbing.
    return hashed if hashed.kind == "hashes" else Difference("none")


def _rests(before: str, after: str) -> list[str]:
    """The start of the differing text in each prompt, and the start of the ending that they share."""
    same = len(commonprefix([before[::-1], after[::-1]]))  # noqa: RUF071 (these are not paths)
    changed = [text[: len(text) - same] for text in (before, after)]
    following = before[len(before) - same :] if max(map(len, changed)) <= CHANGED_CHARS else ""
    return [*(_start(text, CHANGED_CHARS) for text in changed), _start(following, SHARED_CHARS)]


def _start(text: str, chars: int) -> str:
    return text[:chars] + "…" * (len(text) > chars)


def _has_text(record: Record) -> bool:
    return any(text for message in record.get("messages") or () for text in fields.texts(message))


def _pieces(record: Record) -> Iterator[tuple[str, str]]:
    """In the order of most chat templates: the system prompt, the tools, then the other messages."""
    pieces = [
        (f"message {number} ({message['role']})", turn_text(message))
        for number, message in enumerate(record.get("messages") or (), 1)
    ]
    has_system = pieces[0][0].endswith(("(system)", "(developer)"))
    pieces.insert(has_system, ("the tool definitions", orjson.dumps(record.get("tools") or []).decode()))
    return iter(pieces)


def _by_hashes(earlier: Record, record: Record) -> Difference:
    old, new = earlier.get("prefix") or {}, record.get("prefix") or {}
    before, after, size = old.get("hashes"), new.get("hashes"), new.get("block_size")
    if not (before and after and size) or old.get("scheme") != new.get("scheme"):
        return Difference("unknown")
    if (blocks := len(commonprefix([before, after]))) == len(before):  # noqa: RUF071 (these are not paths)
        return Difference("none")
    place = f"the block that starts at {new.get('unit') or 'position'} {blocks * size + 1:,}"
    if ends := new.get("message_ends"):
        place += f", in or after message {min(bisect_right(ends, blocks * size) + 1, len(ends))}"
    return Difference("hashes", place)
