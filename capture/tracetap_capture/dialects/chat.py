"""OpenAI's /v1/chat/completions."""

from tracetap_capture.dialects.loose import Object, count, mapping, objects, string
from tracetap_capture.dialects.reply import Answer, Reader, token_counts
from tracetap_capture.dialects.request import Request, content, read_common, role, tool_call
from tracetap_record.keys import Keys
from tracetap_record.record import Message


def read_request(body: Object, keys: Keys) -> Request:
    return read_common(body, [read_message(message, keys) for message in objects(body.get("messages"))])


def read_message(sent: Object, keys: Keys) -> Message:
    message: Message = {"role": role(sent.get("role")), "content": content(sent.get("content"), keys)}
    if name := string(sent.get("name")):
        message["name"] = name
    if reasoning := string(sent.get("reasoning") or sent.get("reasoning_content") or sent.get("thinking")):
        message["reasoning"] = reasoning
    if call_id := string(sent.get("tool_call_id")):
        message["tool_call_id"] = call_id
    if calls := _calls(sent):
        message["tool_calls"] = [
            tool_call(call.get("id"), function.get("name"), function.get("arguments"))
            for call, function in calls
        ]
    return message


def _calls(message: Object) -> list[tuple[Object, Object]]:
    """Each tool call beside its function, the older `function_call` included."""
    if function := mapping(message.get("function_call")):
        return [({}, function)]
    return [(call, mapping(call.get("function"))) for call in objects(message.get("tool_calls"))]


class ChatReader(Reader):
    def read_event(self, event: Object) -> bool:
        if self._read_plain_token(event):
            return True
        carried = False
        for position, choice in enumerate(objects(event.get("choices"))):
            index = choice.get("index")
            answer = self.answers[index if type(index) is int else position]
            carried |= self.read_choice(answer, choice)
            if reason := choice.get("finish_reason"):
                answer.finish(reason)
                if answer is self.answers.get(0) and choice.get("meta_info"):
                    self.extras["meta_info"] = choice["meta_info"]
        if usage := mapping(event.get("usage")):
            cached = mapping(usage.get("prompt_tokens_details")).get("cached_tokens")
            self.usage = token_counts(
                usage.get("prompt_tokens"), usage.get("completion_tokens"), cached, usage.get("total_tokens")
            )
        self.note(event)
        return carried

    def _read_plain_token(self, event: Object) -> bool:
        """The short way for an event that is one piece of text and nothing else, as nearly all are."""
        try:
            (choice,) = event["choices"]
            delta, index = choice["delta"], choice["index"]
            text = delta["content"]
        except (KeyError, TypeError, ValueError):
            return False
        if len(delta) > 1 or type(text) is not str or type(index) is not int or not text:
            return False
        if choice.get("finish_reason") or event.get("usage") or "timings" in event or "error" in event:
            return False
        self.answers[index].content.append(text)
        return True

    def read_choice(self, answer: Answer, choice: Object) -> bool:
        is_delta = "delta" in choice
        part = mapping(choice.get("delta" if is_delta else "message"))
        text = part.get("content")
        carried = answer.add_text(
            part.get("refusal") if text is None else text,
            part.get("reasoning_content") or part.get("reasoning"),
        )
        if "tool_calls" in part or "function_call" in part:
            for call, function in _calls(part):
                key = _fragment_key(answer, call) if is_delta else len(answer.calls)
                carried |= answer.add_call(
                    key, call.get("id"), function.get("name"), function.get("arguments")
                )
        return carried


def _fragment_key(answer: Answer, fragment: Object) -> object:
    """Its index; without one, an id opens a call and a bare fragment continues the last."""
    index = count(fragment.get("index"))
    return index if index is not None else string(fragment.get("id")) or next(reversed(answer.calls), 0)
