"""What each engine lets a load generator ask for. A new engine is one line in the table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracetap_record.record import Message

type Post = Callable[[str, dict[str, Any]], Any]  # from a path and a body to the reply's JSON, or None
type CountTokens = Callable[[Post, str, list[Message]], Any]  # of a model's prompt, with its chat template

COMMON_SAMPLING = ("temperature", "top_p", "seed", "n", "frequency_penalty", "presence_penalty")
_WIDER_SAMPLING = (*COMMON_SAMPLING, "top_k", "min_p", "repetition_penalty")


def _by_tokenize(post: Post, model: str, messages: list[Message]) -> Any:
    return (post("/tokenize", {"model": model, "messages": messages}) or {}).get("count")


def _by_template(post: Post, model: str, messages: list[Message]) -> Any:
    prompt = (post("/apply-template", {"model": model, "messages": messages}) or {}).get("prompt")
    reply = post("/tokenize", {"model": model, "content": prompt, "add_special": True}) if prompt else None
    return len((reply or {}).get("tokens") or ()) or None


def by_asking(post: Post, model: str, messages: list[Message]) -> Any:
    """With no tokenizer route, a reply of one token tells the prompt's length."""
    reply = post("/v1/chat/completions", {"model": model, "messages": messages, "max_tokens": 1})
    return ((reply or {}).get("usage") or {}).get("prompt_tokens")


@dataclass(frozen=True, slots=True)
class Abilities:
    """The defaults are for an engine that we do not know: vLLM's fields, which most accept or ignore."""

    forces_length: bool = True  # with ignore_eos
    has_min_tokens: bool = True  # which also keeps end-of-text tokens out of the reply
    priority_sign: int | None = 1  # 1: a lower value goes first
    has_cache_salt: bool = False
    keeps_connections: bool = True
    checks_model: bool = True  # it refuses a name that it does not serve
    sampling: tuple[str, ...] = COMMON_SAMPLING
    counters: tuple[CountTokens, ...] = ()  # tried in order


_VLLM = Abilities(has_cache_salt=True, sampling=_WIDER_SAMPLING, counters=(_by_tokenize, by_asking))
_ABILITIES = {
    "vllm": _VLLM,
    "simulated": _VLLM,
    "sglang": Abilities(
        priority_sign=-1,
        has_cache_salt=True,
        checks_model=False,
        sampling=_WIDER_SAMPLING,
        counters=(_by_tokenize, by_asking),
    ),
    "llama.cpp": Abilities(
        has_min_tokens=False,
        keeps_connections=False,  # It promises keep-alive, and then closes after every stream.
        priority_sign=None,
        checks_model=False,
        sampling=_WIDER_SAMPLING,
        counters=(_by_template, by_asking),
    ),
    "ollama": Abilities(forces_length=False, priority_sign=None, counters=(by_asking,)),
}


def abilities_of(engine_name: str | None) -> Abilities:
    return _ABILITIES.get(engine_name or "", Abilities())
