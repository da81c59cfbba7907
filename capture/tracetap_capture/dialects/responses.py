"""OpenAI's /v1/responses."""

from typing import Any

from tracetap_capture.dialects.loose import Object, mapping, objects, string
from tracetap_capture.dialects.reply import Answer, Reader, token_counts
from tracetap_capture.dialects.request import Request, read_common, role, simplest_content, tool_call
from tracetap_record.keys import Keys
from tracetap_record.record import Message

_FINAL_STATUSES = ("completed", "incomplete", "failed", "cancelled")
_CALLS = ("function_call", "custom_tool_call")


def read_request(body: Object, keys: Keys) -> Request:
    messages: list[Message] = []
    if instructions := string(body.get("instructions")):
        messages.append({"role": "system", "content": instructions})
    if isinstance(text := body.get("input"), str):
        messages.append({"role": "user", "content": text})
    items = objects(body.get("input"))
    for item in items:
        _add_item(messages, item, keys)
    nested = {
        "reasoning_effort": mapping(body.get("reasoning")).get("effort"),
        "response_format": mapping(body.get("text")).get("format"),
    }
    request = read_common(body | nested, messages)
    request.previous_id = string(body.get("previous_response_id"))
    if (
        request.previous_id
        or body.get("conversation")
        or any(i.get("type") == "item_reference" for i in items)
    ):
        request.flags.append("partial_history")
    return request


def _add_item(messages: list[Message], item: Object, keys: Keys) -> None:
    kind = string(item.get("type")) or "message"
    if kind == "reasoning":
        _assistant_turn(messages)["reasoning"] = _reasoning(item)
    elif kind in _CALLS:
        call = tool_call(item.get("call_id"), item.get("name"), item.get("arguments", item.get("input")))
        turn = _assistant_turn(messages)
        turn["tool_calls"] = calls = turn.get("tool_calls") or []
        calls.append(call)
    elif kind.endswith("_call_output"):
        output = simplest_content(item.get("output"), keys)
        messages.append({"role": "tool", "content": output, "tool_call_id": string(item.get("call_id"))})
    elif kind == "message":
        message: Message = {
            "role": role(item.get("role")),
            "content": simplest_content(item.get("content"), keys),
        }
        if message["role"] == "assistant" and _assistant_turn(messages).get("content") is None:
            messages[-1].update(message)
        else:
            messages.append(message)
    elif kind != "item_reference":
        messages.append({"role": "other", "content": simplest_content([item], keys)})


def _assistant_turn(messages: list[Message]) -> Message:
    """This API lists a turn's reasoning, text and calls as items of their own; chat has one message."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": None})
    return messages[-1]


def _joined(parts: Any) -> str:
    return "".join(string(part.get("text") or part.get("refusal")) or "" for part in objects(parts))


def _reasoning(item: Object) -> str:
    return _joined(item.get("content")) or _joined(item.get("summary"))


class ResponsesReader(Reader):
    def read_event(self, event: Object) -> bool:
        answer, delta = self.answers[0], string(event.get("delta"))
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return answer.add_text(delta)
            case "response.reasoning_text.delta" | "response.reasoning_summary_text.delta":
                return answer.add_text(reasoning=delta)
            case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
                item_id = string(event.get("item_id"))
                key = item_id if item_id in answer.calls else next(reversed(answer.calls), item_id)
                return answer.add_call(key, arguments=delta)
            case "response.output_item.added" if (item := mapping(event.get("item"))).get("type") in _CALLS:
                key = string(item.get("id")) or len(answer.calls)
                return answer.add_call(key, item.get("call_id"), item.get("name"))
        self.note(event)
        if (response := mapping(event.get("response"))).get("status") in _FINAL_STATUSES:
            self.read_whole(response)
        return False

    def read_whole(self, body: Object) -> None:
        self.note(body)
        if items := objects(body.get("output")):  # A stream's last event repeats all that came before.
            self.answers[0] = _answer(items)
        if body.get("status") in _FINAL_STATUSES:
            self.answers[0].finish(mapping(body.get("incomplete_details")).get("reason") or body["status"])
        if usage := mapping(body.get("usage")):
            cached = mapping(usage.get("input_tokens_details")).get("cached_tokens")
            self.usage = token_counts(
                usage.get("input_tokens"), usage.get("output_tokens"), cached, usage.get("total_tokens")
            )


def _answer(items: list[Object]) -> Answer:
    answer = Answer()
    for index, item in enumerate(items):
        if item.get("type") == "message":
            answer.add_text(_joined(item.get("content")))
        elif item.get("type") == "reasoning":
            answer.add_text(reasoning=_reasoning(item))
        elif item.get("type") in _CALLS:
            answer.add_call(
                index, item.get("call_id"), item.get("name"), item.get("arguments", item.get("input"))
            )
    return answer
