"""Conversations as requests: one for each answer, with everything before it as the prompt."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, cast

from tracetap_record.record import Completion, Message, Record
from tracetap_store.importers.cells import FileRow, NoRequest
from tracetap_store.importers.context import RELATIVE_TIME, SIMULATED_ARRIVAL, ImportContext, arrival
from tracetap_store.importers.messages import read_messages


@dataclass(frozen=True, slots=True)
class AnsweredTurn:
    prompt: list[Message]
    completion: Completion
    source: FileRow  # the answer as the file has it


def answered_turns(row: FileRow) -> list[AnsweredTurn]:
    columns = (row.get(name) for name in ("conversations", "conversation", "messages"))
    history: list[Message] = []
    turns = []
    for message, source in read_messages(
        row, next((listed for listed in columns if listed is not None), None)
    ):
        if message["role"] == "assistant" and any(earlier["role"] != "system" for earlier in history):
            answer = {
                name: value
                for name in ("content", "reasoning", "tool_calls")
                if (value := message.get(name)) is not None
            }
            turns.append(AnsweredTurn(list(history), cast(Completion, answer), source))
        history.append(message)
    if not turns:
        raise NoRequest
    return turns


def with_simulated_arrivals(
    turns: list[AnsweredTurn], context: ImportContext, **fields: Any
) -> Iterator[Record]:
    at_s, session = context.next_conversation_s(), new_session(context)
    for turn in turns:
        said = {"session_id": session, "messages": turn.prompt, "completion": turn.completion}
        yield arrival(at_s, SIMULATED_ARRIVAL, RELATIVE_TIME, **said, **fields)
        at_s += context.turn_gap_s()


def new_session(context: ImportContext) -> str:
    context.conversations += 1
    return context.session_id(context.conversations)
