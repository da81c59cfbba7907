"""What the table of abilities says of vLLM and Ollama, against the engines themselves."""

import pytest

from tests.support.real_engines import ollama_server, vllm_server
from tests.support.records import make_record
from tests.support.target import play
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
