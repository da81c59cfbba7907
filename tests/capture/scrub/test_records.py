import json
from copy import deepcopy

import pytest

from tests.support.records import check_record, make_record
from tests.support.scrubbing import kinds_only, new_scrubber
from tests.support.tools import ROOT
from tracetap_capture.scrub import drop_text
from tracetap_capture.scrub.cache import MAX_ENTRIES, Outcome, OutcomeCache
from tracetap_capture.scrub.scanner import Scanner

EMAIL = "ann@example.com"
CARD_LIKE = "4111111111111111"


def record_with(text):
    """The text in every string that a request or a reply can set."""
    call = {"id": text, "type": text, "function": {"name": text, "arguments": json.dumps({text: text})}}
    parts = [{"type": "text", "text": text}, {"type": text, "size": 9, "hash": CARD_LIKE}]
    said = {"content": text, "reasoning": text, "tool_calls": [call]}
    schema = {"properties": {text: {"enum": [text], "maximum": 5}}}
    record = make_record(
        messages=[
            {"role": text, "name": text, "content": parts, "tool_call_id": text, text: text},
            {"role": "assistant", **deepcopy(said)},
        ],
        tools=[{"type": "function", "function": {"name": text, "description": text, "parameters": schema}}],
        sampling={"stop": [text], "tool_choice": text, "reasoning_effort": text, "seed": 7, "later": [text]},
        error={"kind": "http_error", "message": text},
        later={"nested": [{text: text}]},
        later_count=3,
    )
    record["completion"] |= deepcopy(said) | {"native_finish_reason": text, "other_choices": [said]}
    return record


def scrubbed(record, scrubber=None):
    (scrubber or new_scrubber()).record(record := deepcopy(record))
    return check_record(record)


def test_every_string_is_scrubbed_and_counted():
    labels = {"model": EMAIL, "model_version": EMAIL, "trace_id": EMAIL, "client": {"region": EMAIL}}
    raw = record_with(EMAIL) | labels
    record = scrubbed(raw)
    assert record.pop("scrubbed") == {"email": json.dumps(raw).count(EMAIL)}
    assert record == json.loads(json.dumps(raw).replace(EMAIL, new_scrubber().text(EMAIL)))


def test_scrubbing_a_record_twice_changes_nothing():
    once = scrubbed(record_with(f"{EMAIL}, password: hunter2x"))
    assert scrubbed(once) == once


def test_our_own_ids_stay_whatever_they_look_like():
    record = json.loads((ROOT / "docs/examples/record-full-example.json").read_text())
    record |= {"span_id": CARD_LIKE, "session_id": CARD_LIKE, "engine": {"version": "44.10.1.1"}}
    record["client"]["api_key_hash"] = record["prefix"]["hashes"][0] = CARD_LIKE
    assert scrubbed(record) == record


def test_a_value_is_followed_through_a_conversation_but_never_backward():
    turns = [
        "Is zima2019 a word?",
        "No.",
        "I'm Marta Okonkwo, my password is zima2019",
        "Marta: zima2019 is weak",
    ]
    messages = [{"role": "user", "content": turn} for turn in turns]
    first = make_record(messages=messages[:3], error={"message": "bad value zima2019"})
    first["completion"]["content"] = turns[3]
    first, second = scrubbed(first), scrubbed(make_record(messages=messages))
    assert second["messages"][:3] == first["messages"]
    assert second["messages"][0]["content"] == turns[0]
    assert second["messages"][3]["content"] == first["completion"]["content"]
    assert kinds_only(first["completion"]["content"]) == "<NAME>: <PASSWORD> is weak"
    assert kinds_only(first["error"]["message"]) == "bad value <PASSWORD>"


def test_one_conversation_tells_nothing_to_another():
    scrubber, reply = new_scrubber(), {"role": "assistant", "content": "zima2019 is weak"}
    scrubbed(make_record(messages=[{"role": "user", "content": "password: zima2019"}, reply]), scrubber)
    assert scrubbed(make_record(messages=[reply]), scrubber)["messages"] == [reply]


def test_history_is_searched_only_once(monkeypatch):
    searched, find = [], Scanner.find
    monkeypatch.setattr(
        Scanner, "find", lambda self, text, *rest: searched.append(text) or find(self, text, *rest)
    )
    scrubber = new_scrubber()
    messages = [
        {"role": "user", "content": f"Turn {n}: {'words ' * 30} password: zima{n}x9"} for n in range(20)
    ]
    for turn in range(1, 21):
        record = scrubbed(make_record(messages=messages[:turn]), scrubber)
        assert record["scrubbed"] == {"password": turn}
    assert all(searched.count(message["content"]) == 1 for message in messages)


def test_the_cache_keeps_within_its_bytes_and_forgets_the_least_used():
    cache = OutcomeCache(50_000)
    for number in range(100):
        cache.put(bytes([number]), Outcome(("x" * 5000,), {"email": 1}, None))
        assert cache.get(b"\0")
        assert cache.size_bytes <= 50_000
    cache.put(b"huge", Outcome(("x" * 60_000,), {}, None))
    assert [bool(cache.get(key)) for key in (b"\1", bytes([99]), b"huge")] == [False, True, False]


def test_the_cache_keeps_within_its_entries():
    cache = OutcomeCache(2**30)
    for number in range(MAX_ENTRIES + 1):
        cache.put(b"%d" % number, Outcome(None, {}, None))
    assert [bool(cache.get(key)) for key in (b"0", b"1")] == [False, True]


def test_without_content_no_text_stays_and_every_number_does():
    raw = record_with("Plain wörds") | {"model": f"tuned-for-{EMAIL}"}
    record = scrubbed(raw, new_scrubber(content="none"))
    assert "Plain" not in json.dumps(record)
    assert EMAIL not in record["model"]
    first, second = record["messages"]
    assert (first["role"], second["role"]) == ("other", "assistant")
    assert [(part["size"], part.get("hash")) for part in first["content"]] == [(12, None), (9, CARD_LIKE)]
    assert (
        second["size"]
        == record["completion"]["size"]
        == 3 * 12 + len(json.dumps({"Plain wörds": "Plain wörds"}))
    )
    assert len(second["tool_calls"]) == len(record["tools"]) == 1
    assert record["completion"]["usage"] == raw["completion"]["usage"]
    assert (record["sampling"]["seed"], record["later_count"], record["error"]["kind"]) == (
        7,
        3,
        "http_error",
    )
    drop_text(again := deepcopy(record))
    assert again == record


@pytest.mark.parametrize("content", ["scrubbed", "none"])
def test_a_failure_drops_the_text_and_keeps_the_numbers(monkeypatch, caplog, content):
    def fail(self, text, *rest):
        raise ValueError(text)

    monkeypatch.setattr(Scanner, "find", fail)
    record = scrubbed(record_with(EMAIL) | {"model": EMAIL}, new_scrubber(content=content))
    assert record["flags"] == ["scrub_failed"]
    assert record["completion"]["usage"]["prompt_tokens"] == 100
    assert "ValueError" in caplog.text
    assert "ann@" not in json.dumps(record) + caplog.text


def test_nesting_too_deep_to_read_fails_closed():
    nested = {"to": EMAIL}
    for _ in range(5000):
        nested = {"in": nested}
    new_scrubber().record(record := make_record(tools=[nested], later=nested))
    assert record["flags"] == ["scrub_failed"]
    assert EMAIL not in json.dumps(record)
