"""Writing a request in each API: the reverse of `tracetap_capture.dialects`.

To add an API, add a module with a function from a `Draft` to a body, and a line in `WRITERS`. An API without
a line is replayed in the OpenAI API that does the same job.
"""

from collections.abc import Callable
from typing import NamedTuple

from tracetap_lab.replay.apis import chat, messages, ollama, prompts, responses
from tracetap_lab.replay.apis.draft import Body, Draft
from tracetap_record.routes import Api, find_api


class Writer(NamedTuple):
    path: str
    write: Callable[[Draft], Body]

    @property
    def api(self) -> Api:
        api = find_api(self.path)
        assert api
        return api


CHAT = Writer("/v1/chat/completions", chat.write)
COMPLETIONS = Writer("/v1/completions", prompts.write_completions)
EMBEDDINGS = Writer("/v1/embeddings", prompts.write_embeddings)
RERANK = Writer("/v1/rerank", prompts.write_rerank)
WRITERS = (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    RERANK,
    Writer("/v1/responses", responses.write),
    Writer("/v1/messages", messages.write),
    Writer("/api/chat", ollama.write_chat),
    Writer("/api/generate", ollama.write_generate),
)
_BY_API = {writer.api: writer for writer in WRITERS}
_BY_OPERATION = {writer.api.operation: writer for writer in (CHAT, COMPLETIONS, EMBEDDINGS, RERANK)}


def fallback_writer(api: Api) -> Writer:
    """The writer to use for a target that lacks the recorded API."""
    return CHAT if api.is_conversation else _BY_OPERATION[api.operation]


def writer_for(api: Api) -> Writer:
    return _BY_API.get(api) or fallback_writer(api)
