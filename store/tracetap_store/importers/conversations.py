"""Sets of text: one request for each answer, with all before it as the prompt. Arrivals are made up."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from tracetap_record.record import Completion, Message, Record, ToolCall
from tracetap_store.importers.cells import BadRow, NoRequest, Row, quote
from tracetap_store.importers.context import Context, arrival, counted

SIMULATED = "simulated_arrival"
# Every request repeats the history, so a conversation's records grow with the square of its length.
MAX_MESSAGES = 2000
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
# The caps of LongBench's own runs, in its config/dataset2maxlen.json.
_LONGBENCH_MAX_TOKENS = {
    **dict.fromkeys(("narrativeqa", "qasper", "dureader", "samsum"), 128),
    **dict.fromkeys(("multifieldqa_en", "multifieldqa_zh", "trec", "lsht", "lcc", "repobench-p"), 64),
    **dict.fromkeys(("hotpotqa", "2wikimqa", "musique", "triviaqa", "passage_count"), 32),
    **dict.fromkeys(("passage_retrieval_en", "passage_retrieval_zh"), 32),
    **dict.fromkeys(("gov_report", "qmsum", "multi_news", "vcsum"), 512),
}
_LONGBENCH_SCENARIOS = {
    **dict.fromkeys(("lcc", "repobench-p"), "code"),
    **dict.fromkeys(("gov_report", "qmsum", "multi_news", "vcsum", "samsum"), "summarization"),
}


@dataclass(frozen=True, slots=True)
class _Turn:
    prompt: list[Message]
    completion: Completion
    source: Row  # the answer as the file has it


def sharegpt(row: Row, context: Context) -> Iterator[Record]:
    yield from _simulated(_turns(row), context, tools=_tools(row))


def lmsys(row: Row, context: Context) -> Iterator[Record]:
    yield from _simulated(_turns(row), context, model=row.label("model"))


def wildchat(row: Row, context: Context) -> Iterator[Record]:
    """The set says when answers ended, never when requests arrived. Those times still keep the daily rhythm.

    Its `hashed_ip`, `header` and `state` together identify people, and are never read.
    """
    turns, session = _turns(row), _new_session(context)
    last_s = context.unix_s("timestamp", row.need("timestamp"))
    before_last_s = list(accumulate((context.turn_gap_s() for _ in turns[1:]), initial=0.0))
    for turn in turns:
        ended, made_up_s = turn.source.get("timestamp"), last_s - before_last_s.pop()
        if isinstance(given := turn.source.get("usage"), dict):
            usage = Row(row.line, given)
            if usage.get("prompt_tokens") is not None:
                counts = counted(usage.count("prompt_tokens"), usage.count("completion_tokens"))
                turn.completion["usage"] = counts["usage"]
        sampling = {
            n: turn.source.number(n) for n in ("temperature", "top_p") if turn.source.get(n) is not None
        }
        yield arrival(
            made_up_s if ended is None else context.unix_s("timestamp", ended),
            SIMULATED,
            session_id=session,
            model=row.label("model"),
            sampling=sampling or None,
            messages=turn.prompt,
            completion=turn.completion,
        )


def longbench(row: Row, context: Context) -> Iterator[Record]:
    """The prompt is the context and then the question, without the benchmark's per-task instructions."""
    task, answers = (row.label("dataset") or "").removesuffix("_e"), row.get("answers")
    choices = [f"({c}) {_text(row, f'choice_{c}')}" for c in "ABCD" if row.get(f"choice_{c}") is not None]
    question = "\n".join([_text(row, "input") or _text(row, "question"), *choices])
    row.need("context")
    max_tokens = _LONGBENCH_MAX_TOKENS.get(task)
    yield arrival(
        context.next_conversation_s(),
        SIMULATED,
        "relative_time",
        session_id=_new_session(context),
        scenario=_LONGBENCH_SCENARIOS.get(task),
        sampling=max_tokens and {"max_tokens": max_tokens},
        messages=[{"role": "user", "content": f"{_text(row, 'context')}\n\n{question}".rstrip()}],
        # Version 2 answers with one letter, which says nothing about an output's length.
        completion={"content": _sound(str(answers[0]))} if answers and isinstance(answers, list) else None,
    )


def _simulated(turns: list[_Turn], context: Context, **fields: Any) -> Iterator[Record]:
    at_s, session = context.next_conversation_s(), _new_session(context)
    for turn in turns:
        yield arrival(
            at_s,
            SIMULATED,
            "relative_time",
            session_id=session,
            messages=turn.prompt,
            completion=turn.completion,
            **fields,
        )
        at_s += context.turn_gap_s()


def _new_session(context: Context) -> str:
    context.conversations += 1
    return context.session_id(context.conversations)


def _turns(row: Row) -> list[_Turn]:
    listed = row.get("conversation") if row.get("conversations") is None else row.get("conversations")
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise BadRow("conversations should be a list of messages")
    if len(listed) > MAX_MESSAGES:
        raise BadRow(f"has more than {MAX_MESSAGES} messages")
    history: list[Message] = [{"role": "system", "content": text}] if (text := _text(row, "system")) else []
    turns = []
    for source in (Row(row.line, entry) for entry in listed):
        message = _message(source, history)
        if message["role"] == "assistant" and any(earlier["role"] != "system" for earlier in history):
            calls = message.get("tool_calls")
            answer = Completion(tool_calls=calls) if calls else Completion(content=str(message["content"]))
            turns.append(_Turn(list(history), answer, source))
        history.append(message)
    if not turns:
        raise NoRequest
    return turns


def _message(source: Row, history: list[Message]) -> Message:
    speaker = (source.label("from") or source.label("role") or "").lower()
    if speaker not in _ROLES:
        raise BadRow(f"a message is from {quote(speaker)}, which is none of {', '.join(_ROLES)}")
    text = _text(source, "value") or _text(source, "content") or _text(source, "text")
    if speaker == "function_call" and (calls := _tool_calls(text, len(history))):
        return {"role": "assistant", "content": None, "tool_calls": calls}
    if _ROLES[speaker] == "tool" and history and (asked := history[-1].get("tool_calls")):
        return {"role": "tool", "content": text, "tool_call_id": asked[0]["id"]}
    return {"role": _ROLES[speaker], "content": text}


def _tool_calls(text: str, position: int) -> list[ToolCall] | None:
    """None where the call is not JSON: it then stays the assistant's text."""
    try:
        parsed = json.loads(text)
        calls = [
            (c["name"], c.get("arguments", {})) for c in (parsed if isinstance(parsed, list) else [parsed])
        ]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return [
        {
            "id": f"call_{position}_{index}",
            "type": "function",
            "function": {
                "name": _sound(str(name)),
                "arguments": _sound(
                    given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
                ),
            },
        }
        for index, (name, given) in enumerate(calls)
    ]


def _tools(row: Row) -> list[dict[str, Any]] | None:
    tools = row.get("tools")
    try:
        tools = json.loads(tools) if isinstance(tools, str) else tools
        wrapped = [{**t} if "function" in t else {"type": "function", "function": {**t}} for t in tools or ()]
    except (ValueError, TypeError, RecursionError):
        raise BadRow("tools should be a JSON list of functions") from None
    return wrapped or None


def _text(row: Row, name: str) -> str:
    value = row.raw(name)
    if isinstance(value, list | dict):
        raise BadRow(f"{name} should be text")
    return "" if value is None else _sound(str(value))


def _sound(text: str) -> str:
    """Scraped text holds halves of emoji, which no UTF-8 file can."""
    return text if text.isascii() else text.encode(errors="replace").decode()
