"""The replies that llama.cpp and vLLM really sent."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.exchanges import build, recorded, user

PARIS = "The capital of France is Paris."
CITY = f"{PARIS} It is a city known"


@pytest.mark.parametrize(
    ("engine", "name", "text", "finish", "counts"),
    [
        ("llama.cpp", "chat", CITY, "length", (37, 12, 0)),
        ("llama.cpp", "chat_stream", CITY, "length", (37, 12, 36)),
        ("llama.cpp", "chat_stream_usage", CITY, "length", (37, 12, 36)),
        ("llama.cpp", "completions", " Paris. Paris is the largest city in", "length", (5, 8, 0)),
        ("llama.cpp", "messages", CITY, "length", (37, 12, 36)),
        ("llama.cpp", "messages_stream", CITY, "length", (37, 12, 36)),
        ("llama.cpp", "responses", f"{CITY} for its historical landmarks", "stop", (37, 16, 27)),
        ("llama.cpp", "responses_stream", f"{CITY} for its historical landmarks", "stop", (37, 16, 36)),
        ("vllm", "chat", PARIS, "stop", (37, 8, 0)),
        ("vllm", "chat_stream", PARIS, "stop", (None, None, None)),
        ("vllm", "chat_stream_usage", PARIS, "stop", (37, 8, 32)),
        ("vllm", "completions_stream", " Paris. Paris is the largest city in", "length", (5, 8, 0)),
        ("vllm", "messages", PARIS, "stop", (37, 8, 32)),
        ("vllm", "messages_stream", PARIS, "stop", (37, 8, 32)),
        ("vllm", "responses", PARIS, "stop", (37, 8, 32)),
        ("vllm", "responses_stream", PARIS, "stop", (37, 8, 32)),
    ],
)
def test_text_and_counts(engine, name, text, finish, counts):
    record = build(recorded(engine, name))
    completion = record["completion"]
    assert (completion["content"], completion["finish_reason"]) == (text, finish)
    assert (
        tuple(completion["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "cached")) == counts
    )
    asked = "The capital of France is" if name.startswith("completions") else "What is the capital of France?"
    assert record["messages"] == [user(asked)]
    assert record["stream"] == ("stream" in name) == (record["timing"]["ttft_ms"] is not None)
    assert (record["model"], record["flags"], record["sampling"]["temperature"]) == ("smollm2-135m", [], 0)


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm"])
@pytest.mark.parametrize("name", ["tool_call", "tool_call_stream"])
def test_tool_calls(engine, name):
    record = build(recorded(engine, name))
    (call,) = record["completion"]["tool_calls"]
    assert call["id"]
    assert (call["function"]["name"], json.loads(call["function"]["arguments"])) == (
        "get_weather",
        {"city": "Paris"},
    )
    assert (record["completion"]["finish_reason"], record["scenario"]) == ("tool_calls", "tool_call")
    assert record["tools"] == json.loads(recorded(engine, name).request_body)["tools"]


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm"])
def test_errors(engine):
    overflow = build(recorded(engine, "error_context_overflow_stream"))
    assert (overflow["status"], overflow["completion"]["finish_reason"]) == (400, "error")
    assert "2048" in overflow["error"]["message"]
    bad = build(recorded(engine, "error_bad_json"))
    assert (bad["flags"], bad["messages"], bad["error"].get("message")) == (
        ["bad_request", "error"],
        None,
        None,
    )


@pytest.mark.parametrize("engine", ["llama.cpp", "vllm"])
@pytest.mark.parametrize("name", ["tool_call_stream", "messages_stream", "responses_stream"])
@settings(max_examples=15)
@given(st.data())
def test_the_answer_does_not_depend_on_where_reads_end(engine, name, data):
    whole = recorded(engine, name)
    body = b"".join(whole.chunks)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(body)), max_size=40))), len(body)]
    chunks = [body[start:end] for start, end in pairwise(cuts)]
    cut = replace(whole, chunks=chunks, chunk_times_s=[0.0] * len(chunks))
    assert build(cut)["completion"] == build(whole)["completion"]
