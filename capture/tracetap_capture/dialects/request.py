"""What the dialects share in reading a request. Only fields that are named here or in a dialect are kept."""

from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.sampling import read_sampling
from tracetap_capture.dialects.tools import read_tools
from tracetap_capture.dialects.untrusted_json import Object, items, json_text, mapping, string
from tracetap_capture.engines.table import REQUEST_FIELDS
from tracetap_record.record import Batch, Message, Part, Sampling
from tracetap_record.transcript import content_text

# A role is stored even when text is not, so it must be one of these.
_ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"})
_MAX_CLIENT_FIELDS = 100


@dataclass(slots=True, repr=False)
class ParsedRequest:
    messages: list[Message] | None = None
    tools: list[dict[str, Any]] | None = None
    sampling: Sampling | None = None
    batch: Batch | None = None
    model: str | None = None
    stream: bool = False
    is_compaction: bool = False
    flags: list[str] = field(default_factory=list)

    # The rest is never stored as it is.
    user: str | None = None
    metadata: Object = field(default_factory=dict)  # Labels are read from it.
    client_metadata: Object = field(default_factory=dict)  # An agent's own ids.
    extras: Object = field(default_factory=dict)  # An engine's own fields, for its adapter.
    cache_salt: str | None = None
    token_ids: list[list[int]] | None = None  # Each prompt's, if all prompts were sent that way.
    conversation_id: str | None = None  # The engine holds the earlier turns under this id,
    previous_id: str | None = None  # or under this id of the previous reply.
    can_be_continued: bool = False  # A later request may name this reply's id.
    compacted: str | None = None  # What a compaction returned, now sent in place of the earlier turns.


def read_common(body: Object, messages: list[Message]) -> ParsedRequest:
    """A request with the fields that all APIs have in common."""
    metadata = mapping(body.get("metadata"))
    return ParsedRequest(
        messages=messages,
        tools=read_tools(body.get("tools") or body.get("functions")) or None,
        sampling=read_sampling(body),
        model=string(body.get("model")),
        stream=body.get("stream") is True,
        user=json_text(body.get("user") or body.get("safety_identifier") or metadata.get("user_id")) or None,
        metadata=metadata,
        client_metadata=dict(islice(mapping(body.get("client_metadata")).items(), _MAX_CLIENT_FIELDS)),
        extras={name: body[name] for name in REQUEST_FIELDS if name in body},
        cache_salt=string(body.get("cache_salt")),
    )


def read_prompts(body: Object, sent: Any, content: ContentReader) -> ParsedRequest:
    """A request with one prompt or a list of them. Each, as text or as token ids, becomes a user message."""
    prompts = split_prompts(sent)
    messages: list[Message] = [{"role": "user", "content": _prompt(prompt, content)} for prompt in prompts]
    request = read_common(body, messages)
    if prompts and all(isinstance(prompt, list) and _are_token_ids(prompt) for prompt in prompts):
        request.token_ids = prompts
    if len(prompts) > 1 and request.token_ids:
        request.batch = {"unit": "token", "prompt_lengths": [len(prompt) for prompt in prompts]}
    elif len(prompts) > 1:
        request.batch = {"unit": "byte", "prompt_lengths": [len(content_text(m).encode()) for m in messages]}
    return request


def split_prompts(sent: Any) -> list[Any]:
    """Split a `prompt` into prompts. A list that holds a token id is one prompt, and any other is several."""
    return [sent] if isinstance(sent, list) and int in map(type, sent) else items(sent)


def role(value: Any) -> str:
    return value if isinstance(value, str) and value in _ROLES else "other"


def _are_token_ids(values: list[Any]) -> bool:
    return set(map(type, values)) == {int} and min(values) >= 0 and max(values) < 2**32


def _prompt(prompt: Any, content: ContentReader) -> str | list[Part] | None:
    if isinstance(prompt, dict) and "content" in prompt:
        return content.as_sent(prompt["content"])
    if not isinstance(prompt, list):
        return content.as_sent(prompt)
    parts: list[Part] = []  # llama.cpp accepts token ids and text in one prompt.
    for kind, run in groupby(prompt, type):
        values = list(run)
        parts += [content.token_ids(values)] if kind is int else items(content.as_sent(values))
    return parts
