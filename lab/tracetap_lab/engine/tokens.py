"""The simulated engine's tokeniser and chat template.

A token is up to 10 ASCII letters, up to 3 digits or any other single character, each with the space before
it; or a run of white space. A message costs two tokens more, and the reply's opening one.
"""

import re
import zlib
from collections.abc import Sequence
from itertools import batched

from tracetap_lab.engine.options import BLOCK_TOKENS
from tracetap_lab.engine.requests import MAX_SEQUENCES, ApiError, ChatMessage, Prompts, Tool

VOCABULARY = 128_000
MAX_TEXT_CHARS = 2**22
_TOKEN = re.compile(r" ?[A-Za-z]{1,10}| ?[0-9]{1,3}| ?\S|\s+")


def tokenize(text: str) -> list[str]:
    if len(text) > MAX_TEXT_CHARS:
        raise ApiError(
            f"A text of over {MAX_TEXT_CHARS} characters is past the context length.", "input_tokens"
        )
    return _TOKEN.findall(text)


def token_id(token: str) -> int:
    return zlib.crc32(token.encode()) % VOCABULARY


def chat_tokens(messages: Sequence[ChatMessage], tools: Sequence[Tool] | None) -> list[str]:
    tokens = []
    for tool in tools or ():
        tokens += tokenize(tool.model_dump_json(exclude_none=True))
    for message in messages:
        tokens += [f"<|{message.role}|>", *tokenize(message.text)]
        for call in message.tool_calls or ():
            tokens += [call.function.name, *tokenize(call.function.arguments or "")]
        tokens.append("<|end|>")
    return [*tokens, "<|assistant|>"]


def prompt_tokens(prompts: Prompts) -> list[list[str]]:
    """The tokens of each prompt, whether there is one or a list, as text or as token ids."""
    several = isinstance(prompts, list) and prompts and not isinstance(prompts[0], int)
    each = prompts if several else [prompts]
    if not all(each) or len(each) > MAX_SEQUENCES:
        raise ApiError(f"Send 1 to {MAX_SEQUENCES} prompts, none of them empty.", "prompt")
    return [[f" {id_}" for id_ in one] if isinstance(one, list) else tokenize(str(one)) for one in each]


def block_hashes(tokens: Sequence[str], salt: object) -> list[int]:
    """One chained hash for each whole block."""
    hashes = [hash(salt)]
    for block in batched(tokens, BLOCK_TOKENS):
        if len(block) == BLOCK_TOKENS:
            hashes.append(hash((hashes[-1], block)))
    return hashes[1:]
