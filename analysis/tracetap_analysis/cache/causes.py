"""Why tokens that an earlier request had already sent were computed again.

For each request we measure four prefixes, each no longer than the last: what was sent before to any replica,
what was sent before to this replica, what this replica had finished computing when the request was scheduled,
and what the engine really hit. Each difference is one cause; the last is eviction. A further cause is
repeated text that follows a different opening, which no prefix cache can reuse.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate

from tracetap_analysis.cache.capacity import leading
from tracetap_analysis.cache.prompts import Prompt

OTHER_REPLICA, NOT_YET_COMPUTED, EVICTED = "other_replica", "not_yet_computed", "evicted"
CACHE_OFF, DIFFERING_OPENING, UNKNOWN = "cache_off", "differing_opening", "unknown"

MIN_SHARED_CHUNKS = 2  # One piece in common is a stock phrase, not a shared prompt.
BYTE_TOLERANCE = 0.1  # Tokens are not spread evenly over a prompt's bytes.


@dataclass(slots=True)
class Misses:
    tokens: Counter[tuple[str, int]] = field(default_factory=Counter)
    """By cause, and by the index of the first request that sent the text."""
    requests: Counter[tuple[str, int]] = field(default_factory=Counter)
    examples: dict[tuple[str, int], str] = field(default_factory=dict)
    shown: set[str] = field(default_factory=set)
    """The causes that the data could show at all."""

    def total(self, cause: str) -> int | None:
        if cause not in self.shown:
            return None
        return sum(tokens for (kind, _), tokens in self.tokens.items() if kind == cause)


def find_misses(prompts: Iterable[Prompt], cache_is_off: bool) -> Misses:
    misses, history = Misses(shown={UNKNOWN}), _History(CACHE_OFF if cache_is_off else EVICTED)
    for index, prompt in enumerate(prompts):
        for cause, tokens, first in history.explain(prompt):
            misses.shown.add(cause)
            if tokens > 0:
                misses.tokens[cause, first] += tokens
                misses.requests[cause, first] += 1
                misses.examples.setdefault((cause, first), prompt.request_id)
        history.remember(prompt, index)
    return misses


class _History:
    def __init__(self, cause_of_the_rest: str) -> None:
        self._cause_of_the_rest = cause_of_the_rest
        self._first_sender: dict[int, int] = {}  # of each block
        self._ready_s: defaultdict[str, dict[int, float]] = defaultdict(dict)  # by replica and block
        self._chunk_sender: dict[int, int] = {}
        self._openings: set[int] = set()  # each run of chunks that a prompt began with

    def explain(self, prompt: Prompt) -> Iterator[tuple[str, int, int]]:
        """Each cause that this request can show, its tokens, and the first sender of those tokens."""
        blocks = leading(prompt.blocks, self._first_sender)
        first = self._first_sender[prompt.blocks[blocks - 1]] if blocks else -1
        for cause, tokens in self._prefix_misses(prompt, prompt.tokens_in(blocks)):
            yield cause, tokens, first
        if prompt.chunks is not None:
            yield DIFFERING_OPENING, *self._behind_opening(prompt, prompt.chunks, prompt.tokens_in(blocks))

    def remember(self, prompt: Prompt, index: int) -> None:
        for blocks, ready_s in (
            (prompt.blocks, prompt.first_token_s),
            (prompt.reply_blocks, prompt.finished_s),
        ):
            for block in blocks:
                self._first_sender.setdefault(block, index)
            if prompt.replica is not None:
                here = self._ready_s[prompt.replica]
                for block in blocks:
                    here.setdefault(block, ready_s)
        for chunk in prompt.chunks or ():
            self._chunk_sender.setdefault(chunk, index)
        self._openings.update(_chained(prompt.chunks or ()))

    def _prefix_misses(self, prompt: Prompt, anywhere: int) -> Iterator[tuple[str, int]]:
        hit = prompt.cached_tokens
        if prompt.replica is None:
            yield UNKNOWN, _gap(prompt, anywhere, hit or 0, exact=hit is None)
            return
        ready_s = self._ready_s[prompt.replica]
        sent = prompt.blocks[: leading(prompt.blocks, ready_s)]
        here = max(prompt.tokens_in(len(sent)), hit or 0)
        yield OTHER_REPLICA, _gap(prompt, anywhere, here, exact=here != hit)
        if hit is None:
            yield UNKNOWN, here
            return
        computed = next((n for n, block in enumerate(sent) if ready_s[block] > prompt.scheduled_s), len(sent))
        ready = max(prompt.tokens_in(computed), hit)
        yield NOT_YET_COMPUTED, _gap(prompt, here, ready, exact=ready != hit)
        yield self._cause_of_the_rest, _gap(prompt, ready, hit, exact=False)

    def _behind_opening(self, prompt: Prompt, chunks: Iterable[int], prefix_tokens: int) -> tuple[int, int]:
        """Repeated tokens that follow a different opening.

        This is an estimate, since chunks have no lengths.
        """
        pieces = list(chunks)
        rest = pieces[leading(_chained(pieces), self._openings) :]
        senders = Counter(self._chunk_sender[chunk] for chunk in rest if chunk in self._chunk_sender)
        if senders.total() < MIN_SHARED_CHUNKS:
            return 0, -1
        missed = prompt.tokens - max(prefix_tokens, prompt.cached_tokens or 0)
        return round(missed * senders.total() / len(rest)), senders.most_common(1)[0][0]


def _gap(prompt: Prompt, possible: int, got: int, *, exact: bool) -> int:
    """The shortfall from the expected count. A small one is ignored, since the engine's blocks differ."""
    tolerance = (
        0 if exact or not got else prompt.block_tokens + BYTE_TOLERANCE * prompt.is_in_bytes * possible
    )
    return possible - got if possible - got > tolerance else 0


def _chained(chunks: Iterable[int]) -> Iterator[int]:
    return accumulate(chunks, lambda before, chunk: hash((before, chunk)))
