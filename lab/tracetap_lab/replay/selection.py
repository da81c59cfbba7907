"""Which requests are replayed: the time window, the sample, and the limit on context."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tracetap_lab.replay.apis.draft import is_sized_image
from tracetap_lab.replay.models import RequestedModel, requested_model
from tracetap_lab.replay.options import ReplayOptions
from tracetap_lab.replay.requests import RecordedRequest, as_requests
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.routes import Api
from tracetap_record.times import parse_timestamp
from tracetap_record.units import parse_duration

MAX_NAMED_REQUESTS = 1000
MAX_MODELS = 1000

type Records = Callable[[], Iterable[Record]]  # each call reads them anew, in order of arrival


@dataclass(frozen=True, slots=True)
class ContextScaler:
    """Fits the longest request into a context by moving token positions, the same way for every request.

    Positions in the first half of the context stay, and later ones are scaled down evenly. So short requests
    are untouched, and prompts that shared a prefix still share one.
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

    def lengths(self, request: RecordedRequest) -> tuple[int, int]:
        """The prompt's tokens and the output's. A batch is scaled as its longest prompt is."""
        longest = request.longest_prompt_tokens
        output = max(1, self(longest + request.output_tokens) - self(longest))
        return request.prompt_tokens * self(longest) // longest, output


@dataclass(slots=True)
class Survey:
    """What was found in the records. The fields from `requests` on describe what will be replayed."""

    sampled_out: int = 0
    dropped_too_long: int = 0
    requests: int = 0
    first_s: float = math.inf
    last_s: float = -math.inf
    longest_tokens: int = 0
    without_text: int = 0
    with_media: int = 0  # that cannot be rebuilt
    with_images: int = 0
    chained: int = 0
    without_schema: int = 0
    estimated_lengths: int = 0
    with_priority: int = 0
    past_context: int = 0
    past_context_ids: list[str] = field(default_factory=list)
    models: set[RequestedModel] = field(default_factory=set)
    apis: set[Api] = field(default_factory=set)

    @property
    def span_s(self) -> float:
        return self.last_s - self.first_s

    def add(self, request: RecordedRequest, context_tokens: int | None) -> None:
        record = request.record
        self.requests += 1
        self.first_s, self.last_s = min(self.first_s, request.arrival_s), request.arrival_s
        self.longest_tokens = max(self.longest_tokens, request.context_tokens)
        self.without_text += not request.has_text
        if request.has_text:
            can_rebuild, sampling = (
                [is_sized_image(part) for part in request.media],
                record.get("sampling") or {},
            )
            self.with_media += not all(can_rebuild)
            self.with_images += any(can_rebuild)
            self.chained += request.is_chained
            if sampling.get("response_format") == "json_schema":
                self.without_schema += sampling.get("response_schema") is None
        self.apis.add(fields.api_traits(record))
        self.estimated_lengths += request.is_estimated
        self.with_priority += (record.get("sampling") or {}).get("priority") is not None
        if context_tokens and request.context_tokens > context_tokens:
            self.past_context += 1
            if len(self.past_context_ids) < MAX_NAMED_REQUESTS:
                self.past_context_ids.append(record["request_id"])
        if len(self.models) < MAX_MODELS and not fields.is_failure(record):  # Its name may be wrong.
            self.models.add(requested_model(record))


def select(
    records: Records, options: ReplayOptions, survey: Survey, context_tokens: int | None
) -> Iterator[RecordedRequest]:
    """Yield the requests to replay, and describe them and those left out in `survey`."""
    if options.max_context and options.max_context <= (context_tokens or 0):
        context_tokens = None  # Every request will fit, since longer ones are dropped or scaled.
    start_s = None
    for request in as_requests(records()):
        start_s = _start_s(options.start, request.arrival_s) if start_s is None else start_s
        offset_s = round(request.arrival_s - start_s, 3)
        if offset_s < 0:
            continue
        if offset_s >= (options.duration or math.inf):
            break
        if options.sample < 1 and _draw(options.seed, request) >= options.sample:
            survey.sampled_out += 1
        elif options.too_long == "drop" and request.context_tokens > (options.max_context or math.inf):
            survey.dropped_too_long += 1
        else:
            survey.add(request, context_tokens)
            yield request
    if not survey.requests:
        raise TracetapError(_why_empty(survey, options))


def _why_empty(survey: Survey, options: ReplayOptions) -> str:
    if survey.dropped_too_long:
        return "Every request is longer than --max-context. Raise it, or add: --too-long scale"
    if survey.sampled_out:
        return "The sample holds no session. Raise --sample."
    if options.start or options.duration:
        return "No request arrives in the window. See the records' time span with: tracetap report SOURCE"
    return "The source holds no requests."


def _start_s(start: str | None, first_s: float) -> float:
    try:
        return first_s + parse_duration(start or "0")
    except ValueError:
        pass
    try:
        return parse_timestamp((start or "").strip().upper())
    except ValueError:
        raise TracetapError(
            f"Bad --start '{start}'. Give the time since the first request, such as 90s or 2h, "
            "or a time such as 2026-03-02T09:00Z."
        ) from None


def _draw(seed: int, request: RecordedRequest) -> float:
    """A number from 0 to 1 for sampling, the same for all turns of a session and of its sub-agents."""
    name = f"{seed} {request.agent_run or request.record['request_id']}"
    return int.from_bytes(hashlib.blake2b(name.encode(), digest_size=8).digest()) / 2**64
