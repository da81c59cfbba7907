"""OpenAI's /v1/embeddings. The vectors are never read."""

from tracetap_capture.dialects.chat import ChatReader, read_message
from tracetap_capture.dialects.loose import Object, objects
from tracetap_capture.dialects.request import Request, prompt_messages, read_common
from tracetap_record.keys import Keys


def read_request(body: Object, keys: Keys) -> Request:
    messages = [read_message(message, keys) for message in objects(body.get("messages"))]  # vLLM's other form
    return read_common(body, messages or prompt_messages(body.get("input"), keys))


class EmbeddingsReader(ChatReader):
    generates = False
