"""The hit ratio of one LRU cache of a given size, which starts empty and takes requests as they arrived."""

import math
from collections import OrderedDict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from tracetap_analysis.cache.prompts import Prompt
from tracetap_analysis.stats import ratio
from tracetap_record.errors import TracetapError

LADDER_STEPS = 8


def leading(blocks: Iterable[int], cached: Container[int]) -> int:
    """Count the leading blocks that are cached. A block's KV state depends on every block before it."""
    count = 0
    for block in blocks:
        if block not in cached:
            break
        count += 1
    return count


def lru_hits(prompts: Iterable[Prompt], capacity: int | None) -> list[int]:
    """The blocks that each request hits in an LRU cache. Each request then uses its own blocks in order."""
    cache: OrderedDict[int, None] = OrderedDict()
    hits = []
    for prompt in prompts:
        hits.append(leading(prompt.blocks, cache))
        for block in (*prompt.blocks, *prompt.reply_blocks):
            cache[block] = None
            cache.move_to_end(block)
        while len(cache) > (math.inf if capacity is None else capacity):
            cache.popitem(last=False)
    return hits


def ratios(prompts: Sequence[Prompt], hits: Sequence[int]) -> dict[str, Any]:
    tokens = [prompt.tokens_in(blocks) for prompt, blocks in zip(prompts, hits, strict=True)]
    shares = (hit / prompt.tokens for prompt, hit in zip(prompts, tokens, strict=True))
    return {
        "hit_blocks": sum(hits),
        "hit_tokens": sum(tokens),
        "block_ratio": ratio(sum(hits), sum(len(prompt.blocks) for prompt in prompts)),
        "token_ratio": ratio(sum(tokens), sum(prompt.tokens for prompt in prompts)),
        "mean_request_ratio": ratio(sum(shares), len(prompts)),
    }


def round_capacities(distinct_blocks: int) -> list[int | None]:
    """Round capacities in rising order, up to the first that holds everything."""
    steps = [digit * 10**power for power in range(12) for digit in (1, 3)]
    count = sum(step < distinct_blocks for step in steps) + 1
    return [*steps[:count][-LADDER_STEPS:]]


def parse_capacities(text: str) -> list[int | None]:
    words = [word.strip().lower().replace("_", "") for word in text.split(",") if word.strip()]
    endless = ("unlimited", "inf")
    if not words or not all(
        word in endless or (word.isdecimal() and (word == "0" or word[0] != "0")) for word in words
    ):
        raise TracetapError(
            f"Bad --capacity '{text}'. Give whole numbers of blocks with no thousands separators, "
            "such as 1000,10000,unlimited."
        )
    return [None if word in endless else int(word) for word in words]
