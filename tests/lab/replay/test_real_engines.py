"""Replay against real engines: their abilities, and that they accept each API as it is written."""

import httpx
import pytest

from tests.support.api_requests import FUNCTION, SCHEMA
from tests.support.real_engines import ollama_server, vllm_server
from tests.support.records import make_record
from tests.support.servers import LLAMA_MODEL, llama_server, sidecar
from tests.support.target import play
from tests.support.tools import ROOT
from tracetap_record.fields import completion_tokens, prompt_tokens, usage

pytestmark = [pytest.mark.full, pytest.mark.timeout(1200)]


def two_turns():
    def turn(order, prompt, roles):
        messages = [{"role": role, "size": 9} for role in roles]
        return make_record(order, order, prompt, 40, messages=messages, session_id="s")

    return [turn(0, 100, ["user"]), turn(1, 180, ["user", "assistant", "user"])]


def test_vllm_gives_the_lengths_finds_its_reply_in_the_cache_and_starts_each_run_cold(tmp_path):
    flags = (
        "--enable-per-request-metrics",
        "--enable-prompt-tokens-details",
        "--scheduling-policy",
        "priority",
    )
    with vllm_server(tmp_path, *flags) as url:
        runs = [play(tmp_path, two_turns(), url, priority="input") for _ in range(2)]
        too_long = play(tmp_path, [make_record(prompt=3000)], url)
    for played in runs:
        assert [prompt_tokens(r) for r in played.records] == pytest.approx([100, 180], abs=2)
        assert [completion_tokens(r) for r in played.records] == [40, 40]
        assert [usage(r)["cached_tokens"] or 0 for r in played.records] == [0, 128]
        assert played.data["queue_delay_ms"]["count"] == 2
    assert too_long.data["failures"] == {"context_overflow": 1}


def test_ollama_has_no_tokenizer_route_and_cannot_force_lengths(tmp_path):
    with ollama_server(tmp_path) as url:
        played = play(tmp_path, two_turns(), url)
    assert [prompt_tokens(r) for r in played.records] == pytest.approx([100, 180], abs=3)
    assert "ollama cannot force" in played.notes["lengths_not_forced"]


QUESTION = {"role": "user", "content": "Where is it?"}
CALL = {"name": "look_up", "arguments": '{"city": "Oslo"}'}
LLAMA_REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            QUESTION,
            {
                "role": "assistant",
                "reasoning_content": "hm",
                "tool_calls": [{"id": "c", "type": "function", "function": CALL}],
            },
            {"role": "tool", "tool_call_id": "c", "content": "north"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "max_tokens": 3,
    },
    "/chat/completions": {
        "messages": [QUESTION],
        "response_format": {"type": "json_schema", "json_schema": {"name": "c", "schema": SCHEMA}},
        "max_tokens": 3,
    },
    "/v1/completions": {"prompt": ["one two", "three"], "max_tokens": 3},
    "/v1/responses": {
        "instructions": "Be brief.",
        "input": [
            QUESTION,
            {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "hm"}]},
            {"type": "function_call", "call_id": "c", **CALL},
            {"type": "function_call_output", "call_id": "c", "output": "north"},
            {"type": "message", "role": "assistant", "content": "North."},
            QUESTION,
        ],
        "tools": [{"type": "function", **FUNCTION}],
        "max_output_tokens": 3,
    },
    "/v1/messages": {
        "system": "Be brief.",
        "messages": [
            QUESTION,
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "look_up", "input": {"city": "Oslo"}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "north"}]},
        ],
        "tools": [{"name": "look_up", "input_schema": SCHEMA}],
        "max_tokens": 3,
    },
}
_OLLAMA = {"options": {"num_predict": 3}, "stream": False}
OLLAMA_REQUESTS = {
    "/api/chat": {"messages": [QUESTION], "format": SCHEMA, "think": False, **_OLLAMA},
    "/api/generate": {"system": "Be brief.", "prompt": "Where is it?", **_OLLAMA},
}


def captured(folder, url, requests):
    with sidecar(folder, url) as tap:
        for path, body in requests.items():
            httpx.post(tap.url + path, json={"model": LLAMA_MODEL, **body}, timeout=200).raise_for_status()
        return tap.stop()


def assert_replayed_alike(folder, records, url):
    for options in ({"as_recorded": True}, {}):
        played = play(folder, records, url, sessions=1, **options)
        assert played.data["failed"] == played.data["translated"] == 0
        again = {r["replay_of"]: (r["api"], prompt_tokens(r)) for r in played.records}
        assert again == {r["request_id"]: (r["api"], prompt_tokens(r)) for r in records}


def test_each_api_is_accepted_and_gives_a_prompt_of_the_same_length(tmp_path):
    with ollama_server(tmp_path) as url:
        from_ollama = captured(tmp_path / "ollama", url, OLLAMA_REQUESTS)
        assert_replayed_alike(tmp_path, from_ollama, url)
    with llama_server(tmp_path, "--chat-template-file", ROOT / "tests/support/chatml_tools.jinja") as url:
        assert_replayed_alike(tmp_path, captured(tmp_path / "llama", url, LLAMA_REQUESTS), url)
        translated = play(tmp_path, from_ollama, url, as_recorded=True, sessions=1)
    assert (translated.data["translated"], translated.data["failed"]) == (2, 0)
