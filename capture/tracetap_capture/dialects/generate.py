"""SGLang's own /generate. TGI and vLLM each have a route of that name too, with other field names."""

from tracetap_capture.counts import count
from tracetap_capture.dialects.completions import CompletionsReader
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.request import ParsedRequest, read_prompts
from tracetap_capture.dialects.untrusted_json import Object, first_of, items, mapping, objects, string
from tracetap_capture.dialects.usage import read_usage


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    prompt = first_of(body, "text", "input_ids", "token_ids", "inputs", "prompt")
    if isinstance(prompt, str) and body.get("image_data"):
        images = ({"type": "image", "data": data} for data in items(body["image_data"]))
        prompt = {"content": [prompt, *images]}
    # A batch may have parameters for each prompt. The record has room for one set.
    parameters = objects(items(first_of(body, "sampling_params", "parameters")))
    return read_prompts(body | (parameters[0] if parameters else {}), prompt, content)


class GenerateReader(CompletionsReader):
    def __init__(self) -> None:
        super().__init__()
        self._is_cumulative: bool | None = None  # By default, each of SGLang's events has all text so far.

    def read_event(self, event: Object) -> bool:
        if "choices" in event:  # vLLM
            return super().read_event(event)
        self.note(event)
        index = count(event.get("index")) or 0
        if "generated_text" in event:  # TGI
            details = mapping(event.get("details"))
            self.add_counts(index, {"completion_tokens": details.get("generated_tokens")})
            self.answers[index].finish(details.get("finish_reason") or "stop")
            return self.answers[index].add_text(event["generated_text"])
        return self._read_sglang(index, event)

    def read_choice(self, index: int, choice: Object) -> bool:
        self.has_other_output |= bool(choice.get("token_ids"))
        return super().read_choice(index, choice) or bool(choice.get("token_ids"))

    def _read_sglang(self, index: int, event: Object) -> bool:
        answer, meta, text = self.answers[index], mapping(event.get("meta_info")), string(event.get("text"))
        earlier_tokens = self.usage.get("completion_tokens")
        self.add_counts(index, read_usage(meta))
        if reason := meta.get("finish_reason"):
            answer.finish(mapping(reason).get("type") or reason)
        if meta and index == 0:
            self.extras["meta_info"] = meta
        ids, tokens = event.get("output_ids"), count(meta.get("completion_tokens"))
        if self._is_cumulative is None and any(answer.content):
            if isinstance(ids, list) and tokens:
                self._is_cumulative = len(ids) >= tokens
            else:
                self._is_cumulative = (text or "").startswith("".join(answer.content))
        if self._is_cumulative and text is not None:
            answer.content.clear()
        self.has_other_output |= text is None and bool(ids)
        has_text = answer.add_text(text)
        return self.usage.get("completion_tokens") != earlier_tokens if tokens else has_text


READER = GenerateReader
