"""The live demo's users: chat, code and tool calls. Every personal detail and key here is invented."""

import random
import string
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import httpx
import orjson

from tracetap_capture.dialects.framing import SseFramer

MODEL = "demo-8b"

SUPPORT_PROMPT = (
    "You are the assistant of an online bookshop. Answer in the customer's language, briefly and kindly. "
    "Orders ship within two working days, and any book may be returned within thirty days of delivery. "
    "Refunds go back to the original means of payment. If a parcel is more than a week late, offer to send "
    "it again or to refund it. Never promise a delivery date, and never ask for a password."
)
_CODER = "You are a coding assistant. Reply with the corrected code and one sentence on what was wrong."
_TICKET_TOOL = {
    "type": "function",
    "function": {
        "name": "open_ticket",
        "description": "Pass a request on to the shop's staff.",
        "parameters": {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]},
    },
}


@dataclass(slots=True)
class DemoConversation:
    system: str
    turns: list[str]
    options: dict[str, Any] = field(default_factory=dict)


def _email(draw: random.Random) -> str:
    return f"{draw.choice(['reader', 'bookworm', 'night.owl'])}{draw.randrange(10, 99)}@example.com"


def _late_parcel(draw: random.Random) -> DemoConversation:
    turns = [
        f"My parcel is late. Please write to me at {_email(draw)}.",
        f"Or call +1 202 555 01{draw.randrange(10, 99)} after six.",
        "If it is lost, refund my card 4111 1111 1111 1111.",
    ]
    return DemoConversation(SUPPORT_PROMPT, turns)


def _broken_script(draw: random.Random) -> DemoConversation:
    key = "sk-proj-" + "".join(draw.choices(string.ascii_letters + string.digits, k=48))
    code = f'```python\nclient = OpenAI(api_key="{key}")\nprint(client.models.list)\n```'
    return DemoConversation(_CODER, [f"Fix this script:\n{code}", "Now add a unit test for it."])


def _invoice(draw: random.Random) -> DemoConversation:
    return DemoConversation(
        SUPPORT_PROMPT, [f"Send the invoice to {_email(draw)}."], {"tools": [_TICKET_TOOL]}
    )


def _other_languages(draw: random.Random) -> DemoConversation:
    turns = [
        f"我的书还没到，手机号是1380013800{draw.randrange(10)}，请帮我查一下。",
        f"Можно по-русски? Моя почта {_email(draw)}.",
    ]
    return DemoConversation(SUPPORT_PROMPT, turns)


_KINDS: tuple[Callable[[random.Random], DemoConversation], ...] = (
    _late_parcel,
    _broken_script,
    _invoice,
    _other_languages,
)


def conversations(requests: int) -> list[DemoConversation]:
    """Conversations with exactly that many turns in all."""
    draw, planned = random.Random(0), list[DemoConversation]()
    while requests > 0:
        conversation = _KINDS[len(planned) % len(_KINDS)](draw)
        del conversation.turns[requests:]
        requests -= len(conversation.turns)
        planned.append(conversation)
    return planned


def talk(client: httpx.Client, conversation: DemoConversation) -> None:
    """Send each turn with the replies so far, as a chat application does."""
    messages = [{"role": "system", "content": conversation.system}]
    for turn in conversation.turns:
        messages.append({"role": "user", "content": turn})
        body = {
            "model": MODEL,
            "messages": messages,
            "max_tokens": 96,
            "stream": True,
            **conversation.options,
        }
        answer = client.post("/v1/chat/completions", json=body).raise_for_status()
        events = (orjson.loads(data) for data in SseFramer().feed(answer.content) if data != b"[DONE]")
        deltas = (choice["delta"] for event in events for choice in event["choices"])
        messages.append({"role": "assistant", "content": "".join(d.get("content") or "" for d in deltas)})
