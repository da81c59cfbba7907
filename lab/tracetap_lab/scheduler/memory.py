"""KV memory and the prefix cache, counted in tokens.

A running job holds its whole context. Blocks with a hash are held once, however many jobs share them.
What no job holds stays as cache until its room is needed: least recently used first, and a job's tail
before its head. A preempted job's unhashed tail stays too, under the job itself as its key.
"""

from collections import OrderedDict
from collections.abc import Hashable, Iterator

from tracetap_lab.scheduler.job import Job

MAX_IDLE_BLOCKS = 2_000_000  # Bounds our own memory when the engine's is taken as endless.


class KvMemory:
    def __init__(self, capacity_tokens: float, prefix_cache: bool) -> None:
        self.capacity_tokens = capacity_tokens
        self.used_tokens = 0
        self._prefix_cache = prefix_cache
        self._holders: dict[Hashable, int] = {}
        self._sizes: dict[Hashable, int] = {}  # of the held blocks
        self._idle: OrderedDict[Hashable, int] = OrderedDict()
        self._idle_tokens = 0

    def admit(self, job: Job, spare_tokens: int) -> int | None:
        """Hold the job's context if that leaves `spare_tokens`. Return how much of it is computed already."""
        context = job.prompt_tokens + job.generated
        blocks = list(self._blocks(job)) if job.blocks and self._prefix_cache else ()
        shared = sum(size for block, size in blocks if block in self._holders) if blocks else 0
        if self.used_tokens + context - shared + spare_tokens > self.capacity_tokens:
            return None
        found, hashed = 0, 0
        for block, size in blocks:
            if self._hold(block, size) and found == hashed:
                found += size
            hashed += size
        self.used_tokens += context - hashed
        if job.preemptions:
            tail = self._idle.pop(job, 0)
            self._idle_tokens -= tail
            found += tail if found == hashed else 0
        elif self._prefix_cache:
            found += job.cached_tokens % job.block_tokens if job.blocks else job.cached_tokens
        return min(found, context - 1)  # The last token is always computed: it yields the next one.

    def grow(self, tokens: int) -> None:
        """Take room for decoded tokens, and evict the cache that all growth since the last call displaced."""
        self.used_tokens += tokens
        while (excess := self.used_tokens + self._idle_tokens - self.capacity_tokens) > 0 and self._idle:
            key = next(iter(self._idle))
            if isinstance(key, Job) and self._idle[key] > excess:
                self._idle[key] -= int(excess)
                self._idle_tokens -= int(excess)
            else:
                self._idle_tokens -= self._idle.pop(key)

    def release(self, job: Job, held_tokens: int, computed_tokens: int, *, resumes: bool = False) -> None:
        """Give the job's memory back. What it had computed stays as cache."""
        blocks = list(self._blocks(job)) if job.blocks and self._prefix_cache else ()
        end = sum(size for _, size in blocks) if blocks else 0
        self.used_tokens -= held_tokens - end
        if resumes and self._prefix_cache and computed_tokens > end:
            self._keep(job, computed_tokens - end)
        elif job.finished and self._prefix_cache:
            for block in reversed(job.reply_blocks):
                self._keep(block, job.block_tokens)
        for block, size in reversed(blocks):
            self._let_go(block, keep=end <= computed_tokens)
            end -= size

    def clear_cache(self) -> None:
        self._idle.clear()
        self._idle_tokens = 0

    def _blocks(self, job: Job) -> Iterator[tuple[Hashable, int]]:
        """Each block with its tokens. A public trace also hashes the partial block at a prompt's end."""
        for block, start in zip(job.blocks, range(0, job.prompt_tokens, job.block_tokens), strict=False):
            yield block, min(job.block_tokens, job.prompt_tokens - start)

    def _hold(self, block: Hashable, size: int) -> bool:
        """Return whether the block was in memory."""
        if block in self._holders:
            self._holders[block] += 1
            return True
        self._holders[block], self._sizes[block] = 1, size
        self.used_tokens += size
        cached = self._idle.pop(block, 0)
        self._idle_tokens -= cached
        return cached > 0

    def _let_go(self, block: Hashable, keep: bool) -> None:
        self._holders[block] -= 1
        if not self._holders[block]:
            del self._holders[block]
            size = self._sizes.pop(block)
            self.used_tokens -= size
            if keep:
                self._keep(block, size)

    def _keep(self, key: Hashable, tokens: int) -> None:
        if key not in self._holders:
            self._idle_tokens += tokens - self._idle.pop(key, 0)
            self._idle[key] = tokens
        if len(self._idle) > MAX_IDLE_BLOCKS:
            self._idle_tokens -= self._idle.popitem(last=False)[1]
