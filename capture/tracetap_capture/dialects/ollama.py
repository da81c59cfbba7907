"""Ollama's own /api/chat and /api/generate."""

from tracetap_capture.dialects.chat import read_message
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.reply import REPLY_ID, ReplyReader
from tracetap_capture.dialects.request import ParsedRequest, read_common
from tracetap_capture.dialects.sampling import read_sampling
from tracetap_capture.dialects.untrusted_json import Object, items, json_text, mapping, objects
from tracetap_capture.dialects.usage import updated
from tracetap_record.record import Message


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    sent = objects(body.get("messages"))
    if body.get("system"):
        sent.insert(0, {"role": "system", "content": body["system"]})
    if body.get("prompt") or body.get("images"):
        sent.append({"role": "user", "content": body.get("prompt"), "images": body.get("images")})
    if body.get("suffix"):
        sent.append({"role": "user", "name": "suffix", "content": body["suffix"]})
    request = read_common(body, [_message(message, content) for message in sent])
    think, schema = body.get("think"), body.get("format")
    request.sampling = read_sampling(
        mapping(body.get("options"))
        | {"thinking": None if think is None else bool(think), "reasoning_effort": think}
        | {"json_object": schema == "json", "json_schema": mapping(schema)}
    )
    request.stream = body.get("stream") is not False
    request.can_be_continued = True
    if body.get("context"):  # The earlier turns, as the token ids that the previous reply ended with.
        request.previous_id = json_text(body["context"])
    return request


def _message(sent: Object, content: ContentReader) -> Message:
    if images := items(sent.get("images")):
        parts = [sent.get("content") or "", *({"type": "image", "data": image} for image in images)]
        sent = sent | {"content": parts}
    return read_message(sent, content)


class OllamaReader(ReplyReader):
    def read_event(self, event: Object) -> bool:
        answer, message = self.answers[0], mapping(event.get("message")) or event
        carried = answer.add_text(message.get("content", event.get("response")), message.get("thinking"))
        for call in objects(message.get("tool_calls")):
            function = mapping(call.get("function"))
            self.start_call(answer).add(call.get("id"), function.get("name"), function.get("arguments"))
            carried = True
        if event.get("done"):
            answer.finish(event.get("done_reason") or "stop")
            prompt, output = event.get("prompt_eval_count"), event.get("eval_count")
            self.usage = updated(self.usage, {"prompt_tokens": prompt, "completion_tokens": output})
            if event.get("context"):
                self.extras[REPLY_ID] = json_text(event["context"])
        if event.get("done") or not carried:
            self.note(event)
        return carried


READER = OllamaReader
