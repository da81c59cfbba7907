"""New identifiers for a publication, such that nothing matches across users.

A reader may be a customer who sent guesses of someone's e-mail address or password, and now looks for the
same placeholder or hash in other conversations. So every placeholder and hash of hidden text is replaced
in each conversation. Prefix hashes stay comparable only over the opening that is published word for word,
such as a shared system prompt, where they reveal no more than the text.
"""

import re
from collections.abc import Iterator
from typing import Any

import orjson

from tracetap_record import fields
from tracetap_record.keys import Keys
from tracetap_record.record import Choice, Message, Prefix, Record
from tracetap_record.transcript import PLACEHOLDER
from tracetap_store.scratch import Numbering


class Rekeyer:
    """Takes records in order of arrival. `is_open` says that no customer can have added to the source."""

    def __init__(self, keys: Keys, *, is_open: bool) -> None:
        self._keys, self._is_open = keys, is_open
        self._numbers = Numbering()
        self._order = 0

    def close(self) -> None:
        self._numbers.close()

    def rekeyed(self, record: Record, original: Record) -> Record:
        """`record` is the part of `original` that will be published, already scrubbed."""
        client = original.get("client") or {}
        who = f"{client.get('api_key_hash')}/{client.get('user_hash')}"
        # Two users can send the same session header, by accident or on purpose.
        session = self._keys.hash("session", f"{who}/{original.get('session_id') or original['request_id']}")
        if prefix := record.get("prefix"):
            self._rekey_prefix(prefix, session, _shared_blocks(record, original))
        self._rekey_turns(record, session)
        for name in ("api_key_hash", "user_hash"):
            if client.get(name) and (published := record.get("client")):
                published[name] = self._keys.hash(name, who)
        if record.get("session_id"):
            record["session_id"] = session
        for link in ("parent_session_id", "reply_id", "previous_reply_id"):
            if value := record.get(link):
                record[link] = self._keys.hash("session", f"{who}/{value}")
        record["request_id"] = "req_" + self._keys.hash("request", f"{self._order}/{record['request_id']}")
        record["arrival_order"] = self._order
        self._order += 1
        return self._numbered(record, session)

    def _rekey_prefix(self, prefix: Prefix, session: str, shared_blocks: int) -> None:
        prompt = prefix.get("hashes") or []
        chain = [
            self._keys.hash(
                "block", block if self._is_open or place < shared_blocks else f"{session}/{block}"
            )
            for place, block in enumerate([*prompt, *(prefix.get("reply_hashes") or ())])
        ]
        prefix["hashes"], prefix["reply_hashes"] = chain[: len(prompt)], chain[len(prompt) :]
        prefix["scheme"] = "published-" + self._keys.hash("scheme", prefix.get("scheme") or "")[:8]

    def _rekey_turns(self, record: Record, session: str) -> None:
        for holder, name in _identifiers(record):
            number = self._numbers.number(holder[name], f"{session}/call") + 1 if name != "hash" else None
            holder[name] = (
                f"call_{number}" if number else self._keys.hash("part", f"{session}/{holder[name]}")
            )

    def _numbered(self, record: Record, session: str) -> Record:
        def number(found: re.Match[str]) -> str:
            return (
                f"<{found['kind']}_{self._numbers.number(found['hash'], f'{session}/{found["kind"]}') + 1}>"
            )

        # A placeholder holds nothing that JSON escapes, so one pass over the text reaches every field.
        text, count = PLACEHOLDER.subn(number, orjson.dumps(record).decode())
        return orjson.loads(text) if count else record


def _identifiers(record: Record) -> Iterator[tuple[Any, str]]:
    """The ids of tool calls and the hashes of images, as the object that holds each and its field."""
    turns: list[Any] = [*(record.get("messages") or ()), *fields.choices(record)]
    for turn in turns:
        parts = turn["content"] if isinstance(turn.get("content"), list) else []
        places = [(turn, "tool_call_id"), *((call, "id") for call in turn.get("tool_calls") or ())]
        places += [(part, "hash") for part in parts]
        yield from ((holder, name) for holder, name in places if holder.get(name))


def _shared_blocks(record: Record, original: Record) -> int:
    """The number of blocks before the first message that has hidden content. Returns 0 when unsure."""
    prefix, tools = original.get("prefix") or {}, record.get("tools") or []
    messages, ends = record.get("messages") or [], prefix.get("message_ends") or []
    hides_tools = tools != (original.get("tools") or []) or any("size" in tool for tool in tools)
    # The chat template can write these variables anywhere in the prompt.
    variables, sent = (fields.lookup(one, "sampling.chat_template_kwargs") for one in (record, original))
    if len(ends) != len(messages) or hides_tools or variables != sent or _has_placeholder([tools, variables]):
        return 0
    hidden = next((place for place, message in enumerate(messages) if _hides_something(message)), None)
    if hidden is None:
        answer = record.get("completion") or {}
        if ends and not _hides_something(answer):
            return len(prefix.get("hashes") or ()) + len(prefix.get("reply_hashes") or ())
        hidden = len(messages)
    return ends[hidden - 1] // (prefix.get("block_size") or 1) if hidden else 0


def _hides_something(turn: Message | Choice) -> bool:
    content = turn.get("content")
    has_media = isinstance(content, list) and any(part.get("text") is None for part in content)
    is_blank = content is None and not turn.get("tool_calls")
    return has_media or is_blank or turn.get("size") is not None or _has_placeholder(turn)


def _has_placeholder(value: object) -> bool:
    return bool(PLACEHOLDER.search(orjson.dumps(value).decode()))
