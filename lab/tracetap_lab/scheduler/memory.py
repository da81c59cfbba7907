"""KV memory and the prefix cache, counted in tokens.

A running job holds its whole context. Blocks with a hash are held once, however many jobs share them.
What no job holds stays as cache until its room is needed: least recently used first, and a job's tail
before its head. A preempted job's unhashed tail stays too, under the job itself as its key.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable
from itertools import chain, repeat

from cachetools import LRUCache

from tracetap_lab.scheduler.job import Job

MAX_IDLE_BLOCKS = 2_000_000  # Bounds the simulator's own memory when --kv-tokens is huge.


class CpuCache:
    """A second cache tier in CPU memory. It receives the blocks that the GPU evicts."""

    def __init__(self, capacity_tokens: int, token_transfer_ms: float) -> None:
        self.blocks: LRUCache[Hashable, int] = LRUCache(capacity_tokens, getsizeof=int)
        self._token_transfer_ms, self._loaded_tokens = token_transfer_ms, 0

    def store(self, block: Hashable, tokens: int) -> None:
        if tokens <= self.blocks.maxsize:
            self.blocks[block] = tokens

    def load(self, block: Hashable) -> bool:
        """Move a block back to the GPU. Return whether it was here."""
        tokens = self.blocks.pop(block, 0)
        self._loaded_tokens += tokens
        return tokens > 0

    def take_transfer_ms(self) -> float:
        """The time to copy what was loaded since the last call. The step waits for it."""
        tokens, self._loaded_tokens = self._loaded_tokens, 0
        return tokens * self._token_transfer_ms


class KvMemory:
    def __init__(self, capacity_tokens: int, prefix_cache: bool, cpu_cache: CpuCache | None = None) -> None:
        self.capacity_tokens, self.cpu_cache = capacity_tokens, cpu_cache
        self.used_tokens = 0
        self._prefix_cache = prefix_cache
        self._holders: dict[Hashable, int] = {}
        self._sizes: dict[Hashable, int] = {}  # of the held blocks
        self._idle: OrderedDict[Hashable, int] = OrderedDict()
        self._idle_tokens = 0

    def cached_tokens(self, job: Job) -> int:
        """How much of the prompt is cached here. Tails are evicted first, so a binary search finds it."""
        held, idle, in_cpu = self._holders, self._idle, self.cpu_cache.blocks if self.cpu_cache else ()
        found = bisect_left(
            job.blocks, True, key=lambda block: not (block in held or block in idle or block in in_cpu)
        )
        return min(found * job.block_tokens, job.prompt_tokens - 1)

    def admit(self, job: Job, spare_tokens: int) -> int | None:
        """Reserve the job's context if `spare_tokens` stay free. Return how many of its tokens are cached."""
        context = job.prompt_tokens + job.generated
        blocks = _sized_blocks(job) if job.blocks and self._prefix_cache else ()
        shared = sum(size for block, size in blocks if block in self._holders) if blocks else 0
        if self.used_tokens + context - shared + spare_tokens > self.capacity_tokens:
            return None
        found, hashed = 0, 0
        for block, size in blocks:
            on_gpu = self._hold(block, size)
            if found == hashed and (on_gpu or (self.cpu_cache and self.cpu_cache.load(block))):
                found += size
            hashed += size
        self.used_tokens += context - hashed
        if job.preemptions:
            tail = self._idle.pop(job, 0)
            self._idle_tokens -= tail
            found += tail if found == hashed else 0
        elif job.is_transferred:
            found = context
        elif self._prefix_cache:
            found += job.cached_tokens % job.block_tokens if job.blocks else job.cached_tokens
        return min(found, context - 1)  # The last token is always computed: it yields the next one.

    def grow(self, tokens: int) -> None:
        """Reserve room for decoded tokens, and evict as much of the cache as that displaces."""
        self.used_tokens += tokens
        while (excess := self.used_tokens + self._idle_tokens - self.capacity_tokens) > 0 and self._idle:
            key, size = self._idle.popitem(last=False)
            self._idle_tokens -= size
            if not isinstance(key, Job):
                if self.cpu_cache:
                    self.cpu_cache.store(key, size)
            elif size > excess:  # A preempted job loses only as much as is needed.
                self._keep(key, size - excess)
                self._idle.move_to_end(key, last=False)

    def release(self, job: Job, held_tokens: int, computed_tokens: int, *, resumes: bool = False) -> None:
        """Give the job's memory back. What it had computed stays as cache."""
        blocks = _sized_blocks(job) if job.blocks and self._prefix_cache else ()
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


def _sized_blocks(job: Job) -> list[tuple[Hashable, int]]:
    """Each block with its tokens. A public trace also hashes the partial block at a prompt's end."""
    whole, rest = divmod(job.prompt_tokens, job.block_tokens)
    sizes = chain(repeat(job.block_tokens, whole), [rest] if rest else [])
    return list(zip(job.blocks, sizes, strict=False))
