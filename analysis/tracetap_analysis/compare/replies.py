"""What one reply did, reduced to the few facts by which two runs are compared."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import jsonschema_rs
import orjson

from tracetap_record import fields
from tracetap_record.lengths import BYTES_PER_TOKEN, output_bytes
from tracetap_record.record import Choice, Record, ToolCall
from tracetap_record.transcript import is_all_text

# A reply loops if it ends in one piece of text repeated this often, and over this many characters.
MIN_REPEATS, MIN_LOOP_CHARS = 4, 60
_LOOP_SEARCH_CHARS, _LOOP_PROBE_CHARS = 4000, 16
_CUT_OFF = ("length", "content_filter")


class ReplyFacts(NamedTuple):
    """A fact that does not apply to the request, or that a record without text cannot tell, is None."""

    request_id: str
    replay_of: str | None
    trace_id: str | None
    status: int | None
    finish_reason: str | None
    has_failed: bool
    is_predictable: bool  # Decoding was greedy, so sampling does not explain a difference.
    must_call_tool: bool
    tools_called: frozenset[str] | None
    has_bad_arguments: bool | None
    has_bad_structure: bool | None
    is_empty: bool | None
    is_cut_off: bool | None
    is_looping: bool | None
    output_tokens: int | None
    prompt_tokens: int | None
    prompt_bytes: int | None
    latencies_ms: dict[str, float]

    @property
    def is_refused(self) -> bool:
        """Whether the server rejected the request itself, as opposed to turning it away under load."""
        return 400 <= (self.status or 0) < 500 and self.status not in (408, 429, 499)


def reply_facts(record: Record, latencies_ms: dict[str, float]) -> ReplyFacts:
    sampling, prefix = record.get("sampling") or {}, record.get("prefix") or {}
    reply, flags = record.get("completion") or {}, record.get("flags") or ()
    finish, tokens = fields.finish_reason(record), fields.completion_tokens(record)
    has_answer = bool(reply) and not fields.is_failure(record) and fields.api_traits(record).generates
    has_answer = has_answer and "generated_prompt" not in flags  # A reply to random words cannot be judged.
    has_text = has_answer and not reply.get("size")
    calls, text = reply.get("tool_calls") or [], reply.get("content") or ""
    is_exact = is_all_text(record)  # A replay cannot send images and the like as they were.
    wants_json = sampling.get("response_format") in ("json_object", "json_schema")
    return ReplyFacts(
        request_id=record["request_id"],
        replay_of=record.get("replay_of"),
        trace_id=record.get("trace_id"),
        status=record.get("status"),
        finish_reason=finish,
        has_failed=fields.is_failure(record) and finish != "abort",
        is_predictable=sampling.get("temperature") == 0 or sampling.get("top_k") == 1,
        must_call_tool=sampling.get("tool_choice") == "required",
        tools_called=frozenset(map(_name, calls)) if has_text and (calls or record.get("tools")) else None,
        has_bad_arguments=not all(_is_valid(call, record) for call in calls) if has_text and calls else None,
        has_bad_structure=(
            not _fits(text, sampling.get("response_schema"))
            if has_text and wants_json and not calls
            else None
        ),
        is_empty=not (text.strip() or calls or _says_nothing_by_design(record)) if has_text else None,
        is_cut_off=(finish in _CUT_OFF or "truncated" in flags) if has_answer else None,
        is_looping=any(map(is_looping, _texts(reply))) if has_text else None,
        output_tokens=(tokens or (output_bytes(record) or 0) // BYTES_PER_TOKEN)
        if has_answer and is_exact
        else None,
        prompt_tokens=fields.prompt_tokens(record) if is_exact else None,
        prompt_bytes=prefix.get("length") if prefix.get("unit") == "byte" else None,
        latencies_ms=latencies_ms,
    )


def is_looping(text: str) -> bool:
    text = text[-_LOOP_SEARCH_CHARS:].rstrip()
    ending, found = text[-_LOOP_PROBE_CHARS:], len(text) - _LOOP_PROBE_CHARS
    # Each earlier occurrence of the text's ending gives a period of repetition to try.
    while found > 0 and (found := text.rfind(ending, 0, found + _LOOP_PROBE_CHARS - 1)) >= 0:
        period = len(text) - _LOOP_PROBE_CHARS - found
        span = max(MIN_REPEATS * period, MIN_LOOP_CHARS)
        if span > len(text):
            return False
        if text[-span:-period] == text[-span + period :]:
            return True
    return False


def _says_nothing_by_design(record: Record) -> bool:
    """Whether no text is expected: a compaction's answer is opaque, and some records hold only counts."""
    is_count_only = not record.get("messages") and bool(fields.completion_tokens(record))
    return bool(record.get("compaction")) or is_count_only


def _texts(reply: Choice) -> Iterator[str]:
    yield reply.get("content") or ""
    yield reply.get("reasoning") or ""
    yield from ((call.get("function") or {}).get("arguments") or "" for call in reply.get("tool_calls") or ())


def _name(call: ToolCall) -> str:
    return (call.get("function") or {}).get("name") or "?"


def _is_valid(call: ToolCall, record: Record) -> bool:
    """Whether it names a tool that was offered, with arguments that parse and fit that tool's schema."""
    if call.get("tool_type"):  # Free-form and built-in tools have no JSON Schema.
        return True
    offered = [tool.get("function") or {} for tool in record.get("tools") or ()]
    schemas = [tool.get("parameters") for tool in offered if tool.get("name") == _name(call)]
    arguments = (call.get("function") or {}).get("arguments") or "{}"
    return any(_fits(arguments, schema) for schema in (schemas if offered else [None]))


def _fits(text: str, schema: dict[str, Any] | None) -> bool:
    try:
        value = orjson.loads(text)
        validator = _validator(orjson.dumps(schema)) if schema else None
        return not validator or validator.is_valid(value)
    except ValueError:
        return False


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> jsonschema_rs.Validator | None:
    """A validator for a client's schema. It fetches no `$ref`, and allows no pattern that backtracks."""
    try:
        return jsonschema_rs.validator_for(
            orjson.loads(schema),
            validate_formats=False,  # A placeholder stands where an e-mail address was.
            offline=True,
            pattern_options=jsonschema_rs.RegexOptions(),
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None  # Then the text only has to be JSON.
