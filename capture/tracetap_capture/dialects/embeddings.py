"""Embeddings, in OpenAI's, Ollama's and llama.cpp's forms. The vectors are never stored."""

from tracetap_capture.counts import count
from tracetap_capture.dialects import chat
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.reply import BatchReader
from tracetap_capture.dialects.request import ParsedRequest, read_prompts
from tracetap_capture.dialects.untrusted_json import Object, first_of, mapping
from tracetap_capture.dialects.usage import read_usage


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    if body.get("messages"):  # vLLM also embeds a conversation.
        return chat.read_request(body, content)
    return read_prompts(body, first_of(body, "input", "prompt", "content", "inputs", "texts"), content)


class CountsReader(BatchReader):
    """For a reply of vectors or scores, of which only the token counts are read."""

    @property
    def generates(self) -> bool:
        return False

    def read_event(self, event: Object) -> bool:
        self.note(event)
        counts = read_usage(mapping(first_of(event, "usage", "meta_info")))
        # Nothing is generated, so a total is a count of prompt tokens.
        prompt = first_of(counts | event, "prompt_tokens", "total_tokens", "prompt_eval_count")
        self.add_counts(count(event.get("index")) or 0, counts | {"prompt_tokens": prompt})
        return False


READER = CountsReader
