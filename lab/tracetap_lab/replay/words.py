"""Generated prompts: of the recorded length, and sharing a prefix exactly where the originals did.

A prompt is held as one byte for each word, and each word is one token. A block's words come from its hash,
so equal hashes give equal text. Hashes say nothing inside a block, and a block of bytes holds an unknown
number of tokens. There the engine's count of cached tokens tells where the shared part ended.
"""

import hashlib

from cachetools import LRUCache

from tracetap_lab.replay.requests import RecordedRequest
from tracetap_lab.replay.selection import ContextScaler
from tracetap_record import fields

# Each is one token, with or without a space before it, in the tokenizers of GPT-2 and SmolLM2, and they are
# common enough for any other. With the space, each is also the four characters that rules of thumb expect.
WORDS = (
    b"act add age ago aid aim air all and any app are arm art ask bad bag ban bar bed bet big "
    b"bin bit box boy bug bus but buy can cap car cat cup cut day did dog dot dry due ear end "
    b"era eye fan far fat few fit fix fly for fun gas get got had has hat her him his hit hot "
    b"how ice ill its job key lab law lay led leg let log lot low man map mat max may men met "
    b"mid min mix net new non nor not now odd off oil old one our out own pad pay pen per pin "
    b"pop pre pro put raw red row run say sea see set she sub sum tag the top "
)
_WORD_COUNT = len(WORDS) // 4
_LETTERS = [bytes(WORDS[byte % _WORD_COUNT * 4 + place] for byte in range(256)) for place in range(3)]

MEMORY_BYTES = 48 * 2**20
_ENTRY_BYTES = 300  # about what Python needs for one entry of the cache
MAX_BYTES_PER_TOKEN = 8  # A smaller count of cached tokens means an eviction, not a shorter shared text.
_ROOT = ""  # the block before the first


def random_words(seed: str, count: int) -> bytes:
    return hashlib.shake_128(seed.encode()).digest(max(0, count))


def spell(words: bytes) -> str:
    text = bytearray(b" ") * (4 * len(words))
    for place, letters in enumerate(_LETTERS):
        text[place::4] = words.translate(letters)
    return text[:-1].decode()


class PromptGenerator:
    """A prompt can share text only with those that were generated before it."""

    def __init__(self, seed: str, scaler: ContextScaler) -> None:
        self._seed, self._scaler = seed, scaler
        # For a block's hash: the latest prompt that held it, where it ended there, and the entry's size.
        self._seen: LRUCache[str, tuple[bytes, int, int]] = LRUCache(MEMORY_BYTES, lambda entry: entry[2])

    def words(self, request: RecordedRequest, count: int, lead: int) -> bytes:
        """`count` words, for a prompt in which the template puts `lead` tokens before them."""
        prefix, hashes = request.record.get("prefix") or {}, request.hashes
        in_bytes, block_tokens = prefix.get("unit") == "byte", float(prefix.get("block_size") or 1)
        if in_bytes:
            block_tokens *= request.prompt_tokens / max(1, prefix.get("length") or len(hashes) * block_tokens)
        ends = [max(0, self._scaler(block_tokens * (i + 1)) - lead) for i in range(len(hashes))]
        needs_memory = in_bytes or fields.usage(request.record).get("cached_tokens") is not None

        depth, words = self._shared(request, ends, lead) if needs_memory else (0, bytearray())
        for block, end in zip(hashes[depth:], ends[depth:], strict=True):
            words += random_words(f"{self._seed} {block}", end - len(words))
        words += random_words(f"{self._seed} {request.record['request_id']}", count - len(words))
        prompt = bytes(words[:count])
        if needs_memory:
            for block, end in zip([_ROOT, *hashes], [0, *ends], strict=True):
                self._seen[block] = prompt, end, _ENTRY_BYTES + len(prompt) // (len(hashes) + 1)
        return prompt

    def _shared(self, request: RecordedRequest, ends: list[int], lead: int) -> tuple[int, bytearray]:
        """How many leading blocks an earlier prompt also had, and the words that this one repeats."""
        blocks, prefix = [_ROOT, *request.hashes], request.record.get("prefix") or {}
        depth = next((i for i in range(len(blocks) - 1, 0, -1) if self._seen.get(blocks[i])), 0)
        earlier, shared, _ = self._seen.get(blocks[depth]) or (b"", 0, 0)
        if cached := fields.usage(request.record).get("cached_tokens"):
            seen_shared = max(0, self._scaler(cached) - lead)
            size = prefix.get("block_size") or 0
            if seen_shared > shared:  # It goes on into the next block, but cannot pass it.
                shared = min(seen_shared, shared + size) if size else seen_shared
            elif prefix.get("unit") == "byte" and cached * MAX_BYTES_PER_TOKEN >= depth * size:
                shared = seen_shared
        for index in range(depth):
            ends[index] = min((self._seen.get(blocks[index + 1]) or (b"", shared))[1], shared)
        return depth, bytearray(earlier[:shared])
