"""One sequence to generate, as the scheduler sees it."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True, eq=False)
class Job:
    """A policy may read the fields down to `alone_s`. The scheduler owns the rest."""

    order: int
    """Position in the order of arrival, unique within one scheduler."""
    arrival_s: float
    prompt_tokens: int
    output_tokens: int
    """A real scheduler does not know this in advance."""
    priority: int = 0
    """Lower goes first, as in vLLM."""
    blocks: Sequence[Hashable] = ()
    """Chained hashes of the prompt's blocks."""
    reply_blocks: Sequence[Hashable] = ()
    block_tokens: int = 16
    cached_tokens: int = 0
    """Prompt tokens that were cached when it was recorded. For whole `blocks`, the prefix cache decides."""
    alone_s: float = 0.0
    """Its time on an idle engine with a cold cache. A policy that reads it knows the output's length."""

    index: int = 0
    """The request's position in a simulated trace."""
    is_transferred: bool = False
    """Another replica prefilled it and sent the KV state here."""
    scheduled_s: float = math.inf
    first_token_s: float = math.inf
    finished_s: float = math.inf
    previous_step_s: float = 0.0
    """How long the step before its first one took; 0 if the engine was idle."""
    batch_size: int = 0
    """Requests in the batch when it was admitted, itself included."""
    uncached_tokens: int = 0
    """Prompt tokens that were not in the cache when it was queued."""
    preemptions: int = 0
    rank: Any = None
    computed: int = 0
    """Tokens whose KV state is in memory, while the job prefills."""
    generated: int = 0
    """Output tokens so far. While the job decodes, ask `Scheduler.generated`."""
    last_step: int | None = None
    """While the job decodes: the step that will end it."""

    @property
    def finished(self) -> bool:
        return self.finished_s < math.inf
