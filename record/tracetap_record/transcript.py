"""A conversation as plain text, for hashing and counting where no chat template applies."""

import re

from tracetap_record.fields import api_traits
from tracetap_record.record import Choice, Message, Record

# What the scrubber leaves in place of a value, such as <EMAIL_3f2a9c1e>.
PLACEHOLDER = re.compile(r"<(?P<kind>[A-Z][A-Z0-9_]{0,39})_(?P<hash>[0-9a-f]{8})>")


def is_conversation(record: Record) -> bool:
    """False for the APIs whose prompt reaches the model as it is."""
    return api_traits(record).is_conversation


def content_text(turn: Message | Choice) -> str:
    """The content, with a part that is not text written as its hash."""
    content = turn.get("content") or ""
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text") or f"<{part['type']} {part.get('hash') or ''}>" for part in content)


def turn_text(turn: Message | Choice) -> str:
    """The content and the tool calls. Reasoning is left out, as most templates drop it from history."""
    if not (calls := turn.get("tool_calls")):
        return content_text(turn)
    functions = (call.get("function") or {} for call in calls)
    return content_text(turn) + "".join(
        f"\n{f.get('name') or ''}{f.get('arguments') or ''}" for f in functions
    )


def is_all_text(record: Record) -> bool:
    contents = (message.get("content") for message in record.get("messages") or ())
    return all(
        part["type"] == "text" for content in contents if isinstance(content, list) for part in content
    )
