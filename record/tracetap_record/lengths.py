"""How long a request is, and which stratum of a sample pool that puts it in."""

from bisect import bisect_right
from collections.abc import Iterable

from tracetap_record import fields
from tracetap_record.record import Choice, Message, Record
from tracetap_record.transcript import turn_text

INPUT_EDGES_TOKENS = (256, 1024, 4096, 16_384)
OUTPUT_EDGES_TOKENS = (64, 256, 1024)
BYTES_PER_TOKEN = 4  # Only for strata, filters, block sizes and replay. Never stored as a count.


def input_bytes(record: Record) -> int | None:
    return _bytes(record.get("messages") or ())


def output_bytes(record: Record) -> int | None:
    return _bytes(fields.choices(record))


def rough_tokens(record: Record) -> tuple[int, int]:
    """Input and output tokens: the real counts if known, or else estimates from the text's size."""
    prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
    return (
        tokens_or_estimate(None, input_bytes(record)) if prompt is None else prompt,
        tokens_or_estimate(None, output_bytes(record)) if output is None else output,
    )


def tokens_or_estimate(tokens: int | None, size_bytes: int | None) -> int:
    return (size_bytes or 0) // BYTES_PER_TOKEN if tokens is None else tokens


def stratum(prompt: int, output: int) -> str:
    return f"in {_band(prompt, INPUT_EDGES_TOKENS)}, out {_band(output, OUTPUT_EDGES_TOKENS)}"


def block_tokens(record: Record) -> int | None:
    """How many tokens one of the record's prefix hashes covers. It is an estimate if bytes were hashed."""
    prefix = record.get("prefix") or {}
    size = prefix.get("block_size")
    return max(size // BYTES_PER_TOKEN, 1) if size and prefix.get("unit") == "byte" else size


def has_text(record: Record) -> bool:
    turns: list[Message | Choice] = [*(record.get("messages") or ()), *fields.choices(record)]
    return any(any(fields.texts(turn)) or turn.get("reasoning") for turn in turns)


def _band(tokens: int, edges: tuple[int, ...]) -> str:
    place = bisect_right(edges, tokens)
    return (
        f"{edges[-1]}+" if place == len(edges) else f"{edges[place - 1] if place else 0}-{edges[place] - 1}"
    )


def _bytes(turns: Iterable[Message | Choice]) -> int | None:
    return sum(turn.get("size") or len(turn_text(turn).encode()) for turn in turns) or None
