"""OpenAI's text completions."""

from tracetap_capture.dialects import llama_completion
from tracetap_capture.dialects.chat import ChatReader
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.request import ParsedRequest, read_prompts
from tracetap_capture.dialects.untrusted_json import Object, string


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    request = read_prompts(body, body.get("prompt"), content)
    if request.messages is not None and (suffix := string(body.get("suffix"))):
        request.messages.append({"role": "user", "name": "suffix", "content": suffix})
    return request


class CompletionsReader(ChatReader):
    may_be_list = True

    def read_event(self, event: Object) -> bool:
        if "tokens_predicted" in event:  # llama.cpp answers in its own format on /completions without /v1.
            return llama_completion.read_result(self, event)
        return super().read_event(event)

    def read_choice(self, index: int, choice: Object) -> bool:
        return self.answers[index].add_text(choice.get("text"))


READER = CompletionsReader
