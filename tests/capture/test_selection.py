"""Noise rules, opt-outs, sampling, sessions and labels."""

import json
from collections import Counter

import pytest

from tests.support.exchanges import KEYS, answer, assistant, build, builder, exchange, user
from tracetap_capture.selection import LeftOut
from tracetap_record.errors import TracetapError


def ask(*messages, reply="Hello.", headers=None, using=None, **options):
    turns = [user(message) if isinstance(message, str) else message for message in messages]
    return build(
        exchange({"messages": turns, **options}, answer(reply), request_headers=headers or {}), using
    )


@pytest.mark.parametrize(
    ("text", "options", "rule"),
    [
        ("hi", {"headers": {"user-agent": "kube-probe/1.34"}}, "kubernetes_probe"),
        ("hi", {"headers": {"user-agent": "Mozilla/5.0+(compatible; uptimerobot/2.0)"}}, "monitor"),
        ("hi", {"headers": {"x-health-check": "1"}}, "probe_header"),
        (" Health  check. ", {}, "probe_text"),
        ("ping", {"max_tokens": 1}, "one_token_ping"),
    ],
)
def test_shipped_noise_rules(text, options, rule):
    assert ask(text, **options) == LeftOut("noise", rule)


@pytest.mark.parametrize("text", ["hi", "Hello!", "ping", "test", "你好", "How do I write a health check?"])
def test_a_short_message_is_not_noise(text):
    assert ask(text, max_tokens=16)["messages"] == [user(text)]


def test_an_operators_rules_need_all_their_conditions():
    rule = {"name": "canary", "header": "X-Team: SRE", "text": ["are you there"], "path": "/v1/chat/*"}
    ours = builder(noise_rules=[rule], noise_rules_off="probe_text")
    assert ask("Are you there?", headers={"x-team": "sre"}, using=ours) == LeftOut("noise", "canary")
    assert "request_id" in ask("Are you there?", headers={"x-team": "sales"}, using=ours)
    assert "request_id" in ask("health check", using=ours)
    with pytest.raises(TracetapError, match="probe_txt"):
        builder(noise_rules_off=["probe_txt"])


@pytest.mark.parametrize("asked", [None, "no", "text", "record", "please"])
@pytest.mark.parametrize("key", ["plain", "no-text", "no-record"])
@pytest.mark.parametrize("content", ["scrubbed", "none"])
def test_an_opt_out_only_ever_reduces(asked, key, content):
    ours = builder(
        content=content, opt_out_text_keys="no-text", opt_out_record_keys=[KEYS.hash("api_key", "no-record")]
    )
    headers = {"authorization": f"Bearer {key}"} | ({"x-tracetap-opt-out": asked} if asked else {})
    result = ask("Marmalade?", headers=headers, using=ours)
    if asked in ("record", "please") or key == "no-record":
        assert result == LeftOut("opt_out")
    else:
        assert ("Marmalade" in json.dumps(result)) == (
            content == "scrubbed" and asked != "text" and key == "plain"
        )
        assert result["completion"]["usage"]["total_tokens"] == 11


def test_sampling_keeps_or_drops_whole_conversations_on_every_replica():
    replicas, kept = [builder(sample_rate=0.3), builder(sample_rate=0.3)], Counter()
    for number in range(200):
        turns = []
        for turn in range(3):
            turns.append(user(f"Question {number}, part {turn}"))
            kept[number] += ask(*turns, using=replicas[turn % 2]) != LeftOut("sampled_out")
            turns.append(assistant("Hello."))
    assert set(kept.values()) == {0, 3}
    assert 40 <= kept.total() / 3 <= 80


def test_conversations_that_open_alike_are_told_apart():
    ours = builder()
    first, second = ask("hi", reply="A", using=ours), ask("hi", reply="B", using=ours)
    assert first["session_id"] != second["session_id"]
    for record, reply in ((second, " B\n"), (first, "A")):
        assert ask("hi", assistant(reply), "and?", using=ours)["session_id"] == record["session_id"]
    examples = ["2+2?", assistant("4")]
    assert len({ask(*examples, f"{n}+1?", using=ours)["session_id"] for n in range(5)}) == 5


def test_headers_that_the_operator_names():
    ours = builder(user_header="X-User", region_header="X-Region", region="home", scenarios=["Search"])
    headers = {"x-user": "u1", "x-region": "eu-north", "x-session-id": "s1", "x-scenario": "search"}
    record = ask("hi", headers=headers, using=ours, user="the gateway")
    assert (record["client"]["user_hash"], record["client"]["region"]) == (
        KEYS.hash("user", "u1"),
        "eu-north",
    )
    assert (record["session_id"], record["scenario"]) == (KEYS.hash("session", "s1"), "Search")
    assert ask("hi", headers={"x-region": "10.1.2.3"}, using=ours)["client"]["region"] == "home"


@pytest.mark.parametrize(
    ("text", "scenario"),
    [
        ("What should I cook tonight?", "chat"),
        ("Write a function that reverses a list", "code"),
        ("Why does this fail?\n```\nx = 1 +\n```", "code"),
        ("Long report. " * 200 + "Summarise the above.", "summarization"),
        ("请总结这篇文章", "summarization"),
    ],
)
def test_scenario_rules(text, scenario):
    assert ask(text)["scenario"] == scenario
