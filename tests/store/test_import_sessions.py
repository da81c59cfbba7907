"""Sessions, delays and tool calls in other tools' files."""

import json

import pytest

from tests.support.hubs import NAME
from tests.support.records import make_record
from tests.support.sources import describe
from tracetap_analysis.workload import workload_of
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_store.data import read


def load(tmp_path, *rows):
    (tmp_path / "trace.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return list(read(tmp_path / "trace.jsonl"))


def row(session, prompt, **more):
    return {"session_id": session, "input_length": prompt, "output_length": 40, **more}


def shape(records):
    """Sessions and hashes by order of first sight, with the lengths and the waits."""
    names = {}

    def number(value):
        return value and names.setdefault(value, len(names) + 1)

    turns = [
        (
            number(r.get("session_id")),
            number(r.get("parent_session_id")),
            r["offset_ms"],
            fields.prompt_tokens(r),
        )
        for r in records
    ]
    hashes = [[number(block) for block in (r.get("prefix") or {}).get("hashes", ())] for r in records]
    return turns, hashes, workload_of(records, "").waits


WHOLE_TURNS = [
    row("a", 1100, timestamp=0, hash_ids=[1, 2, 3]),
    row("b", 600, timestamp=500, hash_ids=[1, 4]),
    row("a", 1600, delay=1500.5, hash_ids=[1, 2, 5, 6]),
    row("a", 2100, hash_ids=[1, 2, 5, 7, 8]),
]


def test_a_delay_counts_from_the_previous_reply_of_its_session(tmp_path):
    records = load(tmp_path, *WHOLE_TURNS)
    turns, _, waits = shape(records)
    assert [(session, prompt) for session, _, _, prompt in turns] == [
        (1, 1100),
        (2, 600),
        (1, 1600),
        (1, 2100),
    ]
    assert waits == {2: ((0,), 1.5005), 3: ((2,), 0)}
    assert ["simulated_arrival" in r["flags"] for r in records] == [False, False, True, True]
    assert not describe(tmp_path / "trace.jsonl").sources[0].is_open  # It is not the public Mooncake trace.


def test_turns_that_leave_out_their_history_get_it_as_aiperf_would_add_it(tmp_path):
    first, second, third = load(tmp_path, row("a", 1100), row("a", 150, delay=2), row("a", 600, delay=2))
    assert [fields.prompt_tokens(r) for r in (first, second, third)] == [1100, 1290, 1930]
    assert first["prefix"]["hashes"][:2] == second["prefix"]["hashes"][:2] == third["prefix"]["hashes"][:2]
    assert ["history_added" in r["flags"] for r in (first, second, third)] == [False, True, True]


def test_delays_without_sessions_and_a_row_with_no_time(tmp_path):
    rows = [{"input_length": 9, "output_length": 1} | time for time in ({"timestamp": 0}, {"delay": 250}, {})]
    assert [r["offset_ms"] for r in load(tmp_path, *rows[:2])] == [0, 250]
    with pytest.raises(TracetapError, match="line 3: has neither a timestamp nor a delay"):
        load(tmp_path, *rows)


def test_aiperfs_rows_with_text(tmp_path):
    said = [{"role": "user", "content": "Hello"}]
    kinds = [{"text_input": "Hello", "output_length": 7}, {"messages": said, "output_length": 7}]
    kinds.append({"payload": {"messages": said, "max_tokens": 7}})
    records = load(tmp_path, *({"timestamp": 0} | kind for kind in kinds))
    assert [(r["messages"], r["sampling"]) for r in records] == [(said, {"max_tokens": 7})] * 3


def captured_agent():
    def turn(order, session, blocks, parent=None):
        prefix = {"scheme": "s", "unit": "token", "block_size": 64, "hashes": [name * 16 for name in blocks]}
        names = {"session_id": session * 16, "parent_session_id": parent and parent * 16}
        return make_record(order, 2 * order, 64 * len(blocks), prefix=prefix, timing={"e2e_ms": 700}, **names)

    return [turn(0, "1", "ab"), turn(1, "2", "ac", parent="1"), turn(2, "1", "abd")]


@pytest.mark.parametrize("source", ["imported", "captured"])
def test_export_then_import_keeps_sessions_delays_and_prefix_hashes(hub, tmp_path, source):
    hub.add(load(tmp_path, *WHOLE_TURNS) if source == "imported" else captured_agent())
    hub.json("export", NAME, "--format", "aiperf", "--out", tmp_path / "out.jsonl")
    assert "session_id" not in (tmp_path / "out.jsonl").read_text()
    assert shape(list(read(tmp_path / "out.jsonl"))) == shape(hub.records())
    assert len(shape(hub.records())[2]) == 2


LOOKUP = {"name": "shell", "arguments": '{"command": "ls"}'}
USE = {"type": "tool_use", "id": "c1", "name": "shell", "input": {"command": "ls"}}


@pytest.mark.parametrize("column", ["conversations", "messages"])
@pytest.mark.parametrize(
    ("call", "result"),
    [
        (
            {"role": "assistant", "content": None, "tool_calls": [{"id": "c1", "function": LOOKUP}]},
            {"role": "tool", "tool_call_id": "c1", "content": "a.txt"},
        ),
        ({"role": "assistant", "function_call": LOOKUP}, {"role": "function", "content": "a.txt"}),
        ({"from": "function_call", "value": json.dumps(LOOKUP)}, {"from": "observation", "value": "a.txt"}),
        (
            {"role": "assistant", "content": [USE]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": "a.txt"}]},
        ),
    ],
)
def test_a_conversation_keeps_its_tool_calls(tmp_path, column, call, result):
    question = {"role": "user", "content": [{"type": "text", "text": "count"}]}
    turns = [question, call, result, {"role": "assistant", "content": "One.", "reasoning_content": "easy"}]
    first, second = load(tmp_path, {column: turns, "tools": [{"name": "shell", "input_schema": {}}]})
    (made,) = first["completion"]["tool_calls"]
    assert made["function"] == LOOKUP
    assert second["messages"] == [
        {"role": "user", "content": "count"},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "content": "a.txt", "tool_call_id": made["id"]},
    ]
    assert second["completion"] == {"content": "One.", "reasoning": "easy"}
    assert second["tools"] == [{"type": "function", "function": {"name": "shell", "parameters": {}}}]
