import asyncio

import pytest

from tests.support.records import make_record
from tests.support.target import chat, fake_target, play
from tracetap_record.errors import TracetapError

TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}]


def _load():
    records = [chat(i, f"short {i % 6}") for i in range(12)]
    records += [chat(20 + i, f"long {i} " + "word " * 300, reply="a b c") for i in range(2)]
    caller = chat(30, "tool please", tools=TOOLS, sampling={"max_tokens": 77, "stop": ["END"]})
    caller["completion"]["tool_calls"] = [{"id": "1", "function": {"name": "look_up", "arguments": "{}"}}]
    return [*records, caller, chat(31, "short failure", status=500)]


def test_it_holds_the_concurrency_and_repeats_nothing_within_a_cycle(tmp_path):
    three = asyncio.Barrier(3)

    async def in_threes(request, asked):
        await three.wait()

    with fake_target(owner="vllm", before=in_threes) as target:
        played = play(tmp_path, _load(), target, command="stress", concurrency="3", requests=12, gpus=2)
    assert target.most_in_flight == 3
    short, long, tools = (target.asked[i : i + 12] for i in (0, 12, 24))
    for cycle in (short[:6], short[6:]):
        assert sorted(asked.texts[0].split("\n")[1] for asked in cycle) == [f"short {i}" for i in range(6)]
    assert len({tuple(asked.words[:5]) for asked in target.asked}) == 36
    assert len({asked.body["cache_salt"] for asked in target.asked}) == 36
    assert all(len(asked.words) > 300 and asked.body["min_tokens"] == 3 for asked in long)
    for body in (asked.body for asked in tools):
        assert (body["tools"], body["max_tokens"], body["stop"]) == (TOOLS, 77, ["END"])
        assert "ignore_eos" not in body
    assert [(level["pool"], level["requests"]) for level in played.data["levels"]] == [
        ("short", 12),
        ("long", 12),
        ("tools", 12),
    ]
    level = played.data["levels"][1]
    assert level["output_tokens_per_s"] == pytest.approx(36 / level["duration_s"])
    assert level["goodput_tokens_per_s_per_gpu"] == level["goodput_tokens_per_s"] / 2
    assert len(played.records) == 36
    assert "1 flagged" in played.notes["flagged"]


def test_the_default_concurrencies_on_a_trace_without_text(tmp_path):
    with fake_target() as target:
        played = play(
            tmp_path, [make_record(i, prompt=50) for i in range(9)], target, command="stress", requests=1
        )
    assert [(level["concurrency"], level["requests"]) for level in played.data["levels"]] == [
        (20, 20),
        (30, 30),
        (50, 50),
    ]
    assert len({asked.texts[0] for asked in target.asked}) == 100
    assert "long" in played.notes["empty_pool"]


def test_nothing_to_draw_from(tmp_path):
    with fake_target() as target, pytest.raises(TracetapError, match="1 are flagged"):
        play(tmp_path, [chat(0, "a", status=500)], target, command="stress")
