"""llama.cpp's own /completion and /infill."""

from tracetap_capture.counts import count
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.reply import BatchReader
from tracetap_capture.dialects.request import ParsedRequest, read_prompts
from tracetap_capture.dialects.untrusted_json import Object, items, mapping, objects, string
from tracetap_record.record import Message


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    prompt = body.get("prompt")
    if isinstance(prompt, dict):
        images = ({"type": "image", "data": data} for data in items(prompt.get("multimodal_data")))
        prompt = {"content": [prompt.get("prompt_string") or "", *images]}
    request = read_prompts(body, prompt, content)
    # The text around the gap that /infill fills.
    before = [("context", extra.get("text")) for extra in objects(body.get("input_extra"))]
    before.append(("prefix", body.get("input_prefix")))
    after = [("suffix", body.get("input_suffix"))]
    request.messages = [*_named(before), *(request.messages or ()), *_named(after)]
    return request


def _named(texts: list[tuple[str, object]]) -> list[Message]:
    return [{"role": "user", "name": name, "content": string(text)} for name, text in texts if text]


def read_result(reader: BatchReader, result: Object) -> bool:
    index = count(result.get("index")) or 0
    answer = reader.answers[index]
    counts = {
        "prompt_tokens": result.get("tokens_evaluated"),
        "completion_tokens": result.get("tokens_predicted"),
        # Not `tokens_cached`, which is the size of the cache after this request.
        "cached_tokens": mapping(result.get("timings")).get("cache_n"),
    }
    reader.add_counts(index, counts)
    reader.note(result)
    if result.get("stop") is True:
        answer.finish(result.get("stop_type") or "stop")
    return answer.add_text(result.get("content"))


class LlamaCompletionReader(BatchReader):
    def read_event(self, event: Object) -> bool:
        return read_result(self, event)


READER = LlamaCompletionReader
