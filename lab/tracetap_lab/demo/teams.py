"""What four invented teams send to a shared engine. This file invents texts and send times, never latencies.

support   short chats that share one system prompt, so they hit the prefix cache
search    one-shot questions whose prompt starts with the time, so they miss the cache
coding    agents with tool calls and sub-agents; some change their system prompt during a run
research  an evaluation job with long prompts and replies, which at one point sends far too many
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import orjson

from tracetap_lab.demo.live_users import SUPPORT_PROMPT, conversations
from tracetap_record.record import Message, ToolCall

BURSTING_TEAM = "research"
BYTES_PER_TOKEN = 4
_BURST_PER_S = 1.7

_SUBJECTS = ("The order", "Each parcel", "The catalogue", "A refund", "The new edition", "The warehouse")
_VERBS = ("depends on", "is checked against", "follows", "is listed under", "replaces", "waits for")
_OBJECTS = (
    "the delivery date",
    "the stock count",
    "the list price",
    "the return policy",
    "last week's sales",
)
_NOUNS = ("order", "price", "stock", "parcel", "refund", "cart", "invoice", "review")
_TASKS = ("Fix the failing test in {}.py.", "Add pagination to the {} API.", "Why is the {} query slow?")
_AGENT_PROMPT = "You are a coding agent in the bookshop's repository. Use the tools, then report briefly. "
_TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": description,
            "parameters": {"type": "object", "properties": {argument: {"type": "string"}}},
        },
    }
    for name, argument, description in (
        ("read_file", "path", "Read a file."),
        ("edit_file", "path", "Change a file."),
        ("run_tests", "path", "Run the tests of a file."),
        ("start_agent", "task", "Hand a task to a sub-agent, and return its report."),
    )
]


@dataclass(slots=True, eq=False)
class InventedCall:
    """One request, with the reply that it will get."""

    team: str
    scenario: str
    session: str
    messages: list[Message]
    reply: Message
    start_s: float
    """When its conversation began, in seconds from the capture's start."""
    after: list["InventedCall"] = field(default_factory=list)
    """It is sent `client_s` after the last of these has been answered. Without any, at `start_s`."""
    client_s: float = 0.0
    user: str | None = None
    parent_session: str | None = None
    tools: list[dict[str, Any]] | None = None


def invent_calls(duration_s: float, burst_s: tuple[float, float], seed: int) -> list[InventedCall]:
    """Every call comes after the calls that it waits for."""
    teams = _Teams(random.Random(seed))
    calls = [
        *teams.support(duration_s),
        *teams.search(duration_s),
        *teams.coding(duration_s),
        *teams.research(0, duration_s, 0.03),
        *teams.research(*burst_s, _BURST_PER_S),
    ]
    return sorted(calls, key=lambda call: call.start_s)


class _Teams:
    def __init__(self, draw: random.Random) -> None:
        self._draw = draw
        self._sentences = [f"{a} {b} {c}." for a in _SUBJECTS for b in _VERBS for c in _OBJECTS]
        self._functions = [
            f"def {a}_for_{b}({b}):\n    return db.find('{a}', {b}.id)\n" for a in _NOUNS for b in _NOUNS
        ]
        self._agent_prompt = _AGENT_PROMPT + self._prose(900)

    def support(self, duration_s: float) -> Iterator[InventedCall]:
        system: Message = {"role": "system", "content": f"{SUPPORT_PROMPT} {self._prose(400)}"}
        scripts = conversations(40)
        for start_s in self._arrivals(0, duration_s - 60, 0.2):
            messages, earlier = [system], list[InventedCall]()
            session, user = self._id("chat"), f"customer-{self._draw.randrange(300)}"
            for turn in self._draw.choice([one for one in scripts if one.system == SUPPORT_PROMPT]).turns:
                messages = [*messages, {"role": "user", "content": turn}]
                reply = self._answer(40, 160)
                call = InventedCall("support", "chat", session, messages, reply, start_s, earlier, user=user)
                call.client_s = self._draw.uniform(5, 25)
                yield call
                messages, earlier = [*messages, reply], [call]

    def search(self, duration_s: float) -> Iterator[InventedCall]:
        rules = "Answer from the passages only. " + self._prose(500)
        for start_s in self._arrivals(0, duration_s, 0.3):
            question = f"{self._prose(self._draw.randint(150, 500))}\nWhat changed for this {self._noun()}?"
            messages: list[Message] = [
                {"role": "system", "content": f"Seconds since the index was built: {start_s:.2f}. {rules}"},
                {"role": "user", "content": question},
            ]
            yield InventedCall(
                "search", "summarization", self._id("query"), messages, self._answer(30, 120), start_s
            )

    def research(self, from_s: float, until_s: float, per_s: float) -> Iterator[InventedCall]:
        for start_s in self._arrivals(from_s, until_s, per_s):
            essay = self._prose(self._draw.randint(1000, 2000))
            messages: list[Message] = [{"role": "user", "content": f"Grade {self._id('essay')}.\n{essay}"}]
            reply = self._answer(200, 300)
            reply["reasoning"] = self._prose(self._draw.randint(400, 900))
            yield InventedCall(BURSTING_TEAM, "chat", self._id("eval"), messages, reply, start_s)

    def coding(self, duration_s: float) -> Iterator[InventedCall]:
        for start_s in self._arrivals(0, duration_s - 150, 1 / 120):
            user = f"developer-{self._draw.randrange(6)}"
            yield from self._agent(start_s, user, self._draw.choice(_TASKS).format(self._noun()), None)

    def _agent(self, start_s: float, user: str, task: str, parent: InventedCall | None) -> list[InventedCall]:
        """An agent's calls, with those of its sub-agents. The last one is its final report."""
        draw, session, calls = self._draw, self._id("agent"), list[InventedCall]()
        turns = draw.randint(3, 5) if parent else draw.randint(8, 16)
        messages: list[Message] = [
            {"role": "system", "content": self._agent_prompt},
            {"role": "user", "content": f"{task} (ticket {draw.randrange(1000, 9999)})"},
        ]
        earlier, client_s = [parent] if parent else [], 0.2
        for turn in range(1, turns + 1):
            if not parent and turn == 7 and draw.random() < 0.5:  # A cache miss that the client could avoid.
                notice = f"Files changed in {session}: {draw.randint(2, 9)}. "
                messages = [{"role": "system", "content": notice + self._agent_prompt}, *messages[1:]]
            reply, subtasks = self._answer(10, 40), list[str]()
            reply["reasoning"] = self._prose(draw.randint(30, 250))
            if not parent and turn == 3:
                subtasks = [f"Find every use of {self._noun()}." for _ in range(draw.randint(1, 3))]
                reply["tool_calls"] = [self._tool_call("start_agent", task=one) for one in subtasks]
            elif turn < turns:
                tool = draw.choice(("read_file", "read_file", "edit_file", "run_tests"))
                reply["tool_calls"] = [self._tool_call(tool, path=f"shop/{self._noun()}.py")]
            call = InventedCall(
                "coding", "tool_call", session, messages, reply, start_s, earlier, client_s, user
            )
            call.parent_session, call.tools = parent.session if parent else None, _TOOLS
            children = [self._agent(start_s, user, one, call) for one in subtasks]
            calls += [call, *(one for child in children for one in child)]
            if children:
                earlier, client_s = [child[-1] for child in children], 0.2
                results = [child[-1].reply["content"] for child in children]
            else:
                result, client_s = self._run_tool(reply)
                earlier, results = [call], [result]
            messages = [*messages, reply]
            for asked, text in zip(reply.get("tool_calls") or (), results, strict=False):
                messages.append({"role": "tool", "tool_call_id": asked["id"], "content": text})
        return calls

    def _run_tool(self, reply: Message) -> tuple[str, float]:
        """The tool's output, and the seconds that the client takes to get it."""
        tool = next(((one["function"] or {})["name"] for one in reply.get("tool_calls") or ()), None)
        if tool == "read_file":
            return "\n".join(self._draw.choices(self._functions, k=self._draw.randint(20, 90))), 0.1
        if tool == "run_tests":
            seconds = self._draw.uniform(4, 20)
            return f"{self._draw.randint(5, 60)} passed in {seconds:.1f}s", seconds
        return "The file was changed.", self._draw.uniform(0.3, 6)

    def _tool_call(self, name: str, **arguments: str) -> ToolCall:
        text = orjson.dumps(arguments).decode()
        return {"id": self._id("call"), "type": "function", "function": {"name": name, "arguments": text}}

    def _answer(self, least_tokens: int, most_tokens: int) -> Message:
        return {"role": "assistant", "content": self._prose(self._draw.randint(least_tokens, most_tokens))}

    def _arrivals(self, from_s: float, until_s: float, per_s: float) -> Iterator[float]:
        while (from_s := from_s + self._draw.expovariate(per_s)) < until_s:
            yield from_s

    def _prose(self, tokens: int) -> str:
        return " ".join(self._draw.choices(self._sentences, k=max(1, tokens // 11)))

    def _noun(self) -> str:
        return self._draw.choice(_NOUNS)

    def _id(self, kind: str) -> str:
        return f"{kind}-{self._draw.getrandbits(32):08x}"
