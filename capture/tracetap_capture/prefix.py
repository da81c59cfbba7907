"""Keyed hashes of a request's unscrubbed text, from which cache studies and replay can work without it."""

import hashlib
from collections.abc import Iterator
from itertools import accumulate

import orjson

from tracetap_capture.tokenizer import ChatTokenizer
from tracetap_record.keys import Keys
from tracetap_record.record import Prefix, Record
from tracetap_record.transcript import is_conversation, turn_text

# Changing anything in this file that changes a hash needs a new version.
SCHEME_VERSION = "v1"
BLOCK_TOKENS = 64
BLOCK_BYTES = 256

# Read as one number and multiplied by this, each byte of a text mixes with the eight before it: a rolling
# hash at the speed of C. A piece ends where the mixed byte is the marker.
_MIXER = 0x9E3779B97F4A7C15
_MARKER = 0x5A
MIN_CHUNK_BYTES = 96
MAX_CHUNK_BYTES = 2048


class PrefixHasher:
    def __init__(self, keys: Keys, tokenizer: ChatTokenizer | None = None) -> None:
        self._keys, self._tokenizer = keys, tokenizer
        self._byte_scheme = self._scheme("bytes")
        self._token_scheme = self._scheme(tokenizer.fingerprint) if tokenizer else None
        self._key = keys.derive("prefix")

    def annotate(self, record: Record, cache_salt: str | None = None) -> None:
        """Set `prefix`, and `recount` if there is a tokenizer, from the record's text."""
        if not record.get("messages"):
            return
        seed = orjson.dumps([record.get("model"), cache_salt])
        text, ends = _as_bytes(record)
        encoded = self._tokenizer.encode_record(record) if self._tokenizer else None
        prefix: Prefix
        if encoded:
            prefix = {"scheme": self._token_scheme, "unit": "token", "block_size": BLOCK_TOKENS}
            prompt, reply, ends = encoded.prompt.tobytes(), encoded.reply.tobytes(), encoded.message_ends
            unit_bytes = encoded.prompt.itemsize
        else:
            prefix = {"scheme": self._byte_scheme, "unit": "byte", "block_size": BLOCK_BYTES}
            prompt, reply, unit_bytes = text, turn_text(record.get("completion") or {}).encode(), 1
        block_bytes = (prefix["block_size"] or 0) * unit_bytes
        chain = list(self._chain(seed, prompt + reply, block_bytes))
        prefix["hashes"] = chain[: len(prompt) // block_bytes]
        prefix["reply_hashes"] = chain[len(prompt) // block_bytes :]
        prefix["chunks"] = list(self._chunks(seed, text))
        prefix["length"] = len(prompt) // unit_bytes
        prefix["message_ends"] = ends
        record["prefix"] = prefix
        if self._tokenizer:
            record["recount"] = self._tokenizer.recount(record, encoded)

    def _scheme(self, units: str) -> str:
        return f"{SCHEME_VERSION}-{self._keys.hash('scheme', units)[:8]}"

    def _hasher(self, purpose: bytes, seed: bytes) -> hashlib.blake2b:
        return hashlib.blake2b(seed, key=self._key, person=purpose, digest_size=8)

    def _chain(self, seed: bytes, data: bytes, block_bytes: int) -> Iterator[str]:
        """One running hash, read off after each whole block, so that each stands for all before it."""
        hasher = self._hasher(b"chain", seed)
        for end in range(block_bytes, len(data) + 1, block_bytes):
            hasher.update(data[end - block_bytes : end])
            yield hasher.hexdigest()

    def _chunks(self, seed: bytes, text: bytes) -> Iterator[str]:
        mixed = (int.from_bytes(text, "little") * _MIXER).to_bytes(len(text) + 8, "little")
        seeded, start = self._hasher(b"chunk", seed), 0
        while len(text) - start >= MIN_CHUNK_BYTES:
            found = mixed.find(_MARKER, start + MIN_CHUNK_BYTES, min(start + MAX_CHUNK_BYTES, len(text)))
            end = found if found >= 0 else start + MAX_CHUNK_BYTES
            hasher = seeded.copy()
            hasher.update(text[start:end])
            yield hasher.hexdigest()
            start = end


def _as_bytes(record: Record) -> tuple[bytes, list[int]]:
    """The prompt in a neutral template, in which a turn and its reply are a prefix of the next turn."""
    messages = record.get("messages") or []
    if not is_conversation(record):
        pieces = [turn_text(message).encode() for message in messages]
        return b"".join(pieces), list(accumulate(map(len, pieces)))
    pieces = [f"<{message['role']}>{turn_text(message)}\n".encode() for message in messages]
    if record.get("tools"):
        pieces[0] = orjson.dumps(record["tools"]) + pieces[0]
    return b"".join([*pieces, b"<assistant>"]), list(accumulate(map(len, pieces)))
