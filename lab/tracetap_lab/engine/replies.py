"""What the simulated engine says: stock sentences around a quote of the prompt, the same every time."""

import random
from dataclasses import dataclass
from itertools import chain, cycle, islice
from typing import Any

import orjson

from tracetap_lab.engine.requests import Chat, Function, Generation, Tool
from tracetap_lab.engine.tokens import tokenize

QUOTE_CHARS = 160
_SENTENCES = (
    "Here is how I would go about it.",
    "Start with the simplest case and check the result before you go on.",
    "The details depend on your setup, but the usual steps apply.",
    "It helps to write down what you expect to see first.",
    "If that does not work, try again with a smaller example.",
    "Most of the time goes into the second step, so plan for it.",
    "Keep a copy of the original until you are sure.",
    "Let me know if you would like more detail on any part.",
)
_CODE = "\n\n```python\ndef solve(items):\n    return sorted(item for item in items if item)\n```\n"
_CODE_SIGNS = ("```", "def ", "function", "Python")
_FILLER = tokenize(" " + " ".join(_SENTENCES))
_EXAMPLES = {"integer": 1, "number": 1, "boolean": True, "array": [], "object": {}}


@dataclass(frozen=True)
class SimulatedAnswer:
    tokens: list[str]
    finish_reason: str
    tool: str | None = None
    """The function that is called. Its name is the first token, and the rest are its arguments."""


def compose(body: Generation, asked: str, index: int, max_tokens: int) -> SimulatedAnswer:
    """The answer number `index` to the text `asked`."""
    quote = _quote(asked)
    chance = random.Random(f"{quote}/{len(asked)}/{body.seed}/{index}")
    if isinstance(body, Chat) and not body.ignore_eos and (function := _chosen_function(body, chance)):
        tokens = [function.name, *tokenize(_arguments(function, quote))]
        return SimulatedAnswer(
            tokens[:max_tokens], "length" if len(tokens) > max_tokens else "tool_calls", function.name
        )
    text = " ".join([f'You wrote: "{quote}"', *chance.sample(_SENTENCES, chance.randint(1, 5))])
    if any(sign in asked for sign in _CODE_SIGNS):
        text += _CODE
    for stop in filter(None, [body.stop] if isinstance(body.stop, str) else body.stop or ()):
        text = text.partition(stop)[0]
    tokens = tokenize(text) or [""]
    length = min(max_tokens, max_tokens if body.ignore_eos else max(len(tokens), body.min_tokens))
    return SimulatedAnswer(
        list(islice(chain(tokens, cycle(_FILLER)), length)), "length" if length == max_tokens else "stop"
    )


def _quote(text: str) -> str:
    """The text's opening. If it is cut, drop trailing words with digits, which may be half a card number."""
    words = text[:QUOTE_CHARS].split()
    if len(text) <= QUOTE_CHARS:
        return " ".join(words)
    words = words[:-1]
    while words and not words[-1].isalpha():
        words.pop()
    return " ".join([*words, "..."])


def _chosen_function(body: Chat, chance: random.Random) -> Function | None:
    functions = [tool.function for tool in body.tools or ()]
    if isinstance(body.tool_choice, Tool):
        return next((one for one in functions if one.name == body.tool_choice.function.name), None)
    has_result = body.messages[-1].role == "tool" and body.tool_choice != "required"
    return chance.choice(functions) if functions and body.tool_choice != "none" and not has_result else None


def _arguments(function: Function, quote: str) -> str:
    properties = (function.parameters or {}).get("properties")
    schemas = properties if isinstance(properties, dict) else {}
    return orjson.dumps({name: _example(schema, quote) for name, schema in schemas.items()}).decode()


def _example(schema: Any, quote: str) -> Any:
    match schema:
        case {"enum": [first, *_]}:
            return first
        case {"type": str(kind)}:
            return _EXAMPLES.get(kind, quote)
    return quote
