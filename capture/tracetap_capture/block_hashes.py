"""Hashing a prompt in blocks and in chunks, without hashing again the start that an earlier prompt had.

Each turn of an agent repeats the whole turn before. After hashing a prompt, we save the state at its last
page boundary, under a quick fingerprint of all pages up to there. The next prompt with those pages resumes
from that state, and gets the same hashes as if it had started from the beginning. No text is saved.
"""

import hashlib
from itertools import accumulate
from typing import NamedTuple

from cachetools import LRUCache

PAGE_BYTES = 4096  # A multiple of the block size.
CACHE_BYTES = 16 * 2**20  # For each kind of hash: enough for 600 prompts of 400 KB.
MIN_CHUNK_BYTES = 96
MAX_CHUNK_BYTES = 2048

# Read as one number and multiplied by this, each byte of a text mixes with the eight before it: a rolling
# hash at the speed of C. A chunk ends where the mixed byte is the marker.
_MIXER = 0x9E3779B97F4A7C15
_MARKER = 0x5A
_ENTRY_BYTES = 800


class Pages(NamedTuple):
    """A prompt, with a fingerprint for each whole page that also covers the seed and all earlier pages."""

    seed: bytes
    data: bytes
    fingerprints: list[int]


class _State(NamedTuple):
    hashes: str  # Joined by spaces, in a quarter of the memory that a list takes.
    offset: int
    hasher: hashlib.blake2b


def split_pages(seed: bytes, data: bytes) -> Pages:
    pages = (hash(data[end - PAGE_BYTES : end]) for end in range(PAGE_BYTES, len(data) + 1, PAGE_BYTES))
    running = accumulate(pages, lambda earlier, page: hash((earlier, page)), initial=hash(seed))
    return Pages(seed, data, list(running)[1:])


class BlockHasher:
    def __init__(self, key: bytes) -> None:
        self._key = key
        self._states: dict[bytes, LRUCache[int, _State]] = {
            kind: LRUCache(CACHE_BYTES, lambda state: len(state.hashes) + _ENTRY_BYTES)
            for kind in (b"chain", b"chunk")
        }

    def chain(self, prompt: Pages, reply: bytes, block_bytes: int) -> list[str]:
        """One hash for each whole block of the prompt and the reply. Each also covers all earlier blocks."""
        hashes, offset, hasher = self._resume(b"chain", prompt)
        rest, save_at = prompt.data[offset:] + reply, len(prompt.fingerprints) * PAGE_BYTES - offset
        for start in range(0, len(rest) + 1, block_bytes):
            if start == save_at:
                self._save(b"chain", prompt, _State(" ".join(hashes), offset + start, hasher.copy()))
            if start + block_bytes <= len(rest):
                hasher.update(rest[start : start + block_bytes])
                hashes.append(hasher.hexdigest())
        return hashes

    def chunks(self, prompt: Pages) -> list[str]:
        """One hash for each piece of the prompt. Where a piece ends depends only on the text near there."""
        hashes, offset, seeded = self._resume(b"chunk", prompt)
        text, last_page_end = prompt.data[offset:], len(prompt.fingerprints) * PAGE_BYTES - offset
        mixed = (int.from_bytes(text, "little") * _MIXER).to_bytes(len(text) + 8, "little")
        start, settled, resume_at = 0, len(hashes), 0
        while len(text) - start >= MIN_CHUNK_BYTES:
            found = mixed.find(_MARKER, start + MIN_CHUNK_BYTES, min(start + MAX_CHUNK_BYTES, len(text)))
            end = found if found >= 0 else start + MAX_CHUNK_BYTES
            hasher = seeded.copy()
            hasher.update(text[start:end])
            hashes.append(hasher.hexdigest())
            if end < last_page_end:
                settled, resume_at = len(hashes), end
            start = end
        self._save(b"chunk", prompt, _State(" ".join(hashes[:settled]), offset + resume_at, seeded))
        return hashes

    def _resume(self, kind: bytes, prompt: Pages) -> tuple[list[str], int, hashlib.blake2b]:
        """Remove and return the longest saved state for this prompt. Its own state will replace it."""
        states = self._states[kind]
        for fingerprint in reversed(prompt.fingerprints):
            if fingerprint in states:
                state = states.pop(fingerprint)
                return state.hashes.split(), state.offset, state.hasher
        return [], 0, hashlib.blake2b(prompt.seed, key=self._key, person=kind, digest_size=8)

    def _save(self, kind: bytes, prompt: Pages, state: _State) -> None:
        if prompt.fingerprints and len(state.hashes) + _ENTRY_BYTES < CACHE_BYTES:
            self._states[kind][prompt.fingerprints[-1]] = state
