"""Production traces: times and lengths, without text. One whose clock starts at 0 is set on 1970-01-01."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress

from tracetap_record.fields import add_flag
from tracetap_record.record import Prefix, Record
from tracetap_store.importers.cells import BadRow, Row
from tracetap_store.importers.context import SECONDS_PER_UNIT, Context, arrival, counted

RELATIVE = "relative_time"
MOONCAKE_BLOCK_TOKENS = 512
BAILIAN_BLOCK_TOKENS = 16
_OTHER_BLOCK_TOKENS = tuple(2**power for power in range(13))


def azure(row: Row, context: Context) -> Iterator[Record]:
    yield arrival(
        context.unix_s("TIMESTAMP", row.need("TIMESTAMP")),
        completion=counted(row.count("ContextTokens"), row.count("GeneratedTokens")),
    )


def burstgpt(row: Row, context: Context) -> Iterator[Record]:
    session, output_tokens = row.label("Session ID"), row.count("Response tokens")
    record = arrival(
        row.number("Timestamp"),
        RELATIVE,
        model=row.label("Model"),
        session_id=session and context.session_id(session),
        scenario="chat" if "conversation" in (row.label("Log Type") or "").lower() else None,
        timing=None if row.get("Elapsed time") is None else {"e2e_ms": _ms(row.number("Elapsed time"))},
        completion=counted(row.count("Request tokens"), output_tokens)
        | ({} if output_tokens else {"finish_reason": "error"}),
    )
    if not output_tokens:  # The publisher's mark of a failure.
        add_flag(record, "error")
    yield record


def mooncake(row: Row, context: Context) -> Iterator[Record]:
    """Also what AIPerf reads, and GuideLLM, whose times are seconds."""
    time, unit = row.number("timestamp"), context.options.time_unit
    if row.get("origin") and isinstance(row.raw("timestamp"), float):  # our export for GuideLLM
        unit = unit or "s"
    if not unit and not time.is_integer():
        raise BadRow("timestamp has a fraction, so it may be seconds: give hub add --time-unit s or ms")
    context.block_size = context.block_size or _block_size(context.head)
    yield arrival(
        time * SECONDS_PER_UNIT[unit or "ms"],
        RELATIVE,
        origin=row.get("origin") if row.get("origin") in ("captured", "synthetic") else None,
        completion=counted(row.count("input_length"), row.count("output_length")),
        prefix=_prefix(row, context, context.block_size),
    )


def bailian(row: Row, context: Context) -> Iterator[Record]:
    request, parent = row.label("chat_id") or row.need("chat_id"), row.label("parent_chat_id")
    root = request if parent in (None, "-1") else context.roots.get(str(parent), str(parent))
    context.roots[request] = root
    kind = (row.label("type") or "text").lower()
    yield arrival(
        row.number("timestamp"),
        RELATIVE,
        session_id=context.session_id(root),
        scenario="chat" if kind == "text" else kind,
        completion=counted(row.count("input_length"), row.count("output_length")),
        prefix=_prefix(row, context, BAILIAN_BLOCK_TOKENS),
    )


def vidur(row: Row, _: Context) -> Iterator[Record]:
    yield arrival(
        row.number("arrived_at"),
        RELATIVE,
        completion=counted(row.count("num_prefill_tokens"), row.count("num_decode_tokens")),
    )


def vllm_timings(row: Row, context: Context) -> Iterator[Record]:
    """`arrival_time` is Unix time and the other four are monotonic.

    The first row gives the date. The monotonic clock gives the rest, so that requests' steps line up.
    """
    stamps = [row.number(f"{name}_ts") for name in ("queued", "scheduled", "first_token", "last_token")]
    if stamps != sorted(stamps):
        raise BadRow("its times are not in the order queued, scheduled, first token, last token")
    queued, scheduled, first, last = stamps
    context.start = context.start or (row.number("arrival_time"), queued)
    first_arrival_s, first_queued = context.start
    yield arrival(
        first_arrival_s + (queued - first_queued),
        engine={"name": "vllm"},
        completion=counted(row.count("input_toks"), row.count("output_toks")),
        server_metrics={
            "queue_delay_ms": _ms(scheduled - queued),
            "prefill_dur_ms": _ms(first - scheduled),
            "decode_dur_ms": _ms(last - first),
            "ttft_ms": _ms(first - queued),
        },
    )


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 3)


def _block_ids(row: Row) -> list[int] | None:
    ids = row.get("hash_ids")
    with suppress(ValueError, TypeError):
        if isinstance(ids, str):  # a list in a CSV cell
            return [int(block) for block in ids.strip("[]").replace(",", " ").split()]
        return None if ids is None else [int(block) for block in ids]
    raise BadRow("hash_ids should be a list of whole numbers")


def _block_size(head: list[Row]) -> int:
    """The file does not say, but each row has one id for every block that its input starts."""
    shapes = []
    for row in head:
        with suppress(BadRow):
            shapes.append((row.count("input_length"), len(_block_ids(row) or ())))
    return max(
        (MOONCAKE_BLOCK_TOKENS, *_OTHER_BLOCK_TOKENS),
        key=lambda size: sum(-(-length // size) == blocks for length, blocks in shapes),
    )


def _prefix(row: Row, context: Context, block_size: int) -> Prefix | None:
    """Chain the ids, as Bailian's are not. The partial last block stays: published figures count it."""
    ids, length = _block_ids(row), row.count("input_length")
    if ids is None:
        return None
    if len(ids) > -(-length // block_size):
        raise BadRow(f"{len(ids)} hash_ids are too many for {length} tokens in blocks of {block_size}")
    link = context.namespace
    hashes = [link := hashlib.blake2b(f"{link}{block}".encode(), digest_size=8).hexdigest() for block in ids]
    scheme = f"ids-{context.namespace}"
    return Prefix(scheme=scheme, unit="token", block_size=block_size, hashes=hashes, length=length)
