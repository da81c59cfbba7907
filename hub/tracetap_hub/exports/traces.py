"""Traces for AIPerf, GuideLLM and Vidur. Time starts at 0, and every length is at least 1."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import orjson

from tracetap_record import fields, lengths
from tracetap_record.record import Record
from tracetap_record.transcript import content_text
from tracetap_record.values import known
from tracetap_store.card import Card
from tracetap_store.jsonl import replacing
from tracetap_store.scratch import Numbering


def is_counted(record: Record) -> bool:
    return fields.prompt_tokens(record) is not None and fields.completion_tokens(record) is not None


def write_aiperf(records: Iterator[Record], path: Path, card: Card) -> str:
    """The session is not called `session_id`, or AIPerf would add a history that `input_length` counts."""
    block_tokens = _write_lines(records, path, card, in_seconds=False)
    blocks = f" --isl-block-size {block_tokens}" if block_tokens else ""
    return (
        f"aiperf profile --model MODEL --url URL --endpoint-type chat --input-file {shlex.quote(str(path))} "
        f"--custom-dataset-type mooncake_trace --fixed-schedule{blocks}"
    )


def write_guidellm(records: Iterator[Record], path: Path, card: Card) -> str:
    block_tokens = _write_lines(records, path, card, in_seconds=True)
    kind = f"mooncake,hash_id_block_size={block_tokens}" if block_tokens else "trace_synthetic"
    return f"guidellm ... --profile kind=replay --data {shlex.quote(f'kind={kind},path={path}')}"


def write_vidur(records: Iterator[Record], path: Path, _: Card) -> str:
    longest = 0
    with replacing(path) as file:
        file.write(b"arrived_at,num_prefill_tokens,num_decode_tokens\n")
        for at_ms, record in fields.with_offsets_ms(records):
            prompt, output = _lengths(record)
            longest = max(longest, prompt + output)
            file.write(b"%.3f,%d,%d\n" % (at_ms / 1000, prompt, output))
    return (
        f"Vidur with trace_file {shlex.quote(str(path))} and max_tokens {longest}, or it cuts prompts short"
    )


def _write_lines(records: Iterator[Record], path: Path, card: Card, *, in_seconds: bool) -> int | None:
    """Mooncake's fields. Returns the size of a block, if there are hash ids."""
    block_tokens = card.statistics.block_tokens if card.statistics else None
    with replacing(path) as file, closing(Numbering()) as ids:
        for at_ms, record in fields.with_offsets_ms(records):
            row: dict[str, Any] = {"timestamp": at_ms / 1000 if in_seconds else at_ms}
            if is_counted(record):
                row["input_length"], row["output_length"] = _lengths(record)
                if block_tokens:
                    row["hash_ids"] = _hash_ids(record, block_tokens, ids)
            else:
                row |= _as_text(record)
            if not in_seconds:
                row |= _session_fields(record)
            # Without this, `hub add` would take the file for the openly licensed Mooncake trace.
            row["origin"] = record.get("origin") or "captured"
            file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
    return block_tokens


def _session_fields(record: Record) -> dict[str, Any]:
    """What `hub add` needs to rebuild the sessions and the waits between turns. AIPerf ignores these."""
    timing = fields.timing(record)
    if not (session := record.get("session_id")):
        return {}
    waits = known(delay=timing.get("client_delay_ms"), e2e_ms=fields.e2e_ms(record))
    return known(session=session, parent_session=record.get("parent_session_id")) | waits


def _lengths(record: Record) -> tuple[int, int]:
    return fields.prompt_tokens(record) or 1, fields.completion_tokens(record) or 1


def _hash_ids(record: Record, block_tokens: int, ids: Numbering) -> list[int]:
    """One id for each block of the prompt, even a partial one. Equal ids mean blocks of equal length."""
    prompt = _lengths(record)[0]
    hashes = (
        (record.get("prefix") or {}).get("hashes") if lengths.block_tokens(record) == block_tokens else None
    )
    names = []
    for place, start in enumerate(range(0, prompt, block_tokens)):
        block = hashes[place] if hashes and place < len(hashes) else f"{record['request_id']}/{place}"
        names.append(f"{block}/{min(block_tokens, prompt - start)}")
    return list(map(ids.number, names))


def _as_text(record: Record) -> dict[str, Any]:
    """For a request without token counts: AIPerf can send its messages as they are."""
    messages = [
        {"role": message["role"], "content": content_text(message)}
        | {name: message.get(name) for name in ("tool_calls", "tool_call_id") if message.get(name)}
        for message in record.get("messages") or ()
    ]
    limit = fields.completion_tokens(record) or (record.get("sampling") or {}).get("max_tokens")
    row = {"messages": messages, "tools": record.get("tools"), "output_length": limit}
    return {name: value for name, value in row.items() if value}
