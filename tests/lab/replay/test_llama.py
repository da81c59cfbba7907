"""Capture a multi-turn load on llama.cpp, and replay it on a fresh one."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.processes import tracetap
from tests.support.servers import LLAMA_MODEL, llama_server, sidecar
from tests.support.target import play
from tracetap_capture.scrub import drop_text
from tracetap_record.fields import completion_tokens, prompt_tokens, usage

SYSTEM = (
    "You are the guide of a small museum of science. Answer each visitor in plain words and at some length, "
    "name the room in which they can see more, and never make up a fact that the labels do not give. "
    "The rooms are called Light, Water, Stone and Air, and the museum closes at five."
)
VISITS = [
    (SYSTEM, ["Why is the sky blue?", "And at sunset?", "Where can I see that?"]),
    (SYSTEM, ["How do rivers cut valleys?", "How long does it take?", "Tell me more."]),
    (None, ["Write a poem about rain.", "Now one about snow.", "And fog."]),
]


def converse(url, system, questions, max_tokens=24):
    messages = [{"role": "system", "content": system}] if system else []
    # llama.cpp finds a shared system prompt only in an idle slot. One session for both visits that have it
    # keeps them one after the other, however slowly a busy machine replays them.
    headers = {"x-session-id": "museum"} if system else {}
    for question in questions:
        messages.append({"role": "user", "content": question})
        body = {"model": LLAMA_MODEL, "messages": messages, "max_tokens": max_tokens, "temperature": 0}
        reply = httpx.post(f"{url}/v1/chat/completions", json=body, headers=headers, timeout=200).json()
        messages.append({"role": "assistant", "content": reply["choices"][0]["message"]["content"]})


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("capture")
    with llama_server(folder) as engine, sidecar(folder, engine) as tap:
        converse(tap.url, *VISITS[0])
        with ThreadPoolExecutor() as visitors:
            list(visitors.map(lambda visit: converse(tap.url, *visit), VISITS[1:]))
        return tap.out, tap.stop()


def hit_ratio(records):
    return sum(usage(r)["cached_tokens"] for r in records) / sum(map(prompt_tokens, records))


@pytest.mark.full
@pytest.mark.parametrize("has_text", [True, False])
def test_a_replay_matches_its_original(tmp_path, capture, has_text):
    folder, original = capture
    records = json.loads(json.dumps(original))
    for record in () if has_text else records:
        drop_text(record)
    with llama_server(tmp_path) as engine:
        played = play(tmp_path, records, engine)
    replayed = {record["replay_of"]: record for record in played.records}
    assert len(replayed) == len(original) == 9
    for record in original:
        again = replayed[record["request_id"]]
        assert completion_tokens(again) == completion_tokens(record)
        assert prompt_tokens(again) == pytest.approx(prompt_tokens(record), abs=4)
        assert again["server_metrics"]["prefill_dur_ms"] > 0
    print(f"hit ratio {hit_ratio(original):.3f} -> {hit_ratio(played.records):.3f}")
    assert hit_ratio(original) > 0.5
    assert hit_ratio(played.records) == pytest.approx(hit_ratio(original), abs=0.05)
    compared = json.loads(tracetap("compare", folder, played.outcome.folder, "--json").stdout)
    assert {found["kind"] for found in compared["diagnoses"]} <= {"low_queueing"}  # The machine may be busy.
