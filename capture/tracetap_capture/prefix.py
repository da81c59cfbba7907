"""Keyed hashes of a request's unscrubbed text, so that cache studies and replay can work without the text."""

from array import array
from itertools import accumulate, chain

import orjson

from tracetap_capture.block_hashes import BlockHasher, split_pages
from tracetap_capture.tokenizer import ChatTokenizer, Encoded
from tracetap_record.keys import Keys
from tracetap_record.record import Message, Part, Prefix, Record
from tracetap_record.transcript import is_conversation, turn_text

SCHEME_VERSION = "v1"  # Raise it if the same prompt would get other hashes.
BLOCK_TOKENS = 64
BLOCK_BYTES = 256

# Claude Code starts its system prompt with this line, which is different in every request.
_BILLING_LINE = "x-anthropic-billing-header"


class PrefixHasher:
    def __init__(self, keys: Keys, tokenizer: ChatTokenizer | None = None) -> None:
        self._keys, self._tokenizer = keys, tokenizer
        self._byte_scheme = self._scheme("bytes")
        self._token_scheme = self._scheme(tokenizer.fingerprint if tokenizer else "token ids")
        self._blocks = BlockHasher(keys.derive("prefix"))

    def annotate(
        self,
        record: Record,
        cache_salt: str | None = None,
        token_ids: list[list[int]] | None = None,
        *,
        keep_billing_line: bool = False,
    ) -> None:
        """Set `prefix`, and `recount` if there is a tokenizer. Give `token_ids` for prompts sent that way."""
        if not (messages := record.get("messages")):
            return
        seen = record.copy()  # What the engine puts through its chat template.
        if not keep_billing_line:
            seen["messages"] = [_without_billing_line(m) if m["role"] == "system" else m for m in messages]
        seed = orjson.dumps([record.get("model"), cache_salt])
        if token_ids:
            ends = list(accumulate(map(len, token_ids)))
            encoded: Encoded | None = Encoded(array("I", chain(*token_ids)), ends, array("I"))
        else:
            encoded = self._tokenizer.encode_record(seen) if self._tokenizer else None
        data, ends = _as_bytes(seen)
        text = split_pages(seed, data)
        prefix: Prefix
        if encoded:
            prefix = {"scheme": self._token_scheme, "unit": "token", "block_size": BLOCK_TOKENS}
            prompt, reply = split_pages(seed, encoded.prompt.tobytes()), encoded.reply.tobytes()
            unit_bytes, ends = encoded.prompt.itemsize, encoded.message_ends
        else:
            prefix = {"scheme": self._byte_scheme, "unit": "byte", "block_size": BLOCK_BYTES}
            prompt, reply, unit_bytes = text, turn_text(record.get("completion") or {}).encode(), 1
        block_bytes = (prefix["block_size"] or 0) * unit_bytes
        hashes, prompt_blocks = (
            self._blocks.chain(prompt, reply, block_bytes),
            len(prompt.data) // block_bytes,
        )
        prefix["hashes"] = hashes[:prompt_blocks]
        prefix["reply_hashes"] = None if token_ids else hashes[prompt_blocks:]
        prefix["chunks"] = self._blocks.chunks(prompt if token_ids else text)
        prefix["length"] = len(prompt.data) // unit_bytes
        prefix["message_ends"] = ends
        record["prefix"] = prefix
        if self._tokenizer:
            record["recount"] = self._tokenizer.recount(seen, encoded)

    def _scheme(self, units: str) -> str:
        return f"{SCHEME_VERSION}-{self._keys.hash('scheme', units)[:8]}"


def _without_billing_line(message: Message) -> Message:
    content = message.get("content") or []
    parts: list[Part] = [{"type": "text", "text": content}] if isinstance(content, str) else content
    kept: list[Part] = []
    for part in parts:
        if not (text := part.get("text") or "").startswith(_BILLING_LINE):
            kept.append(part)
        elif rest := text.partition("\n")[2]:
            kept.append({"type": "text", "text": rest})
    return {**message, "content": kept}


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
