"""The APIs that are captured, and their paths.

To add one, add a line to `APIS` and a module of the same name to `tracetap_capture.dialects`.
"""

import re
from typing import Literal, NamedTuple


class Api(NamedTuple):
    name: str
    endings: tuple[str, ...]  # A path may have any prefix before an ending, such as /v1.
    operation: Literal["chat", "text_completion", "embeddings", "rerank"]  # OpenTelemetry's words
    is_conversation: bool = False  # The engine puts the messages through a chat template.
    usage_on_request: bool = False  # A stream has token counts only if the request asks for them.
    keeps_history: bool = False  # A request may name an earlier reply instead of sending the history again.
    gets_advice: bool = False  # Engines can report their figures here, so a missing one is worth a log line.

    @property
    def generates(self) -> bool:
        return self.operation in ("chat", "text_completion")


CHAT = Api(
    "chat", ("/chat/completions",), "chat", is_conversation=True, usage_on_request=True, gets_advice=True
)
APIS = (
    CHAT,
    Api("completions", ("/completions",), "text_completion", usage_on_request=True, gets_advice=True),
    Api("responses", ("/responses",), "chat", is_conversation=True, keeps_history=True),
    Api("messages", ("/messages",), "chat", is_conversation=True),
    Api("responses_compact", ("/responses/compact",), "chat", is_conversation=True),
    Api("embeddings", ("/embeddings", "/embedding", "/embed"), "embeddings"),
    Api("rerank", ("/rerank", "/reranking", "/score"), "rerank"),
    Api("llama_completion", ("/completion", "/infill"), "text_completion"),
    Api("generate", ("/generate",), "text_completion"),
    Api("ollama", ("/api/chat",), "chat", is_conversation=True, gets_advice=True),
    Api("ollama", ("/api/generate",), "text_completion", is_conversation=True, gets_advice=True),
)

_BY_NAME = {api.name: api for api in APIS}
_BY_ENDING = {ending: api for api in APIS for ending in api.endings}
# OpenAI's Assistants API stores a message under this path, and runs no model.
_NOT_INFERENCE = re.compile(r"/threads/[^/]+/messages$")


def api_named(name: str | None) -> Api | None:
    return _BY_NAME.get(name or "")


def find_api(path: str) -> Api | None:
    """The API of a path without its query. Endings have one or two segments, and the longer one wins."""
    *before, last = path.rstrip("/").rsplit("/", 2)
    if not before or _NOT_INFERENCE.search(path):
        return None
    return _BY_ENDING.get(f"/{before[-1]}/{last}") or _BY_ENDING.get(f"/{last}")


def api_of(path: str) -> str | None:
    return api.name if (api := find_api(path)) else None


def is_captured(method: str, path: str) -> bool:
    return method == "POST" and api_of(path) is not None
