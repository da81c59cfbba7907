"""Requests and replies that are unusual but real, and some that are nonsense."""

import gzip
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exchanges import SSE, USAGE, answer, assistant, build, builder, delta, exchange, sse, user
from tests.support.tools import ROOT

IMAGE = "data:image/png;base64," + "iVBORw0K" * 250_000
CALL = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a":1}'}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    user("Go"),
    {"role": "assistant", "content": "Calling", "reasoning": "Hm", "tool_calls": [CALL]},
    {"role": "tool", "content": "42", "tool_call_id": "c1"},
]


def test_anthropic_and_responses_requests_take_the_shape_of_chat():
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "text", "text": "Calling"},
        {"type": "tool_use", "id": "c1", "name": "f", "input": {"a": 1}},
    ]
    anthropic = {
        "system": [{"type": "text", "text": "Be brief."}],
        "messages": [
            user("Go"),
            assistant(blocks),
            user([{"type": "tool_result", "tool_use_id": "c1", "content": "42"}]),
        ],
        "tools": [{"name": "f", "input_schema": {"type": "object"}}],
        "max_tokens": 5,
        "tool_choice": {"type": "any"},
    }
    responses = {
        "instructions": "Be brief.",
        "input": [
            user([{"type": "input_text", "text": "Go"}]),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
            assistant([{"type": "output_text", "text": "Calling"}]),
            {"type": "function_call", "call_id": "c1", "name": "f", "arguments": '{"a":1}'},
            {"type": "function_call_output", "call_id": "c1", "output": "42"},
        ],
        "tools": [{"type": "function", "name": "f", "parameters": {"type": "object"}}],
        "max_output_tokens": 5,
        "tool_choice": "required",
    }
    for path, request in (("/v1/messages", anthropic), ("/v1/responses", responses)):
        record = build(exchange(request, path=path))
        assert (record["messages"], record["tools"]) == (CONVERSATION, [TOOL])
        assert record["sampling"] == {"max_tokens": 5, "tool_choice": "required"}


def test_a_request_that_leans_on_an_earlier_response_is_partial_and_in_its_session():
    done = {
        "id": "resp_1",
        "status": "completed",
        "output": [{"type": "message", "content": [{"text": "Hi"}]}],
    }
    first = build(exchange({"input": "Hello"}, done, path="/v1/responses"))
    second = build(exchange({"input": "More", "previous_response_id": "resp_1"}, done, path="/v1/responses"))
    assert (first["flags"], second["flags"]) == ([], ["partial_history"])
    assert first["session_id"] == second["session_id"]


def test_only_whitelisted_fields_are_stored():
    request = {
        "messages": [
            {**user("Hi"), "trace": "SURPLUS"},
            {"role": "SURPLUS", "content": [{"type": "SURPLUS"}]},
        ],
        "metadata": {"a": "SURPLUS"},
        "user": "SURPLUS",
        "cache_salt": "SURPLUS",
        "tools": [{"type": "mcp", "server_url": "SURPLUS", "headers": {"a": "SURPLUS"}}],
        "response_format": {"type": "json_schema", "json_schema": {"name": "SURPLUS"}},
        "stop": "END",
        "seed": 2**70,
    }
    reply = answer() | {"prompt_token_ids": [987654], "prompt_text": "SURPLUS"}
    headers = {
        "user-agent": "OpenAI/Python 1.35.0 SURPLUS",
        "authorization": "Bearer SURPLUS",
        "x-scenario": "SURPLUS",
    }
    record = build(exchange(request, reply, request_headers=headers, query="key=SURPLUS"))
    assert "SURPLUS" not in json.dumps(record)
    assert "987654" not in json.dumps(record)
    assert record["sampling"] == {"stop": ["END"], "response_format": "json_schema"}
    assert record["client"]["sdk_version"] == "openai-python-1.35.0"
    assert record["client"]["api_key_hash"] != record["client"]["user_hash"]


def test_token_ids_and_vectors_are_not_stored():
    vectors = {"data": [{"embedding": [0.123456]}], "usage": {"prompt_tokens": 3, "total_tokens": 3}}
    record = build(exchange({"input": ["a", [987654, 2]]}, vectors, path="/v1/embeddings"))
    assert record["messages"][0] == user("a")
    assert record["messages"][1]["content"][0]["size"] == 2
    assert (record["completion"]["usage"]["prompt_tokens"], record["flags"]) == (3, [])
    assert "987654" not in json.dumps(record)
    assert "123456" not in json.dumps(record)


def test_an_image_is_its_size_and_hash_even_when_the_error_echoes_it():
    request = {"messages": [user([{"type": "image_url", "image_url": {"url": IMAGE}}])]}
    record = build(exchange(request, {"error": {"message": f"Cannot load {IMAGE}"}}, status=400))
    (part,) = record["messages"][0]["content"]
    assert (part["type"], part["size"], len(part["hash"])) == ("image", len(IMAGE), 16)
    assert record["error"]["message"] == f"Cannot load <image, {len(IMAGE)} bytes>"


def test_an_error_does_not_echo_a_key_of_any_shape():
    reply = {"error": "Neither plumtree nor quince9 nor marmalade is known"}
    headers = {"authorization": "Bearer plumtree", "cookie": "id=marmalade"}
    message = build(exchange(reply=reply, status=401, request_headers=headers, query="k=quince9"))["error"][
        "message"
    ]
    assert message.startswith("Neither <SECRET_")
    assert message.count("<SECRET_") == 3


def test_interleaved_tool_calls_are_joined():
    def fragment(index, arguments, name=None):
        return delta(
            tool_calls=[{"index": index, "id": name, "function": {"name": name, "arguments": arguments}}]
        )

    events = [fragment(0, '{"a"', "f"), fragment(1, '{"b"', "g"), fragment(0, ":1}"), fragment(1, ":2}")]
    calls = build(exchange(events=[*events, delta("tool_calls")]))["completion"]["tool_calls"]
    assert [(call["id"], json.loads(call["function"]["arguments"])) for call in calls] == [
        ("f", {"a": 1}),
        ("g", {"b": 2}),
    ]


def test_anthropic_stream_with_thinking_and_tools():
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": one} for one in deltas)
        yield {"type": "content_block_stop", "index": index}

    use = {"type": "tool_use", "id": "c1", "name": "f", "input": {}}
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 4, "output_tokens": 1}}},
        *block(0, {"type": "thinking", "thinking": ""}, {"thinking": "Hm"}),
        *block(1, use, {"partial_json": '{"a"'}, {"partial_json": ":1}"}),
        *block(2, use),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}},
    ]
    completion = build(exchange(events=events, path="/v1/messages"))["completion"]
    assert [call["function"]["arguments"] for call in completion["tool_calls"]] == ['{"a":1}', "{}"]
    assert (completion["reasoning"], completion["native_finish_reason"]) == ("Hm", "tool_use")
    assert completion["usage"]["total_tokens"] == 13
    left = build(exchange(events=events[:3], path="/v1/messages", ending="client_left"))["completion"]
    assert left["usage"]["completion_tokens"] is None


def test_ollama_streams_lines():
    lines = [
        {"response": "He"},
        {"response": "y"},
        {"response": "", "done": True, "eval_count": 2, "context": [987654]},
    ]
    one = exchange(
        {"prompt": "Hi", "system": "Be brief.", "options": {"num_predict": 2}},
        chunks=[json.dumps(line).encode() + b"\n" for line in lines],
        path="/api/generate",
        reply_headers={"content-type": "application/x-ndjson"},
    )
    record = build(one)
    assert record["messages"] == [CONVERSATION[0], user("Hi")]
    assert (record["completion"]["content"], record["completion"]["usage"]["completion_tokens"]) == ("Hey", 2)
    assert (record["sampling"], record["timing"]["ttft_ms"]) == ({"max_tokens": 2}, 10)


def test_several_choices():
    events = [delta(index=1, content="b"), delta(content="a"), delta("length", 1), delta("stop")]
    completion = build(exchange(events=events))["completion"]
    (other,) = completion["other_choices"]
    assert (completion["content"], other["content"], other["finish_reason"]) == ("a", "b", "length")


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_starts_ttft_and_a_role_does_not(field):
    events = [
        delta(role="assistant", content=""),
        delta(**{field: "Mail ann@"}),
        delta("stop", **{field: "example.com"}),
    ]
    record = build(exchange(events=events, chunk_times_s=[0, 0.2, 0.25]))
    assert (record["timing"]["ttft_ms"], record["timing"]["itl_max_ms"]) == (200, 50)
    assert record["completion"]["reasoning"].startswith("Mail <EMAIL_")


def test_usage_is_the_last_seen_or_null():
    early = delta(content="a") | {"usage": USAGE | {"completion_tokens": 1}}
    last = build(exchange(events=[early, delta("stop"), {"choices": [], "usage": USAGE}]))
    assert last["completion"]["usage"] == USAGE | {"cached_tokens": None}
    none = build(exchange(events=[delta("stop", content="a")]))
    assert set(none["completion"]["usage"].values()) == {None}
    assert none["server_metrics"]["cache_hit"] is None


@pytest.mark.parametrize(
    ("tail", "ending", "finish", "flags", "kind"),
    [
        ([{"error": {"message": "Out of memory"}}], "complete", "error", ["error"], "stream_error"),
        ([], "complete", None, ["truncated"], None),
        ([], "client_left", "abort", ["abort"], None),
        ([delta("stop")], "client_left", "stop", [], None),
        ([], "engine_broke", "error", ["error"], "engine_broke"),
    ],
)
def test_endings_keep_the_text_so_far(tail, ending, finish, flags, kind):
    half = [] if ending == "complete" else [b'data: {"choi']
    record = build(
        exchange(chunks=sse(delta(content="So far"), *tail) + half, reply_headers=SSE, ending=ending)
    )
    assert (record["completion"]["content"], record["completion"]["finish_reason"]) == ("So far", finish)
    assert (record["flags"], (record["error"] or {}).get("kind")) == (flags, kind)


def test_compressed_bodies_are_read():
    one = exchange(
        gzip.compress(json.dumps({"messages": [user("Zipped")]}).encode()),
        chunks=[gzip.compress(b"".join(sse(delta("stop", content="Too"))))],
        request_headers={"content-encoding": "gzip"},
        reply_headers=SSE | {"content-encoding": "gzip"},
    )
    record = build(one)
    assert (record["messages"], record["completion"]["content"]) == ([user("Zipped")], "Too")


@pytest.mark.parametrize(
    ("fields", "flag"),
    [
        ({"request": b"Hello, not JSON"}, "bad_request"),
        ({"request": b'["Hello"]'}, "bad_request"),
        (
            {"request": b'{"messages":[{"content":"Hello"}],"a":' + b"[" * 300 + b"]" * 300 + b"}"},
            "bad_request",
        ),
        ({"request": b"[" * 100_000}, "bad_request"),
        ({"request": b"", "request_dropped": "too_large"}, "too_large"),
        (
            {"request": gzip.compress(b" " * 9999), "request_headers": {"content-encoding": "gzip"}},
            "too_large",
        ),
    ],
)
def test_an_unreadable_request_leaves_a_flagged_record_without_text(fields, flag):
    record = build(exchange(**fields), builder(max_body_bytes=5000))
    assert (record["flags"], record["completion"]["usage"]["total_tokens"]) == ([flag], 11)
    assert "Hello" not in json.dumps(record)


# Every word that a dialect looks for, so that random values reach its branches.
_SOURCE = "".join(
    path.read_text() for path in sorted((ROOT / "capture/tracetap_capture/dialects").glob("*.py"))
)
_WORDS = sorted(set(re.findall(r'"([a-z_.]+)"', _SOURCE)))
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**65), 2**65) | st.just(1.5) | st.sampled_from(_WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(_WORDS), inner, max_size=6),
    max_leaves=20,
)
_TOP_KEYS = ["messages", "input", "prompt", "tools", "stop", "choices", "type", "content", "output", "usage"]
_OBJECTS = st.dictionaries(st.sampled_from(_TOP_KEYS) | st.sampled_from(_WORDS), _VALUES, max_size=8)
_PATHS = [
    "/v1/chat/completions",
    "/v1/completions",
    "/v1/responses",
    "/v1/messages",
    "/v1/embeddings",
    "/api/chat",
]


@given(st.sampled_from(_PATHS), _OBJECTS, st.lists(_OBJECTS, min_size=1, max_size=3), st.booleans())
def test_json_of_any_shape_makes_a_valid_record(path, request, replies, streamed):
    one = (
        exchange(request, events=replies, path=path) if streamed else exchange(request, replies[0], path=path)
    )
    assert not {"scrub_failed", "prefix_failed"} & set(build(one)["flags"])


def test_a_finish_reason_is_scrubbed_before_it_is_cut():
    reason = "stopped at the address of ann.example@example.com"
    record = build(exchange(events=[delta(reason, content="a")]))
    assert record["completion"]["native_finish_reason"].startswith("stopped at the address of <EMAIL_")
