"""Token counts for a request that used the engine but got no usage report, such as an aborted stream."""

import orjson

from tracetap_capture.exchange import Exchange
from tracetap_record import fields, lengths
from tracetap_record.record import Estimate, Record


def lacks_usage(record: Record, exchange: Exchange) -> bool:
    """Whether counts need an estimate. False if the engine refused or never received the request."""
    status, usage = exchange.status, fields.usage(record)
    if exchange.sent_s is None if status is None else status >= 400:
        return False
    if usage.get("prompt_tokens") is None or _is_count_cut_short(record):
        return True
    return usage.get("completion_tokens") is None and fields.api_traits(record).generates


def add_estimate(record: Record, exchange: Exchange, output_events: int) -> None:
    """Set `estimate` for the counts that `usage` lacks. Call it before the text is scrubbed."""
    if not lacks_usage(record, exchange):
        return
    usage, recount = fields.usage(record), record.get("recount") or {}
    estimate: Estimate = {}
    if usage.get("prompt_tokens") is None and record.get("messages"):
        estimate["prompt_tokens"] = recount.get("prompt_tokens") or _prompt_tokens_by_size(record)
    generated = output_events or recount.get("completion_tokens") or _tokens(lengths.output_bytes(record))
    reported = usage.get("completion_tokens")
    if reported is None or (_is_count_cut_short(record) and generated > reported):
        estimate["completion_tokens"] = generated - (reported or 0)
    if estimate:
        record["estimate"] = estimate


def _is_count_cut_short(record: Record) -> bool:
    """Whether the output count is too early to be final. Anthropic's API also reports usage at the start."""
    return bool(record.get("stream")) and fields.finish_reason(record) in ("abort", "error")


def _prompt_tokens_by_size(record: Record) -> int:
    token_ids = sum(
        part.get("size") or 0
        for message in record.get("messages") or ()
        if isinstance(content := message.get("content"), list)
        for part in content
        if part["type"] == "tokens"
    )
    tool_bytes = len(orjson.dumps(tools)) if (tools := record.get("tools")) else 0
    return token_ids or _tokens((lengths.input_bytes(record) or 0) + tool_bytes)


def _tokens(size_bytes: int | None) -> int:
    return -(-(size_bytes or 0) // lengths.BYTES_PER_TOKEN)
