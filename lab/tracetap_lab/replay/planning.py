"""Deciding what to send for a recorded request: to which target, in which API, and what is changed."""

import secrets
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Literal, cast
from urllib.parse import quote

import orjson

from tracetap_capture.engines.abilities import WIDER_SAMPLING, Abilities
from tracetap_capture.engines.table import abilities_of
from tracetap_lab.replay.apis import CHAT, COMPLETIONS, Writer, fallback_writer, writer_for
from tracetap_lab.replay.apis.draft import Draft
from tracetap_lab.replay.conversations import (
    Conversations,
    ReplayedConversation,
    ReplayedTurn,
    generated_messages,
)
from tracetap_lab.replay.models import RequestedModel, choose_model, requested_model
from tracetap_lab.replay.options import Options, ReplayOptions
from tracetap_lab.replay.requests import RecordedRequest, prompt_sizes
from tracetap_lab.replay.selection import ContextScaler
from tracetap_lab.replay.target import Target, Template
from tracetap_lab.replay.words import PromptGenerator, random_words, spell
from tracetap_record import fields
from tracetap_record.record import Message, Record, Sampling
from tracetap_record.routes import Api

SALT_WORDS = 5  # 34 bits, so that no two salts of a run are alike
OPEN_ENDED_FACTOR = 4  # In stress, a tool request without a limit may run to this many times its length.
PARENT_SESSION_HEADER = "x-parent-session-id"
_NO_TEMPLATE = Template(0, 0, 0)
# These make sense only with the recorded prompt and tools.
_TEXT_PARAMETERS = (
    *("tool_choice", "tool_name", "parallel_tool_calls", "response_format", "response_schema"),
    *("response_strict", "grammar", "grammar_type", "chat_template_kwargs"),
)

# A reply is forced to its recorded length, only capped at it, or free to run to the client's own limit.
type LengthRule = Literal["forced", "capped", "free"]


@dataclass(slots=True)
class TargetSet:
    """The targets, with the models, APIs and chat template that were looked up before the run."""

    targets: list[Target]
    models: list[dict[RequestedModel, str]]  # for each target
    template: Template

    @staticmethod
    def prepare(
        targets: list[Target], wanted: set[RequestedModel], apis: set[Api], model: str | None, generates: bool
    ) -> "TargetSet":
        if model:
            wanted = {RequestedModel(model, True, next((one.api for one in wanted), CHAT.api))}
        ordered = sorted(
            wanted or {RequestedModel(None, False)}, key=lambda one: (not one.api.generates, str(one))
        )
        models = [{one: choose_model(one, target) for one in ordered} for target in targets]
        for writer in {writer_for(api) for api in apis} - {fallback_writer(api) for api in apis}:
            for target, names in zip(targets, models, strict=True):
                target.check_api(writer, names[ordered[0]])
        template = targets[0].measure_template(models[0][ordered[0]]) if generates else Template()
        return TargetSet(targets, models, template)

    @property
    def model_names(self) -> list[str]:
        return sorted({name for models in self.models for name in models.values()})


@dataclass(slots=True, eq=False, repr=False)
class PlannedRequest:
    request: RecordedRequest
    conversation: ReplayedConversation
    turn: ReplayedTurn
    target: Target
    writer: Writer
    body: bytes
    headers: dict[str, str]
    prompt_tokens: int  # as recorded, or as scaled
    output_tokens: int
    length_rule: LengthRule
    has_tool_calls_off: bool
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    # Set when it is scheduled.
    number: int = 0
    due: float = 0.0
    turn_wait_s: float = 0.0

    @property
    def is_generated(self) -> bool:
        return self.turn.words is not None

    @property
    def is_translated(self) -> bool:
        return self.writer.api != fields.api_traits(self.request.record)


class Planner:
    """Plan a turn only after the turns that it waits for have ended, since it may repeat their replies."""

    def __init__(self, target_set: TargetSet, options: Options, scaler: ContextScaler | None = None) -> None:
        self._target_set, self._options = target_set, options
        self._replay = options if isinstance(options, ReplayOptions) else ReplayOptions()
        self._scaler = scaler or ContextScaler()
        self._generator = PromptGenerator(str(options.seed), self._scaler)
        self._conversations = Conversations()
        # On an engine that has this field, every replay of load starts with a cold cache.
        self._cache_salt = None if self._replay.as_recorded else secrets.token_hex(8)

    def plan(
        self,
        request: RecordedRequest,
        salt: str | None = None,
        *,
        waited: bool = False,
        keep_stops: bool = False,
    ) -> PlannedRequest:
        """Requests with different salts share no prefix. With `keep_stops`, the reply ends by itself."""
        record, conversation, turn = request.record, self._conversations.of(request), ReplayedTurn.of(request)
        place = conversation.number % len(self._target_set.targets)
        target, models = self._target_set.targets[place], self._target_set.models[place]
        is_generated = not request.has_text or self._scaler.is_needed
        writer = self._writer(record, target, is_generated)
        prompt_tokens, output_tokens = self._scaler.lengths(request)
        turn.sent_tokens = prompt_tokens
        draft = Draft(
            models.get(requested_model(record)) or next(iter(models.values())),
            record.get("messages") or [],
            (record.get("sampling") or {}).copy(),
            record.get("tools") or [],
            stream=bool(record.get("stream")) or not self._replay.as_recorded,
            is_translated=writer.api != fields.api_traits(record),
            field_names=target.abilities.field_names,
        )
        if draft.is_translated:
            _drop(draft, [name for name in WIDER_SAMPLING if name not in target.abilities.sampling])
        if is_generated:
            self._generate(draft, request, turn, conversation if waited else None, writer)
        elif not self._replay.as_recorded:
            draft.messages = conversation.with_live_replies(draft.messages)
        conversation.recent.append(turn)
        if salt and not self._replay.as_recorded:
            draft.messages = _salted(draft.messages, salt, writer, keep_length=is_generated)
        if keep_stops and (draft.sampling.get("max_tokens") or 0) <= 0:
            draft.sampling["max_tokens"] = OPEN_ENDED_FACTOR * output_tokens
        choice = draft.sampling.get("tool_choice")
        rule: LengthRule = (
            "free" if keep_stops else self._set_length(draft, output_tokens, writer, target, is_generated)
        )
        self._set_priority(draft, record, turn.sent_tokens, output_tokens, target.abilities)
        body = writer.write(draft)
        if target.abilities.has_cache_salt and (cache_salt := salt or self._cache_salt):
            body["cache_salt"] = cache_salt
        return PlannedRequest(
            *(request, conversation, turn, target, writer, orjson.dumps(body), self._headers(request)),
            prompt_tokens=prompt_tokens,
            output_tokens=output_tokens,
            length_rule=rule,
            has_tool_calls_off=draft.sampling.get("tool_choice") != choice,
        )

    def _writer(self, record: Record, target: Target, is_generated: bool) -> Writer:
        api = fields.api_traits(record)
        own, forced_apis = writer_for(api), target.abilities.forced_length_apis
        if is_generated and api.is_conversation:
            if self._options.completions:
                return COMPLETIONS
            # For a generated request only the lengths matter, so choose an API that can force them.
            if api.name not in forced_apis and CHAT.api.name in forced_apis:
                return CHAT
        return fallback_writer(api) if own.path in target.missing_paths else own

    def _headers(self, request: RecordedRequest) -> dict[str, str]:
        sessions = {
            self._replay.session_header: request.session,
            PARENT_SESSION_HEADER: request.record.get("parent_session_id"),
        }
        return {name: quote(session) for name, session in sessions.items() if session}

    def _generate(
        self,
        draft: Draft,
        request: RecordedRequest,
        turn: ReplayedTurn,
        conversation: ReplayedConversation | None,
        writer: Writer,
    ) -> None:
        template = self._target_set.template if writer.api.is_conversation else _NO_TEMPLATE
        first_role = next((message["role"] for message in draft.messages), None)
        # Some templates add a system message of their own, which the original did not have to share.
        turn.opens_with_system = first_role == "system" and template.with_system < template.plain
        added = template.with_system if turn.opens_with_system else template.plain
        lead = added - (template.turn if turn.opens_with_system else template.turn // 2)
        turn.words = self._generator.words(request, max(1, turn.sent_tokens - added), max(0, lead))
        turn.sent_tokens = len(turn.words) + added
        if len(sizes := prompt_sizes(request.record)) > 1:
            draft.messages = _split_into_batch(turn.words, sizes)
        else:
            turn.parent = conversation.turn_continued_by(request) if conversation else None
            draft.messages = generated_messages(turn, template)
            if not writer.api.is_conversation:
                draft.messages = [
                    {"role": "user", "content": "\n".join(str(m["content"]) for m in draft.messages)}
                ]
        _drop(draft, _TEXT_PARAMETERS)
        draft.tools = []
        if request.session and not draft.sampling.get("n"):
            # A reply sampled after random words holds odd tokens. In a later history those are tokenized
            # differently and miss the cache, so decode greedily.
            draft.sampling["temperature"] = 0

    def _set_length(
        self, draft: Draft, tokens: int, writer: Writer, target: Target, is_generated: bool
    ) -> LengthRule:
        sampling, abilities = draft.sampling, target.abilities
        if not writer.api.generates:
            return "free"
        if not self._options.force_lengths:
            if not is_generated or (sampling.get("max_tokens") or 0) > 0:
                return "free"
            sampling["max_tokens"] = tokens  # A reply to random words may never end.
            return "capped"
        sampling["max_tokens"], sampling["min_tokens"] = tokens, None
        if writer.api.name not in abilities.forced_length_apis:
            return "capped"
        if _has_grammar(draft, abilities) and not abilities.forces_length_with_grammar:
            return "capped"
        if draft.tools and not abilities.forces_length_with_tools:
            sampling["tool_choice"], sampling["tool_name"] = "none", None  # The tools stay in the prompt.
        sampling["ignore_eos"], sampling["stop"] = True, None
        sampling["min_tokens"] = tokens if abilities.has_min_tokens else None
        return "forced"

    def _set_priority(
        self, draft: Draft, record: Record, prompt: int, output: int, abilities: Abilities
    ) -> None:
        source, recorded = self._replay.priority, draft.sampling.get("priority")
        if recorded is not None:  # Make a lower value go first, whichever engine recorded it.
            recorded *= abilities_of((record.get("engine") or {}).get("name")).priority_sign or 1
        if source or not self._replay.as_recorded:
            rank = {"record": recorded, "input": prompt, "output": output, None: None}[source]
            draft.sampling["priority"] = None if rank is None else rank * (abilities.priority_sign or 1)


def _drop(draft: Draft, names: Collection[str]) -> None:
    draft.sampling = cast(
        Sampling, {name: value for name, value in draft.sampling.items() if name not in names}
    )


def _has_grammar(draft: Draft, abilities: Abilities) -> bool:
    """Whether the engine constrains the reply, which then ends where the grammar does."""
    sampling = draft.sampling
    if sampling.get("grammar") or sampling.get("response_format") in ("json_object", "json_schema"):
        return True
    may_call = abilities.forces_length_with_tools and sampling.get("tool_choice") != "none"
    has_strict_tool = any((tool.get("function") or {}).get("strict") for tool in draft.tools)
    return sampling.get("tool_choice") == "required" or (may_call and has_strict_tool)


def _split_into_batch(words: bytes, sizes: list[int]) -> list[Message]:
    total = sum(sizes)
    cuts = [len(words) * end // total for end in accumulate(sizes, initial=0)]
    return [
        {"role": "user", "content": spell(words[start:end] or words[:1])} for start, end in pairwise(cuts)
    ]


def _salted(messages: list[Message], salt: str, writer: Writer, *, keep_length: bool) -> list[Message]:
    """Start each prompt with words derived from the salt."""
    tag = spell(random_words(salt, SALT_WORDS))

    def tagged(message: Message) -> Message:
        content = message.get("content") or ""
        if isinstance(content, list):
            return {**message, "content": [{"type": "text", "text": tag}, *content]}
        return {**message, "content": tag + (content[len(tag) :] if keep_length else f"\n{content}")}

    prompts = 1 if writer.api.is_conversation else len(messages)
    return [
        tagged(m) if place < prompts and m.get("name") != "suffix" else m for place, m in enumerate(messages)
    ]
