"""What an engine lets a load generator ask for. Each adapter holds its engine's `Abilities`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracetap_record.record import Message

type Post = Callable[[str, dict[str, Any]], Any]  # takes a path and a body; returns the reply's JSON, or None
# Counts a prompt's tokens, chat template included
type CountTokens = Callable[[Post, str, list[Message]], Any]

COMMON_SAMPLING = ("temperature", "top_p", "seed", "n", "frequency_penalty", "presence_penalty")
WIDER_SAMPLING = (*COMMON_SAMPLING, "top_k", "min_p", "repetition_penalty")


def count_by_tokenize(post: Post, model: str, messages: list[Message]) -> Any:
    return (post("/tokenize", {"model": model, "messages": messages}) or {}).get("count")


def count_by_usage(post: Post, model: str, messages: list[Message]) -> Any:
    """Count a prompt's tokens by asking for a reply of one token, for an engine with no tokenizer route."""
    reply = post("/v1/chat/completions", {"model": model, "messages": messages, "max_tokens": 1})
    return ((reply or {}).get("usage") or {}).get("prompt_tokens")


@dataclass(frozen=True, slots=True)
class Abilities:
    """The defaults are for an engine that we do not know: vLLM's fields, which most accept or ignore."""

    # The APIs in which `ignore_eos` makes a reply run to its token limit.
    forced_length_apis: frozenset[str] = frozenset({"chat", "completions"})
    # Whether a forced length may go with `tool_choice: auto` and tools that are not `strict`. If not,
    # send `tool_choice: none`, which keeps the tools in the prompt.
    forces_length_with_tools: bool = False
    # Whether it may go with a grammar: a JSON reply format, a strict tool, or a required or named tool.
    # A finished grammar allows only the end-of-text token, which a forced length forbids.
    forces_length_with_grammar: bool = False
    has_min_tokens: bool = True  # `min_tokens` also keeps end-of-text tokens out of the reply.
    priority_sign: int | None = 1  # 1: a lower value goes first. None: it has no `priority` field.
    has_cache_salt: bool = False
    keeps_connections: bool = True
    checks_model: bool = True  # whether it refuses a model that it does not serve
    stands_in_for_any_model: bool = False
    sampling: tuple[str, ...] = COMMON_SAMPLING  # what a request that is translated to chat may keep
    # The engine's names for request fields, keyed by vLLM's names. `grammar` and `regex` are those in
    # `structured_outputs`.
    field_names: Mapping[str, str] = field(default_factory=dict)
    counters: tuple[CountTokens, ...] = ()  # tried in order

    @property
    def forces_length(self) -> bool:
        return bool(self.forced_length_apis)
