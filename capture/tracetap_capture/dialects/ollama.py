"""Ollama's own /api/chat and /api/generate."""

from tracetap_capture.dialects.chat import read_message
from tracetap_capture.dialects.loose import Object, mapping, objects
from tracetap_capture.dialects.reply import Reader, token_counts
from tracetap_capture.dialects.request import Request, read_common, read_sampling
from tracetap_record.keys import Keys
from tracetap_record.record import Message


def read_request(body: Object, keys: Keys) -> Request:
    sent = objects(body.get("messages"))
    if body.get("system"):
        sent.insert(0, {"role": "system", "content": body["system"]})
    if body.get("prompt") or body.get("images"):
        sent.append({"role": "user", "content": body.get("prompt"), "images": body.get("images")})
    request = read_common(body, [_message(message, keys) for message in sent])
    request.sampling = read_sampling(mapping(body.get("options")))
    request.stream = body.get("stream") is not False
    if body.get("context"):  # The earlier turns, as token ids.
        request.flags.append("partial_history")
    return request


def _message(sent: Object, keys: Keys) -> Message:
    if isinstance(images := sent.get("images"), list) and images:
        parts = [sent.get("content") or "", *({"type": "image", "data": image} for image in images)]
        sent = sent | {"content": parts}
    return read_message(sent, keys)


class OllamaReader(Reader):
    def read_event(self, event: Object) -> bool:
        answer, message = self.answers[0], mapping(event.get("message")) or event
        carried = answer.add_text(message.get("content", event.get("response")), message.get("thinking"))
        for call in objects(message.get("tool_calls")):
            function = mapping(call.get("function"))
            key = len(answer.calls)
            carried |= answer.add_call(key, call.get("id"), function.get("name"), function.get("arguments"))
        if event.get("done"):
            answer.finish(event.get("done_reason") or "stop")
            self.usage = token_counts(event.get("prompt_eval_count"), event.get("eval_count"))
        if event.get("done") or not carried:
            self.note(event)
        return carried
