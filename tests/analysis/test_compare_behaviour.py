import json
import random

import pytest

from tests.support.processes import tracetap
from tests.support.records import make_record
from tracetap_analysis.compare import compare
from tracetap_analysis.compare.behaviour import Pair, judge, reply_checks
from tracetap_analysis.compare.limits import Limits
from tracetap_analysis.compare.replies import is_looping, reply_facts
from tracetap_analysis.slo import Slo
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.jsonl import write_records
from tracetap_store.runs import RunManifest, write_run

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in ("weather", "map")]
AS_RECORDED = {"as_recorded": True, "force_lengths": False}
JSON_REPLY = {"sampling": {"response_format": "json_schema", "response_schema": CITY}}


def calls(name="weather", arguments='{"city": "Oslo"}'):
    return {
        "finish_reason": "tool_calls",
        "tool_calls": [{"function": {"name": name, "arguments": arguments}}],
    }


def says(text="It is mild.", **more):
    return {"content": text, **more}


def request(order, reply, ms=500, prompt=200, output=20, **fields):
    asked = {"messages": [{"role": "user", "content": f"question {order}"}], "tools": TOOLS, "status": 200}
    timing = {"ttft_ms": ms / 5, "e2e_ms": ms}
    record = make_record(order, None, prompt, output, trace_id=f"t{order}", timing=timing, **asked | fields)
    record["completion"] |= reply
    return record


def written(folder, before, after, settings=AS_RECORDED):
    for record in after:
        record |= {"replay_of": record["request_id"], "request_id": record["request_id"] + "-again"}
    write_records(folder / "a.jsonl", before)
    write_records(folder / "b.jsonl", after)
    write_run(folder / "b.jsonl", RunManifest(command="replay", data="a.jsonl", settings=settings))
    return str(folder / "a.jsonl"), str(folder / "b.jsonl")


def compared(folder, before, after, settings=AS_RECORDED, **limits):
    return compare(
        *written(folder, before, after, settings), DEFAULT_HUB, Slo(), limits=Limits(**limits)
    ).json()


def regressions(report):
    rates = report["behaviour"]["rates"] | report["latency"]
    return {key for key, rate in rates.items() if rate["verdict"] == "regression"}


@pytest.mark.parametrize(
    ("before", "after", "found"),
    [
        ({"reply": calls()}, {"reply": says()}, {"tool_called", "tool_called:weather"}),
        ({"reply": calls()}, {"reply": calls("map")}, {"tool_called:weather"}),
        ({"reply": calls()}, {"reply": calls(arguments='{"city": ')}, {"bad_arguments"}),
        ({"reply": calls()}, {"reply": calls(arguments='{"city": 7}')}, {"bad_arguments"}),
        (
            {"reply": says('{"city": "Oslo"}'), **JSON_REPLY},
            {"reply": says("{}"), **JSON_REPLY},
            {"bad_structure"},
        ),
        ({}, {"reply": says(" ")}, {"empty"}),
        ({}, {"reply": says(finish_reason="length")}, {"cut_off"}),
        ({}, {"reply": says("Well, " + "it is so and " * 9)}, {"looping"}),
        ({}, {"output": 4, "ms": 180}, {"shorter_reply"}),
        ({}, {"prompt": 100}, {"shorter_prompt"}),
        ({}, {"status": 400}, {"refused"}),
        ({}, {"status": 500}, {"failed"}),
        ({}, {"ms": 1000}, {"ttft_ms.p50", "tpot_ms.p50", "e2e_ms.p50"}),
        ({}, {"reply": says("Quite warm, thanks."), "ms": 550, "output": 24}, set()),
    ],
)
def test_each_regression_is_found_alone(tmp_path, before, after, found):
    sides = ([request(i, **{"reply": says()} | side) for i in range(8)] for side in (before, after))
    report = compared(tmp_path, *sides)
    assert regressions(report) - {"tpot_ms.p50"} == found - {"tpot_ms.p50"}
    assert report["check"]["passed"] == (not found)


def sampled(dice, count, share_calling):
    def one(order):
        ending = "length" if dice.random() < 0.1 else "stop"
        reply = calls() if dice.random() < share_calling else says(finish_reason=ending)
        output = round(dice.lognormvariate(4, 0.6))
        return request(order, reply, 100 + 10 * output * dice.uniform(0.9, 1.1), output=output)

    return [one(order) for order in range(count)]


def sampled_regressions(dice, count, shares_calling):
    sides = ([reply_facts(record, {}) for record in sampled(dice, count, share)] for share in shares_calling)
    pairs = list(map(Pair, *sides))
    rates = judge(pairs, list(reply_checks(pairs)), Limits())
    return {rate.check.key for rate in rates if rate.verdict == "regression"}


@pytest.mark.parametrize("count", [10, 30, 100])
def test_sampling_alone_seldom_looks_like_a_regression(count):
    dice = random.Random(0)
    false_alarms = sum(bool(sampled_regressions(dice, count, (0.6, 0.6))) for _ in range(100))
    assert false_alarms <= 5


def test_a_real_change_shows_through_sampling():
    assert "tool_called" in sampled_regressions(random.Random(0), 200, (0.6, 0.35))


def test_limits_can_be_set(tmp_path):
    def sides():
        after = [request(i, says(), 1000, status=200 if i else 400) for i in range(10)]
        return [request(i, says()) for i in range(10)], after

    assert {"refused", "e2e_ms.p50"} <= regressions(compared(tmp_path, *sides()))
    assert compared(tmp_path, *sides(), new_refusals=0.1, slowdown=1.5)["check"]["passed"]


@pytest.mark.parametrize(
    "settings", [{"force_lengths": True, "as_recorded": False}, {"force_lengths": False}]
)
def test_forced_lengths_cannot_judge_behaviour(tmp_path, settings):
    def report(**limits):
        sides = ([request(i, reply) for i in range(8)] for reply in (calls(), says()))
        return compared(tmp_path, *sides, settings, **limits)

    assert "forced output lengths" in report()["behaviour"]["why_not"]
    assert (report()["check"]["passed"], report()["check"]["regressions"]) == (False, [])
    assert report(latency_only=True)["check"]["passed"]


def test_the_command_puts_behaviour_first_names_the_worst_pairs_and_shows_their_text_as_text(tmp_path):
    before = [request(i, calls() if i < 2 else says(), sampling={"temperature": 0}) for i in range(6)]
    after = [request(i, says("<script>no</script>"), 200, sampling={"temperature": 0}) for i in range(6)]
    page = tmp_path / "page.html"
    done = tracetap("compare", *written(tmp_path, before, after), "--check", "--html", page, check=False)
    assert done.returncode == 1
    assert "called a tool: 2 of 6 in A, 0 in B" in done.stderr
    assert done.stdout.index("Worst pairs") < done.stdout.index("TTFT")
    html = page.read_text()
    assert html.index("Oslo") < html.index("&lt;script&gt;no") < html.index("<svg")
    assert "<script>" not in html + done.stdout
    worst = json.loads(tracetap("compare", tmp_path / "a.jsonl", tmp_path / "b.jsonl", "--json").stdout)
    assert [pair["trace_id"] for pair in worst["behaviour"]["worst_pairs"]] == ["t0", "t1"]


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("a" * 80, True),
        ("Go on. " + "The cat sat down. " * 5 + "The c", True),
        ("ha ha ha ha", False),
        ("", False),
    ],
)
def test_loops(text, loops):
    assert is_looping(text) == loops
    assert not is_looping(" ".join(f"item {n}," for n in range(500)))
