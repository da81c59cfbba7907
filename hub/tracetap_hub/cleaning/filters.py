"""The bot and outlier filters, their thresholds, and the flags for failed requests."""

import hashlib
import re
from dataclasses import asdict, dataclass

import orjson

from tracetap_record import fields, lengths
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.importers.cells import MAX_COUNT

_WORD = re.compile(r"<\w+>|\w+")
_VARIABLE = re.compile(r".*\d")  # a counter, a time, an id or a placeholder
_TEMPLATE_WORDS, _TEMPLATE_CHARS = 3, 24


@dataclass(frozen=True, slots=True)
class Thresholds:
    outlier_input_tokens: int = 128_000
    outlier_output_tokens: int = 16_384
    outlier_duration_s: int = 600
    # A bot is one client that sends this many requests within an hour that are tiny and start alike.
    bot_requests_an_hour: int = 50
    bot_input_tokens: int = 64
    bot_output_tokens: int = 16


def parse_thresholds(pairs: list[str]) -> Thresholds:
    """From `NAME=N`. The others keep their defaults."""
    names, given = asdict(Thresholds()), {}
    for pair in pairs:
        name, _, value = (part.strip() for part in pair.lower().replace("-", "_").partition("="))
        if name not in names or not value.isdecimal() or not 0 < int(value) <= MAX_COUNT:
            raise TracetapError(
                f"Bad --threshold '{pair}'. Write NAME=N, N above 0; the names: {', '.join(names)}."
            )
        given[name] = int(value)
    return Thresholds(**given)


def fault_flags(record: Record) -> list[str]:
    if fields.is_failure(record):
        return ["abort" if fields.finish_reason(record) == "abort" else "error"]
    tokens, answer = fields.completion_tokens(record), record.get("completion") or {}
    is_empty = tokens == 0 or (
        tokens is None and answer.get("content") == "" and not lengths.output_bytes(record)
    )
    return ["empty_output"] if is_empty and record.get("scenario") != "embedding" else []


def outlier_flags(record: Record, limits: Thresholds) -> list[str]:
    prompt, output = lengths.rough_tokens(record)
    tests = {
        "outlier_long": prompt > limits.outlier_input_tokens,
        "outlier_long_output": output > limits.outlier_output_tokens,
        "outlier_slow": (fields.timing(record).get("e2e_ms") or 0) > limits.outlier_duration_s * 1000,
    }
    return [flag for flag, applies in tests.items() if applies]


def bot_key(record: Record, limits: Thresholds) -> str | None:
    """A key shared by one client's tiny, similar requests. None if the request cannot be a bot's."""
    prompt, output = lengths.rough_tokens(record)
    if prompt > limits.bot_input_tokens or output > limits.bot_output_tokens or record.get("replay_of"):
        return None
    client = record.get("client") or {}
    who = [client.get("api_key_hash"), client.get("user_hash")]
    asked = [message for message in record.get("messages") or () if message["role"] == "user"]
    text = " ".join(fields.texts(asked[-1])) if asked else ""
    # Without API keys, only the text identifies a client. In a public set, it could be from any user.
    if not any(who) and (not text or record.get("origin") in ("imported", "synthetic")):
        return None
    words = [word for word in _WORD.findall(text.lower()) if not _VARIABLE.match(word)]
    template = " ".join(words[:_TEMPLATE_WORDS])[:_TEMPLATE_CHARS] if text else prompt
    return hashlib.blake2b(orjson.dumps([who, template]), digest_size=8).hexdigest()
