"""A record as span attributes, under OpenTelemetry's conventions for generative AI."""

from typing import Any

import orjson

from tracetap_record import fields
from tracetap_record.record import Choice, Message, Record

# The limit for the input and for the output. Collectors refuse large spans, and they would fill the queue.
MAX_TEXT_BYTES = 64 * 2**10
_INT64 = range(-(2**63), 2**63)

_FROM_FIELD = {
    "gen_ai.provider.name": "engine.name",
    "gen_ai.conversation.id": "session_id",
    "gen_ai.request.model": "model",
    "gen_ai.request.stream": "stream",
    "gen_ai.request.max_tokens": "sampling.max_tokens",
    "gen_ai.request.temperature": "sampling.temperature",
    "gen_ai.request.top_p": "sampling.top_p",
    "gen_ai.request.top_k": "sampling.top_k",
    "gen_ai.request.seed": "sampling.seed",
    "gen_ai.request.choice.count": "sampling.n",
    "gen_ai.request.frequency_penalty": "sampling.frequency_penalty",
    "gen_ai.request.presence_penalty": "sampling.presence_penalty",
    "gen_ai.usage.input_tokens": "completion.usage.prompt_tokens",
    "gen_ai.usage.output_tokens": "completion.usage.completion_tokens",
    "gen_ai.usage.cache_read.input_tokens": "completion.usage.cached_tokens",
    "error.type": "error.kind",
    "http.response.status_code": "status",
    "url.path": "endpoint",
    "tracetap.request_id": "request_id",
    "tracetap.trace_id": "trace_id",
    "tracetap.api_key_hash": "client.api_key_hash",
    "tracetap.estimate.input_tokens": "estimate.prompt_tokens",
    "tracetap.estimate.output_tokens": "estimate.completion_tokens",
    "tracetap.scenario": "scenario",
    "tracetap.replica": "engine.replica",
    "tracetap.model_version": "model_version",
    "tracetap.flags": "flags",
}


def attributes(record: Record, *, with_text: bool) -> dict[str, Any]:
    found = {name: fields.lookup(record, path) for name, path in _FROM_FIELD.items()}
    found["gen_ai.operation.name"] = fields.api_traits(record).operation
    found |= {f"tracetap.labels.{name}": value for name, value in (record.get("labels") or {}).items()}
    answers = fields.choices(record)
    found["gen_ai.response.finish_reasons"] = [r for answer in answers if (r := answer.get("finish_reason"))]
    if (ttft_ms := fields.timing(record).get("ttft_ms")) is not None:
        found["gen_ai.response.time_to_first_chunk"] = ttft_ms / 1000
    if with_text:
        asked = [
            {"role": message["role"], "parts": _parts(message)} for message in record.get("messages") or ()
        ]
        answered = [
            {"role": "assistant", "parts": _parts(answer), "finish_reason": answer.get("finish_reason")}
            for answer in answers
        ]
        found["gen_ai.input.messages"], found["gen_ai.output.messages"] = _latest(asked), _latest(answered)
    return {name: value for name, value in found.items() if _can_be_sent(value)}


def _can_be_sent(value: Any) -> bool:
    return value in _INT64 if isinstance(value, int) else value not in (None, [])


def _parts(message: Message | Choice) -> list[dict[str, Any]]:
    parts: list[dict[str, Any]] = []
    if reasoning := message.get("reasoning"):
        parts.append({"type": "reasoning", "content": reasoning})
    if call_id := message.get("tool_call_id"):
        return [{"type": "tool_call_response", "id": call_id, "response": "".join(fields.texts(message))}]
    parts += [{"type": "text", "content": text} for text in fields.texts(message)]
    for call in message.get("tool_calls") or ():
        parts.append({"type": "tool_call", "id": call.get("id"), **(call.get("function") or {})})
    return parts


def _latest(messages: list[dict[str, Any]]) -> str | None:
    """As many of the last messages as fit, as JSON."""
    kept: list[bytes] = []
    room = MAX_TEXT_BYTES
    for message in reversed(messages):
        encoded = orjson.dumps(message)
        if (room := room - len(encoded) - 1) < 0:
            break
        kept.append(encoded)
    return (b"[" + b",".join(reversed(kept)) + b"]").decode() if kept else None
