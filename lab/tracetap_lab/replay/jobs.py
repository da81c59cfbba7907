"""From a request to the bytes that ask a target for it."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import orjson

from tracetap_capture.engines.table import abilities_of
from tracetap_lab.replay.conversations import Conversation, Conversations, Turn, generated_messages
from tracetap_lab.replay.models import Wanted, choose_model, wanted_by
from tracetap_lab.replay.options import Options
from tracetap_lab.replay.requests import Request
from tracetap_lab.replay.selection import Squeeze
from tracetap_lab.replay.target import Target, Template
from tracetap_lab.replay.words import Wordsmith, random_words, spell
from tracetap_record.fields import api
from tracetap_record.record import Message, Record

SALT_WORDS = 5  # 34 bits, so that no two of a run's salts are alike
OPEN_ENDED_FACTOR = 4  # A request that set no limit may run to this many times its recorded length.
_PATHS = {"completions": "/v1/completions", "embeddings": "/v1/embeddings"}
_CHAT_PATH = "/v1/chat/completions"
_NO_TEMPLATE = Template(0, 0, 0)


@dataclass(slots=True)
class Fleet:
    """The targets, and what was settled with them before the run."""

    targets: list[Target]
    models: list[dict[Wanted, str]]  # for each target
    template: Template

    @staticmethod
    def settle(targets: list[Target], wanted: set[Wanted], model: str | None, generates: bool) -> "Fleet":
        if model:
            wanted = {Wanted(model, True, next((one.endpoint for one in wanted), None))}
        ordered = sorted(wanted or {Wanted(None, False)}, key=str)
        models = [{one: choose_model(one, target) for one in ordered} for target in targets]
        template = targets[0].measure_template(models[0][ordered[0]]) if generates else Template()
        return Fleet(targets, models, template)

    @property
    def model_names(self) -> list[str]:
        return sorted({name for models in self.models for name in models.values()})


@dataclass(slots=True, eq=False, repr=False)
class Job:
    request: Request
    conversation: Conversation
    turn: Turn
    after: Sequence[Turn]  # It is sent only when these have ended.
    target: Target
    model: str
    path: str
    asked_prompt_tokens: int | None  # where the record has a count
    output_tokens: int
    is_forced: bool  # to that length
    salt: str | None
    trace_id: str = field(default_factory=lambda: secrets.token_hex(16))
    # Set by the runner.
    number: int = 0
    due: float = 0.0
    turn_wait_s: float = 0.0
    body: bytes = b""

    @property
    def is_generated(self) -> bool:
        return self.turn.words is not None


class JobMaker:
    """Call `job` in order of arrival, and `body` once the turns that the job comes after have ended."""

    def __init__(
        self, fleet: Fleet, options: Options, squeeze: Squeeze | None = None, priority: str | None = None
    ) -> None:
        self._fleet, self._options, self._priority = fleet, options, priority
        self._squeeze = squeeze or Squeeze()
        self._wordsmith = Wordsmith(str(options.seed), self._squeeze)
        self._conversations = Conversations()
        self._cache_salt = secrets.token_hex(8)  # Where the engine has such a field, every run starts cold.

    def job(self, request: Request, salt: str | None = None, *, keep_stops: bool = False) -> Job:
        """Jobs with different salts share no prefix. With `keep_stops`, the reply ends when it likes."""
        record, conversation = request.record, self._conversations.of(request)
        place = conversation.number % len(self._fleet.targets)
        target, models, turn = self._fleet.targets[place], self._fleet.models[place], Turn.of(request)
        turn.sent_tokens, output_tokens = self._squeeze.lengths(request)
        asked = None if request.is_estimated else turn.sent_tokens
        # A session that was only guessed from hashes is too weak a reason to hold a request back.
        is_ordered = request.has_text or record.get("session_id")
        after = [earlier for earlier in conversation.recent if is_ordered and turn.follows(earlier)]
        conversation.recent.append(turn)
        path = _PATHS.get(api(record) or "", _CHAT_PATH)
        if not request.has_text or self._squeeze.is_needed:
            path = _PATHS["completions"] if self._options.completions and path == _CHAT_PATH else path
            self._generate(request, turn, after, self._template(path))
        if keep_stops:
            limit = (record.get("sampling") or {}).get("max_tokens") or 0
            output_tokens = limit if limit > 0 else OPEN_ENDED_FACTOR * output_tokens
        is_forced = self._options.force_lengths and target.abilities.forces_length and not keep_stops
        model = models.get(wanted_by(record)) or next(iter(models.values()))
        return Job(
            request, conversation, turn, after, target, model, path, asked, output_tokens, is_forced, salt
        )

    def body(self, job: Job) -> bytes:
        if job.is_generated:
            messages = generated_messages(job.turn, self._template(job.path))
        else:
            messages = job.conversation.recorded_messages(job.request)
        if job.salt:
            _salt(messages[0], job.salt, keep_length=job.is_generated)
        texts = [str(message["content"]) for message in messages]
        if job.path == _PATHS["embeddings"]:
            inputs = _cut_like(texts[0], job.request.record) if job.is_generated else texts
            return orjson.dumps({"model": job.model, "input": inputs})
        prompt: dict[str, Any] = {"messages": messages}
        if job.path != _CHAT_PATH:
            prompt = {"prompt": "\n".join(texts)}
        elif not job.is_generated and (tools := job.request.record.get("tools")):
            prompt["tools"] = tools
        return orjson.dumps({"model": job.model, **prompt, **self._parameters(job, "tools" in prompt)})

    def _template(self, path: str) -> Template:
        return self._fleet.template if path == _CHAT_PATH else _NO_TEMPLATE

    def _generate(self, request: Request, turn: Turn, after: Sequence[Turn], template: Template) -> None:
        first_role = next((message["role"] for message in request.record.get("messages") or ()), None)
        # Some templates add a system message of their own, which the original did not have to share.
        turn.opens_with_system = first_role == "system" and template.with_system < template.plain
        added = template.with_system if turn.opens_with_system else template.plain
        lead = added - (template.turn if turn.opens_with_system else template.turn // 2)
        turn.words = self._wordsmith.words(request, max(1, turn.sent_tokens - added), max(0, lead))
        turn.sent_tokens = len(turn.words) + added
        continued = (earlier for earlier in reversed(after) if earlier.is_continued_by(request))
        turn.parent = next((earlier for earlier in continued if earlier.words is not None), None)

    def _parameters(self, job: Job, has_tools: bool) -> dict[str, Any]:
        sampling, abilities = job.request.record.get("sampling") or {}, job.target.abilities
        parameters: dict[str, Any] = {name: sampling.get(name) for name in abilities.sampling}
        parameters |= {
            "max_tokens": job.output_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if job.is_generated and job.request.session and not parameters["n"]:
            # Sampled after random words, a reply holds odd tokens, which come back as others in a history.
            parameters["temperature"] = 0
        if job.is_forced:
            parameters["ignore_eos"] = True
            parameters["min_tokens"] = job.output_tokens if abilities.has_min_tokens else None
        else:
            parameters["stop"] = sampling.get("stop") or None
        if has_tools:  # A call's grammar would end the reply, whatever its length should be.
            parameters["tool_choice"] = "none" if job.is_forced else sampling.get("tool_choice")
        if abilities.has_cache_salt:
            parameters["cache_salt"] = job.salt or self._cache_salt
        if self._priority and (rank := self._rank(job)) is not None:
            parameters["priority"] = rank * (abilities.priority_sign or 1)
        return {name: value for name, value in parameters.items() if value is not None}

    def _rank(self, job: Job) -> int | None:
        """Lower goes first."""
        if self._priority != "record":
            return job.turn.sent_tokens if self._priority == "input" else job.output_tokens
        record = job.request.record
        recorded = (record.get("sampling") or {}).get("priority")
        sign = abilities_of((record.get("engine") or {}).get("name")).priority_sign or 1
        return None if recorded is None else recorded * sign


def _cut_like(text: str, record: Record) -> list[str]:
    """Generated words, shared out evenly among as many inputs as the recorded batch had."""
    words = text.split(" ")
    count = min(len(record.get("messages") or ()) or 1, len(words))
    return [" ".join(words[len(words) * n // count : len(words) * (n + 1) // count]) for n in range(count)]


def _salt(first: Message, salt: str, *, keep_length: bool) -> None:
    tag, text = spell(random_words(salt, SALT_WORDS)), str(first["content"])
    first["content"] = tag + (text[len(tag) :] if keep_length else f"\n{text}")
