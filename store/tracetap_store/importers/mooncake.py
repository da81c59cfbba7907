"""Mooncake's trace, and the files that extend its fields: AIPerf's, GuideLLM's and our own exports."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tracetap_record.fields import add_flag
from tracetap_record.record import Record, Usage
from tracetap_record.values import known
from tracetap_store.importers.blocks import block_ids, block_prefix, chained_prefix, infer_block_size
from tracetap_store.importers.cells import BadRow, FileRow
from tracetap_store.importers.context import (
    RELATIVE_TIME,
    SECONDS_PER_UNIT,
    SIMULATED_ARRIVAL,
    ImportContext,
    ImportFormat,
    arrival,
    counted,
)
from tracetap_store.importers.messages import read_messages, read_tools

HISTORY_ADDED = "history_added"
MAX_SESSION_TOKENS = 10_000_000


@dataclass(slots=True)
class _Session:
    at_s: float | None = None  # of its latest turn
    is_simulated: bool = False
    # Only in a file whose turns leave out their history:
    tokens: int = 0
    whole_blocks: list[str] = field(default_factory=list)


@dataclass
class _File:
    block_size: int = 0
    omits_history: bool = False
    sessions: dict[str | None, _Session] = field(default_factory=dict)  # None holds the rows without one.


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    file = context.state(_File)
    if not file.block_size:
        file.block_size, file.omits_history = infer_block_size(context.head), _omits_history(context.head)
    label = row.label("session_id")
    session = file.sessions.setdefault(label, _Session())
    delay_ms = None if row.get("delay") is None else row.number("delay")
    if row.get("timestamp") is not None:
        session.at_s, session.is_simulated = _timestamp_s(row, context), False
    elif session.at_s is not None and (label or delay_ms is not None):
        # The delay counts from the previous reply, whose end is not known, so this is a lower bound.
        delay_ms = delay_ms or 0
        session.at_s, session.is_simulated = session.at_s + delay_ms / 1000, True
    elif not label and any(early.keys() >= {"timestamp"} for early in context.head) and delay_ms is None:
        raise BadRow("has neither a timestamp nor a delay")
    else:
        session.at_s, session.is_simulated = context.next_conversation_s() + (delay_ms or 0) / 1000, True
    e2e_ms = None if row.get("e2e_ms") is None else row.number("e2e_ms")
    record = arrival(
        session.at_s,
        RELATIVE_TIME,
        *[SIMULATED_ARRIVAL] * session.is_simulated,
        origin=row.get("origin") if row.get("origin") in ("captured", "synthetic") else None,
        session_id=context.session_id(label) if label else _exported(row, "session"),
        parent_session_id=_exported(row, "parent_session"),
        timing=known(client_delay_ms=delay_ms, e2e_ms=e2e_ms) or None,
        **(_text(row) if row.get("input_length") is None else _lengths(row, context, file.block_size)),
    )
    if label and file.omits_history and row.get("input_length") is not None:
        _add_history(record, row, session, context, file.block_size)
    yield record


def _timestamp_s(row: FileRow, context: ImportContext) -> float:
    time, unit = row.number("timestamp"), context.options.time_unit
    if row.get("origin") and isinstance(row.raw("timestamp"), float):  # our export for GuideLLM
        unit = unit or "s"
    if any(row.get(name) is not None for name in ("session_id", "delay")):  # Only AIPerf has these.
        unit = unit or "ms"
    if not unit and not time.is_integer():
        raise BadRow("timestamp has a fraction, so it may be seconds: give hub add --time-unit s or ms")
    return time * SECONDS_PER_UNIT[unit or "ms"]


def _exported(row: FileRow, name: str) -> str | None:
    """The session ids in a row that tracetap exported. They are hashes already."""
    return row.label(name) if row.get("origin") else None


def _lengths(row: FileRow, context: ImportContext, block_size: int) -> dict[str, Any]:
    prompt = row.count("input_length")
    has_output = row.get("output_length") is not None
    completion = (
        counted(prompt, row.count("output_length")) if has_output else {"usage": Usage(prompt_tokens=prompt)}
    )
    return {"completion": completion, "prefix": block_prefix(row, context, block_size)}


def _text(row: FileRow) -> dict[str, Any]:
    """AIPerf's other kinds of row: `text_input`, `messages`, or a whole request as `payload`."""
    payload = row.get("payload")
    body = FileRow(row.line, payload) if isinstance(payload, dict) else row
    if body.get("messages") is not None:
        messages = [message for message, _ in read_messages(body, body.get("messages"))]
    elif text := body.text("text_input") or body.text("prompt"):
        messages = [{"role": "user", "content": text}]
    else:
        raise BadRow("input_length is missing")
    limits = ((row, "output_length"), (body, "max_completion_tokens"), (body, "max_tokens"))
    limit = next((source.count(name) for source, name in limits if source.get(name) is not None), None)
    return {
        "messages": messages,
        "tools": read_tools(body),
        "sampling": {"max_tokens": limit} if limit else None,
    }


def _omits_history(head: list[FileRow]) -> bool:
    """AIPerf puts a session's history in front of each turn, and other tools count it in `input_length`.

    The file does not say which it is for. A turn counts its history if it starts with the block ids of the
    turn before it, or, without ids, if it is long enough to hold that turn and its reply.
    """
    latest: dict[str, FileRow] = {}
    votes = 0
    for row in head:
        with suppress(BadRow):
            if not (label := row.label("session_id")):
                continue
            earlier, latest[label] = latest.get(label), row
            if not earlier:
                continue
            old_ids, ids = block_ids(earlier) or [], block_ids(row) or []
            if ids and len(old_ids) > 1:  # A single block may be partial, and then its id changes.
                votes += 1 if ids[0] != old_ids[0] else -1
            elif not ids or ids[:1] != old_ids[:1]:
                reply = 0 if earlier.get("output_length") is None else earlier.count("output_length")
                # Turns that omit their history are as often longer than the last as shorter.
                votes += 3 if row.count("input_length") < earlier.count("input_length") + reply else -1
    return votes > 0


def _add_history(
    record: Record, row: FileRow, session: _Session, context: ImportContext, block_size: int
) -> None:
    """Make the record what AIPerf would send: the earlier turns, their replies, then this row's tokens."""
    prompt = session.tokens + row.count("input_length")
    if prompt > MAX_SESSION_TOKENS:
        raise BadRow(f"its session has grown past {MAX_SESSION_TOKENS:,} tokens")
    has_output = row.get("output_length") is not None
    output = row.count("output_length") if has_output else 0
    # After a history, the row's own blocks are shifted, and share nothing with other sessions.
    ids: list[object] = [] if session.tokens else list(block_ids(row) or ())
    own_blocks = -(-prompt // block_size) - len(session.whole_blocks) - len(ids)
    ids += [f"{record.get('session_id')}/{prompt}"] * own_blocks
    record["prefix"] = prefix = chained_prefix(session.whole_blocks, ids, context, block_size, prompt)
    record["completion"] = {
        "usage": counted(prompt, output)["usage"] if has_output else Usage(prompt_tokens=prompt)
    }
    if session.tokens:
        add_flag(record, HISTORY_ADDED)
    session.tokens, session.whole_blocks = (
        prompt + output,
        (prefix.get("hashes") or [])[: prompt // block_size],
    )


# Our own exports say where each row came from, so that they are not mistaken for the public trace.
EXPORTED = ImportFormat(
    "exported", ("timestamp,input_length,output_length,origin", "timestamp,messages,origin"), _convert
)
MOONCAKE = ImportFormat(
    "mooncake",
    ("timestamp,input_length,output_length,hash_ids",),
    _convert,
    "Apache-2.0",
    "Mooncake (kvcache-ai/Mooncake); Qin et al., FAST 2025",
    unless="session_id,delay",
)
AIPERF = ImportFormat(
    "aiperf",
    tuple(
        f"{prompt},{other}"
        for prompt in ("input_length", "text_input", "messages", "payload")
        for other in ("output_length", "timestamp", "delay", "session_id", "hash_ids")
    ),
    _convert,
    unless="prompt_tokens",
)
