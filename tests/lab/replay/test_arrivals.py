import asyncio
import random

import pytest
from aiohttp import web

from tests.support.records import START_S, make_record
from tests.support.target import chat, fake_target, play
from tracetap_record.errors import TracetapError
from tracetap_record.fields import arrival_s
from tracetap_record.times import format_timestamp


def test_schedule_is_absolute_sorted_and_scaled_by_speed(tmp_path):
    times = sorted(random.Random(0).uniform(0, 24) for _ in range(300))
    records = [make_record(order, at_s) for order, at_s in enumerate(times)]
    shuffled = random.Random(1).sample(records, len(records))
    with fake_target() as target:
        played = play(tmp_path, shuffled, target, speed=12)
    assert [r["replay_of"] for r in played.records] == [r["request_id"] for r in records]
    start_s = arrival_s(played.records[0])
    for result, at_s in zip(played.records, times, strict=True):
        assert arrival_s(result) - start_s == pytest.approx((at_s - times[0]) / 12, abs=0.002)
        assert result["timing"]["ttft_ms"] >= result["timing"]["send_lag_ms"] >= 0
    assert len(target.asked) == played.data["send_lag_ms"]["count"] == 300


def test_the_server_sees_128_slow_requests_at_once(tmp_path):
    everyone = asyncio.Barrier(128)

    async def wait_for_all(request, asked):
        await everyone.wait()

    with fake_target(before=wait_for_all) as target:
        played = play(tmp_path, [chat(i, "the same", at_s=i / 1000) for i in range(128)], target, timeout=60)
    assert target.most_in_flight == 128
    assert played.data["failed"] == 0


@pytest.mark.parametrize("start", ["2", format_timestamp(START_S + 2), "2026-03-02 10:41:09+01:00"])
def test_a_window(tmp_path, start):
    with fake_target() as target:
        played = play(tmp_path, [make_record(i) for i in range(9)], target, start=start, duration=3, speed=50)
    assert [r["replay_of"] for r in played.records] == [f"req_{i:08}" for i in (2, 3, 4)]


def test_warmup_comes_first_and_is_left_out(tmp_path):
    with fake_target() as target:
        played = play(tmp_path, [chat(i, f"question {i}") for i in range(5)], target, warmup=1.1, speed=4)
    warm = [asked for asked in target.asked if "question" not in asked.words]
    assert len(warm) == played.data["warmup_requests"] > 0
    assert max(a.ended_at for a in warm) < min(a.arrived_at for a in target.asked if a not in warm)
    assert len(played.records) == played.data["requests"] == 5


def _conversations(count, turns, **fields):
    records = []
    for turn in range(turns):
        for who in range(count):
            texts = [text for t in range(turn + 1) for text in (f"c{who} q{t}", f"c{who} answer {t}")]
            records.append(chat(len(records), *texts[:-1], reply=texts[-1], **fields))
    return records


def test_a_conversation_stays_on_one_target_in_order_and_repeats_the_live_replies(tmp_path):
    async def slowly(request, asked):
        await asyncio.sleep(0.15)

    with fake_target(before=slowly) as one, fake_target(before=slowly) as two:
        played = play(tmp_path, _conversations(4, 3), one, two)
    for target in (one, two):
        names = {asked.words[0] for asked in target.asked}
        assert (len(names), len(target.asked)) == (2, 6)
        for name in names:
            first, second, third = (asked for asked in target.asked if asked.words[0] == name)
            assert first.ended_at <= second.arrived_at <= second.ended_at <= third.arrived_at
            replies = [" ".join([f"live{target.asked.index(asked)}"] * 3) for asked in (first, second)]
            assert third.texts == [f"{name} q0", replies[0], f"{name} q1", replies[1], f"{name} q2"]
    assert played.data["turn_wait_ms"]["count"] == 8
    assert "turns_waited" in played.notes
    assert set(played.data["groups"]["replica"]) == {one.url, two.url}


def test_calls_that_overlapped_in_a_session_overlap_again(tmp_path):
    both = asyncio.Barrier(2)

    async def meet(request, asked):
        await both.wait()

    records = [chat(i, f"part {i}", session_id="s", timing={"e2e_ms": 900}) for i in range(2)]
    with fake_target(before=meet) as target:
        assert play(tmp_path, records, target, timeout=60).data["failed"] == 0


def test_sample_keeps_whole_sessions(tmp_path):
    with fake_target() as target:
        played = play(tmp_path, _conversations(30, 3), target, sample=0.3, speed=50)
    names = [asked.words[0] for asked in target.asked]
    assert 3 <= len(set(names)) <= 16
    assert all(names.count(name) == 3 for name in names)
    assert f"{len(names)} of 90" in played.notes["sampled"]


@pytest.mark.parametrize(
    ("owner", "routes", "sign"),
    [
        ("vllm", {}, 1),
        ("sglang", {}, -1),
        ("sglang", {"/server_info": {"schedule_low_priority_values_first": True}}, 1),
    ],
)
def test_priority_in_the_engines_own_sign(tmp_path, owner, routes, sign):
    urgent = chat(0, "a b c", reply="x y", sampling={"priority": 7}, engine={"name": "sglang"})
    with fake_target(owner=owner, routes=routes) as target:
        for source in ("record", "input", "output"):
            play(tmp_path, [urgent], target, priority=source)
    assert [asked.body["priority"] for asked in target.asked] == [-7 * sign, 3 * sign, 2 * sign]


def test_priority_is_refused_where_it_would_do_nothing(tmp_path):
    with fake_target(owner="llamacpp") as target, pytest.raises(TracetapError, match="no priority"):
        play(tmp_path, [chat(0, "a")], target, priority="input")
    with fake_target() as target, pytest.raises(TracetapError, match="No record holds a priority"):
        play(tmp_path, [chat(0, "a")], target, priority="record")


def test_lengths_are_forced_or_the_report_says_not(tmp_path):
    record = chat(0, "a", reply="w x y z", sampling={"stop": ["."], "temperature": 0.5, "max_tokens": 99})
    with fake_target(owner="vllm") as target:
        assert "lengths_not_forced" not in play(tmp_path, [record], target).notes
    body = target.asked[0].body
    assert (body["max_tokens"], body["min_tokens"], body["ignore_eos"], body["temperature"]) == (
        4,
        4,
        True,
        0.5,
    )
    assert "stop" not in body
    ollama = {"/api/version": {"version": "0.24.0"}, "/api/tags": {"models": []}}
    with fake_target(routes=ollama) as target:
        note = play(tmp_path, [record], target).notes["lengths_not_forced"]
    assert "ollama cannot force output lengths: 1 of 1" in note


def test_errors_are_recorded_by_kind_and_never_retried(tmp_path):
    async def misbehave(request, asked):
        match asked.words[0]:
            case "busy":
                return web.json_response({"error": {"message": "busy"}}, status=503)
            case "long":
                return web.json_response({"error": {"message": "maximum context length is 9"}}, status=400)
            case "cut":
                reply = web.StreamResponse(headers={"content-type": "text/event-stream"})
                await reply.prepare(request)
                request.transport.close()
                return reply
            case "gone":
                request.transport.close()
            case "nonsense":
                request.transport.write(b"\x00\x01 not HTTP")
            case _:
                return None
        return await asyncio.Future()

    names = ["busy", "long", "cut", "gone", "nonsense", "good"]
    with fake_target(before=misbehave) as target:
        played = play(tmp_path, [chat(i, name) for i, name in enumerate(names)], target)
    assert sorted(asked.words[0] for asked in target.asked) == sorted(names)
    expected = {"http_503": 1, "context_overflow": 1, "engine_broke": 2, "engine_unreachable": 1}
    assert played.data["failures"] == expected
    assert played.data["ttft_ms"]["count"] == 1
    assert "req_00000001" in played.notes["context_overflow"]


def test_a_request_that_never_ends_times_out(tmp_path):
    with fake_target(before=lambda *_: asyncio.Future()) as target:
        played = play(tmp_path, [chat(0, "a")], target, timeout=0.3)
    assert played.data["failures"] == {"timeout": 1}
    assert played.data["slo_attainment"] == played.outcome.succeeded == 0


def test_prompts_past_the_context_are_named_dropped_or_scaled(tmp_path):
    records = [make_record(0, 0, prompt=40), make_record(1, 0, prompt=900, output=100)]
    with fake_target(routes={"/v1/models": {"data": [{"id": "m", "max_model_len": 200}]}}) as target:
        assert "200 tokens: req_00000001" in play(tmp_path, records, target).notes["past_context"]
        dropped = play(tmp_path, records, target, max_context=200)
        scaled = play(tmp_path, records, target, max_context=200, too_long="scale")
    assert [r["replay_of"] for r in dropped.records] == ["req_00000000"]
    assert "dropped 1 request " in dropped.notes["dropped"]
    short, long = (r["completion"]["usage"] for r in scaled.records)
    assert short == dropped.records[0]["completion"]["usage"]
    assert 180 < long["prompt_tokens"] + long["completion_tokens"] <= 200
    assert "scaled" in scaled.notes
    assert "past_context" not in scaled.notes | dropped.notes


def test_find_speed_doubles_then_closes_in(tmp_path):
    salts = []

    async def fail_in_some_steps(request, asked):
        if (salt := asked.words[:5]) not in salts:  # Each step has its own.
            salts.append(salt)
        return web.Response(status=503) if salts.index(salt) in (2, 4) else None

    options = {"find_speed": True, "speed": 20, "step_seconds": 0.1, "slo": "ttft=60000"}
    with fake_target(before=fail_in_some_steps) as target:
        played = play(tmp_path, [make_record(i) for i in range(400)], target, **options)
    verdicts = {step["speed"]: step["fault"] for step in played.data["steps"]}
    assert verdicts == {
        20: None,
        40: None,
        56.6: None,
        61.7: None,
        67.3: "requests failed",
        80: "requests failed",
    }
    assert played.data["highest_speed"] == 61.7
    assert "part_played" in played.notes


def test_a_generated_prompt_that_the_target_refuses_as_too_long_is_named(tmp_path):
    async def refuse(request, asked):
        return web.json_response({"error": {"message": "exceeds the available context size"}}, status=400)

    with fake_target(before=refuse) as target:
        played = play(tmp_path, [make_record(7)], target)
    assert played.data["failures"] == {"context_overflow": 1}
    assert played.data["refused_for_context"] == ["req_00000007"]
