"""Which requests are played: the window, the sample, and the context of a smaller GPU."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tracetap_lab.replay.models import Wanted, wanted_by
from tracetap_lab.replay.options import ReplayOptions
from tracetap_lab.replay.requests import Request, as_requests
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.times import parse_timestamp
from tracetap_record.transcript import is_all_text

MAX_NAMED_REQUESTS = 1000
MAX_MODELS = 1000

type Records = Callable[[], Iterable[Record]]  # each call reads them anew, in order of arrival


@dataclass(frozen=True, slots=True)
class Squeeze:
    """Fits the longest request into a context by moving token positions, the same way for every request.

    Positions in the first half of the context stay, and later ones are pressed together evenly. So short
    requests are untouched, and prompts that shared a prefix share its image.
    """

    context_tokens: int = 0
    longest_tokens: int = 0

    @property
    def is_needed(self) -> bool:
        return self.longest_tokens > self.context_tokens

    def __call__(self, position: float) -> int:
        knee = self.context_tokens // 2
        if not self.is_needed or position <= knee:
            return round(position)
        room = self.context_tokens - knee - 2  # Every request keeps a token of output.
        return knee + int((position - knee) * room / (self.longest_tokens - knee))

    def lengths(self, request: Request) -> tuple[int, int]:
        prompt = self(request.prompt_tokens)
        return prompt, max(1, self(request.context_tokens) - prompt)


@dataclass(slots=True)
class Survey:
    """What a first pass over DATA finds. From `requests` on, it describes what will be played."""

    sampled_out: int = 0
    dropped_too_long: int = 0
    requests: int = 0
    first_s: float = math.inf
    last_s: float = -math.inf
    longest_tokens: int = 0
    without_text: int = 0
    with_media: int = 0
    estimated_lengths: int = 0
    with_priority: int = 0
    past_context: int = 0
    past_context_ids: list[str] = field(default_factory=list)
    models: set[Wanted] = field(default_factory=set)

    @property
    def span_s(self) -> float:
        return self.last_s - self.first_s

    def add(self, request: Request, context_tokens: int | None) -> None:
        record = request.record
        self.requests += 1
        self.first_s, self.last_s = min(self.first_s, request.arrival_s), request.arrival_s
        self.longest_tokens = max(self.longest_tokens, request.context_tokens)
        self.without_text += not request.has_text
        self.with_media += request.has_text and not is_all_text(record)
        self.estimated_lengths += request.is_estimated
        self.with_priority += (record.get("sampling") or {}).get("priority") is not None
        if context_tokens and request.context_tokens > context_tokens:
            self.past_context += 1
            if len(self.past_context_ids) < MAX_NAMED_REQUESTS:
                self.past_context_ids.append(record["request_id"])
        if len(self.models) < MAX_MODELS and not fields.is_failure(record):  # It may have failed by its name.
            self.models.add(wanted_by(record))


def select(records: Records, options: ReplayOptions, survey: Survey | None = None) -> Iterator[Request]:
    """With a survey, count in it what is left out."""
    survey = survey or Survey()
    start_s = None
    for request in as_requests(records()):
        start_s = _start_s(options.start, request.arrival_s) if start_s is None else start_s
        offset_s = round(request.arrival_s - start_s, 3)
        if offset_s < 0:
            continue
        if offset_s >= (options.duration or math.inf):
            return
        if options.sample < 1 and _draw(options.seed, request) >= options.sample:
            survey.sampled_out += 1
        elif options.too_long == "drop" and request.context_tokens > (options.max_context or math.inf):
            survey.dropped_too_long += 1
        else:
            yield request


def survey_of(records: Records, options: ReplayOptions, context_tokens: int | None) -> Survey:
    survey = Survey()
    if options.max_context and options.max_context <= (context_tokens or 0):
        context_tokens = None  # All will fit, one way or the other.
    for request in select(records, options, survey):
        survey.add(request, context_tokens)
    if survey.requests:
        return survey
    if survey.dropped_too_long:
        raise TracetapError("Every request is longer than --max-context. Raise it, or add: --too-long scale")
    if survey.sampled_out:
        raise TracetapError("The sample holds no session. Raise --sample.")
    if options.start or options.duration:
        raise TracetapError("No request arrives in the window. See DATA's span with: tracetap report DATA")
    raise TracetapError("DATA holds no requests.")


def _start_s(start: str | None, first_s: float) -> float:
    try:
        if math.isfinite(seconds := float(start or 0)) and seconds >= 0:
            return first_s + seconds
    except ValueError:
        pass
    try:
        return parse_timestamp((start or "").strip().upper())
    except ValueError:
        raise TracetapError(
            f"Bad --start '{start}'. Give seconds from the first arrival, or a time like 2026-03-02T09:00Z."
        ) from None


def _draw(seed: int, request: Request) -> float:
    """From 0 to 1, and the same for all turns of a session."""
    name = f"{seed} {request.session or request.record['request_id']}"
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) / 2**64
