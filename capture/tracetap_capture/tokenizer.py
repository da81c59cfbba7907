"""A model's tokenizer and chat template: the token ids that the engine would see."""

import hashlib
import json
import re
from array import array
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

from cachetools import LRUCache

from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.fields import choices
from tracetap_record.record import Choice, Message, Record, Recount
from tracetap_record.transcript import content_text, is_all_text, is_conversation, turn_text

CACHE_BYTES = 64 * 2**20  # 16 million tokens: the histories of 160 conversations of 100,000.
_ENTRY_BYTES = 300
_FILES = ["tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
_SEARCH_CHARS = 64

type Ids = array[int]


@dataclass(slots=True, repr=False)
class Encoded:
    prompt: Ids
    message_ends: list[int]
    reply: Ids


class ChatTokenizer:
    def __init__(self, name: str, tokenizer_json: str, config: dict[str, Any]) -> None:
        from tokenizers import Tokenizer

        self.name = name
        self._tokenizer = Tokenizer.from_str(tokenizer_json).compile()
        source = config.get("chat_template") or ""
        if isinstance(source, list):
            source = next((entry["template"] for entry in source if entry["name"] == "default"), "")
        self.fingerprint = hashlib.sha256((tokenizer_json + source).encode()).hexdigest()
        self._template = _compile_template(source) if source else None
        self._specials = {
            key: value["content"] if isinstance(value, dict) else value
            for key, value in config.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        # The tokenizer splits at special tokens, so each piece between them can be encoded separately and
        # cached. A message that comes back as history is then encoded only once.
        used = [
            re.escape(token.content)
            for token in self._tokenizer.added_tokens.values()
            if not (token.lstrip or token.single_word or token.normalized)
            and (token.content in source or token.content in self._specials.values())
        ]
        self._splitter = re.compile("|".join(used) or "(?!)")
        self._cache: LRUCache[int, Ids] = LRUCache(CACHE_BYTES, lambda ids: 4 * len(ids) + _ENTRY_BYTES)

    def encode(self, text: str) -> Ids:
        """Token ids, without those that the tokenizer adds around a text. Do not change the result."""
        ids = self._cache.get(key := hash(text))
        if ids is None:
            ids = array("I", self._tokenizer.encode(text, add_special_tokens=False, truncation=None).ids)
            if 4 * len(ids) + _ENTRY_BYTES < CACHE_BYTES:
                self._cache[key] = ids
        return ids

    def encode_record(self, record: Record) -> Encoded | None:
        """None when the chat template refuses the conversation."""
        messages, answer = record.get("messages") or [], record.get("completion") or {}
        if self._template is None or not is_conversation(record):
            pieces = [self.encode(turn_text(message)) for message in messages]
            return Encoded(
                _joined(pieces), list(accumulate(map(len, pieces))), self.encode(turn_text(answer))
            )
        turns = [_template_turn(message) for message in messages]
        if (text := self._render(turns, record, add_generation_prompt=True)) is None:
            return None
        starts = [0, *(found.start() for found in self._splitter.finditer(text))]
        pieces = [
            self.encode(text[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=True)
        ]
        offsets = [0, *accumulate(map(len, pieces))]
        ends = [offsets[bisect_right(starts, at) - 1] for at in _message_starts(text, messages)[1:]]
        reply = content_text(answer)
        if answer.get("tool_calls"):  # Only the template knows how this model writes a call.
            whole = self._render([*turns, _template_turn(answer)], record, add_generation_prompt=False) or ""
            reply = whole[len(text) :] if whole.startswith(text) else reply
        return Encoded(_joined(pieces), [*ends, offsets[-1]], self.encode(reply))

    def recount(self, record: Record, encoded: Encoded | None = None) -> Recount:
        """The prompt's count is null if the record lacks part of the prompt, such as an image."""
        is_whole = is_all_text(record) and "partial_history" not in (record.get("flags") or ())
        encoded = (encoded or self.encode_record(record)) if is_whole and record.get("messages") else None
        answers = [(choice.get("reasoning") or "") + turn_text(choice) for choice in choices(record)]
        return {
            "tokenizer": self.name,
            "prompt_tokens": len(encoded.prompt) if encoded else None,
            "completion_tokens": sum(len(self.encode(text)) for text in answers) if any(answers) else None,
        }

    def _render(self, turns: list[dict[str, Any]], record: Record, **options: bool) -> str | None:
        try:
            assert self._template is not None
            return self._template(_template_variables(record) | self._specials | options, messages=turns)
        except Exception:  # A template rejects a conversation by raising an exception of any type.
            return None


def load_tokenizer(name_or_file: str) -> ChatTokenizer:
    """Load by a model's name on Hugging Face, its folder, or the path of its tokenizer.json."""
    require_extra("tokenizer", "tokenizers", "jinja2", "huggingface_hub")
    path, name = Path(name_or_file).expanduser(), name_or_file
    if path.exists():
        path = path / _FILES[0] if path.is_dir() else path
        name = path.absolute().parent.name if path.name == _FILES[0] else path.stem
    else:
        path = _download(name_or_file) / _FILES[0]
    config_path, template_path = path.with_name(_FILES[1]), path.with_name(_FILES[2])
    try:
        config = json.loads(config_path.read_bytes()) if config_path.exists() else {}
        if template_path.exists():
            config["chat_template"] = template_path.read_text("utf-8")
        return ChatTokenizer(name, path.read_text("utf-8"), config)
    except Exception as error:
        reason = str(error).partition("\n")[0][:200]
        raise TracetapError(f"Cannot load the tokenizer {name_or_file}: {reason}") from None


def _download(model: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    if model.endswith(".json") or model.startswith((".", "/", "~")):
        raise TracetapError(f"Cannot load the tokenizer {model}: no such file.")
    disable_progress_bars()
    try:
        return Path(snapshot_download(model, allow_patterns=_FILES))
    except Exception as error:
        raise TracetapError(
            f"Cannot load the tokenizer {model}: no such file, and Hugging Face gave {type(error).__name__}. "
            "Check the name, set HF_TOKEN for a gated model, or give the path of its tokenizer.json."
        ) from None


def _compile_template(source: str) -> Callable[..., str]:
    """Compile in a sandbox, with the options and helpers that models' templates expect."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise ValueError(message)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **how: json.dumps(value, **{"ensure_ascii": False} | how)
    environment.globals |= {"raise_exception": refuse, "strftime_now": lambda f: datetime.now().strftime(f)}
    # These tags only mark text for training.
    source = re.sub(r"(\{%-?\s*)(end)?generation(\s*-?%\})", r"\1\2with\3", source)
    return environment.from_string(source).render


def _template_variables(record: Record) -> dict[str, Any]:
    sampling, tools = record.get("sampling") or {}, record.get("tools") or ()
    functions = [{"type": "function", "function": tool["function"]} for tool in tools if "function" in tool]
    variables: dict[str, Any] = {}
    if thinking := sampling.get("thinking"):
        variables["enable_thinking"] = thinking != "disabled"
    if effort := sampling.get("reasoning_effort"):
        variables["reasoning_effort"] = effort
    return variables | (sampling.get("chat_template_kwargs") or {}) | {"tools": functions or None}


def _template_turn(turn: Message | Choice) -> dict[str, Any]:
    """A message as engines pass it to the template: content as text, and arguments parsed."""
    result: dict[str, Any] = {key: turn.get(key) for key in ("name", "tool_call_id") if turn.get(key)}
    result |= {"role": turn.get("role", "assistant"), "content": content_text(turn)}
    if reasoning := turn.get("reasoning"):  # Each template reads one of these names.
        result |= dict.fromkeys(("reasoning_content", "reasoning", "thinking"), reasoning)
    for call in turn.get("tool_calls") or ():
        function = call.get("function") or {}
        try:
            arguments = json.loads(function.get("arguments") or "{}")
        except (ValueError, RecursionError):
            arguments = function.get("arguments")
        result.setdefault("tool_calls", []).append({**call, "function": {**function, "arguments": arguments}})
    return result


def _message_starts(text: str, messages: list[Message]) -> list[int]:
    """Where each message's text starts, or an earlier place where the template rewrote or dropped it."""
    places, at, slack = [], 0, 2**16
    for message in messages:
        content = content_text(message).strip()
        found = text.find(content[:_SEARCH_CHARS], at, at + slack)
        places.append(at if found < 0 else found)
        if found >= 0:
            at = found + (len(content) if text.startswith(content, found) else 0)
    return places


def _joined(pieces: list[Ids]) -> Ids:
    return array("I", b"".join(pieces))
