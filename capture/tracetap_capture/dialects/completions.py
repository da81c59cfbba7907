"""OpenAI's /v1/completions."""

from tracetap_capture.dialects.chat import ChatReader
from tracetap_capture.dialects.loose import Object, string
from tracetap_capture.dialects.reply import Answer
from tracetap_capture.dialects.request import Request, prompt_messages, read_common
from tracetap_record.keys import Keys


def read_request(body: Object, keys: Keys) -> Request:
    messages = prompt_messages(body.get("prompt"), keys)
    if suffix := string(body.get("suffix")):
        messages.append({"role": "user", "name": "suffix", "content": suffix})
    return read_common(body, messages)


class CompletionsReader(ChatReader):
    def read_choice(self, answer: Answer, choice: Object) -> bool:
        return answer.add_text(choice.get("text"))
