"""A replay sends what was sent."""

import base64
import io
import json

import httpx
import pytest
from hypothesis import given, settings
from PIL import Image

from tests.support.api_requests import BODIES, FUNCTION, SCHEMA
from tests.support.exchanges import build, exchange
from tests.support.servers import sidecar
from tests.support.target import chat, fake_target, play
from tracetap_record.errors import TracetapError

REQUEST_FIELDS = ("api", "model", "messages", "tools", "sampling", "batch", "stream")
OTHER_APIS = ("/v1/responses", "/v1/messages", "/api/chat", "/api/generate", "/v1/rerank")
TOOLS = [{"type": "function", "function": FUNCTION}]


def examples(path, count):
    found = []

    @settings(max_examples=count)
    @given(BODIES[path])
    def collect(body):
        found.append(body)

    collect()
    return found


def request_of(record):
    return {name: record.get(name) for name in REQUEST_FIELDS}


def test_a_request_replayed_through_a_sidecar_is_recorded_as_it_was_the_first_time(tmp_path):
    sent = [(path, body) for path in BODIES for body in examples(path, 25)]
    with fake_target(other_apis=OTHER_APIS) as target, sidecar(tmp_path, target.url) as tap:
        with httpx.Client() as client:
            for number, (path, body) in enumerate(sent):
                client.post(tap.url + path, json=body, headers={"x-session-id": str(number)})
        first = {record["request_id"]: record for record in tap.records(len(sent))}
        played = play(tmp_path, list(first.values()), tap.url, as_recorded=True, speed=10)
        second = {record["trace_id"]: record for record in tap.stop() if record["request_id"] not in first}
    assert len(second) == len(first) == len(sent)
    for replayed in played.records:
        assert request_of(second[replayed["trace_id"]]) == request_of(first[replayed["replay_of"]])
    streamed = [asked.is_streamed for asked in target.asked]
    assert sum(streamed[: len(sent)]) == sum(streamed[len(sent) :])


def captured(path, body, order=0, **fields):
    return build(exchange(body, path=path, arrival_order=order)) | fields


def test_a_target_without_the_api_gets_a_plain_chat_request(tmp_path):
    records = [captured(path, body) for path in OTHER_APIS[:4] for body in examples(path, 15)]
    with fake_target() as target:
        played = play(
            tmp_path, [record | {"session_id": None} for record in records], target, as_recorded=True
        )
    assert played.data["translated"] == len(target.asked) == len(records)
    assert f"{len(records)} requests had to be translated" in played.notes["translated"]
    for body in (asked.body for asked in target.asked):
        assert all(
            tool.keys() == {"type", "function"} and tool["function"]["parameters"]
            for tool in body.get("tools", ())
        )
        assert "tools" in body or "tool_choice" not in body
        assert body.get("max_tokens", 1) > 0
        assert {message["role"] for message in body["messages"][1:]} <= {"user", "assistant", "tool"}
        calls = [call for message in body["messages"] for call in message.get("tool_calls", ())]
        assert all(isinstance(json.loads(call["function"]["arguments"]), dict) for call in calls)
        assert [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"] == [
            c["id"] for c in calls
        ]


@pytest.mark.parametrize(
    ("owner", "sampling", "expected"),
    [
        ("vllm", {"tool_choice": "auto"}, {"tool_choice": "auto", "ignore_eos": True}),
        ("llamacpp", {"tool_choice": "auto"}, {"tool_choice": "none", "ignore_eos": True}),
        ("vllm", {"tool_choice": "required"}, {"tool_choice": "required"}),
        ("llamacpp", {"response_format": "json_object"}, {"response_format": {"type": "json_object"}}),
    ],
)
def test_load_keeps_tool_parsing_and_grammars_where_the_engine_allows(tmp_path, owner, sampling, expected):
    with fake_target(owner=owner) as target:
        played = play(tmp_path, [chat(0, "a", reply="x y z", tools=TOOLS, sampling=sampling)], target)
    body = target.asked[0].body
    assert {
        name: body[name] for name in ("tool_choice", "ignore_eos", "response_format") if name in body
    } == expected
    assert (body["max_tokens"], body["tools"]) == (3, TOOLS)
    assert ("lengths_not_forced" in played.notes) == ("ignore_eos" not in expected)
    assert ("tool_calls_off" in played.notes) == (expected.get("tool_choice") == "none")


def test_as_recorded_adds_nothing_and_no_force_lengths_keeps_the_clients_limit(tmp_path):
    records = [chat(0, "q0", reply="a0", sampling={"max_tokens": 99}), chat(1, "q0", "a0", "q1")]
    with fake_target(owner="vllm") as target:
        play(tmp_path, records, target, as_recorded=True)
        play(tmp_path, records, target, force_lengths=False)
    assert [asked.body for asked in target.asked[:2]] == [
        {"model": "m", "messages": records[0]["messages"], "max_tokens": 99},
        {"model": "m", "messages": records[1]["messages"]},
    ]
    assert [asked.body.get("max_tokens") for asked in target.asked[2:]] == [99, None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"force_lengths": True}, "--force-lengths changes"),
        ({"cold": True}, "Restart"),
        ({}, "needs the prompts' text"),
    ],
)
def test_as_recorded_refuses_what_would_change_the_requests(tmp_path, options, message):
    record = chat(0, "a") | {"messages": None}
    with fake_target() as target, pytest.raises(TracetapError, match=message):
        play(tmp_path, [record], target, as_recorded=True, **options)


@pytest.mark.parametrize("links", [({"reply_id": "r1"}, {"previous_reply_id": "r1"}), ({}, {})])
def test_a_chained_response_gets_its_history_back(tmp_path, links):
    common = {"endpoint": "/v1/responses", "session_id": "s"}
    records = [
        chat(0, "q0", reply="a0", **common, **links[0]),
        chat(1, "q1", flags=["partial_history"], **common, **links[1]),
    ]
    with fake_target(other_apis=OTHER_APIS) as target:
        played = play(tmp_path, records, target, as_recorded=True)
    assert [item["content"][0]["text"] for item in target.asked[1].body["input"]] == ["q0", "a0", "q1"]
    assert "chained" in played.notes


def test_a_chained_response_whose_history_is_missing_keeps_its_length(tmp_path):
    record = chat(0, "q1", endpoint="/v1/responses", flags=["partial_history"])
    record["completion"]["usage"]["prompt_tokens"] = 900
    with fake_target(owner="vllm") as target:
        play(tmp_path, [record], target)
    assert len(target.asked[0].words) == 900


@pytest.mark.parametrize("has_text", [True, False])
def test_a_batch_stays_a_batch(tmp_path, has_text):
    prompts = [
        {"role": "user", **({"content": "abc " * n} if has_text else {"size": 4 * n})} for n in (10, 30)
    ]
    record = chat(0, "w " * 40, reply="w " * 12, endpoint="/v1/completions") | {"messages": prompts}
    with fake_target() as target:
        play(tmp_path, [record], target)
    assert ([len(text.split()) for text in target.asked[0].texts], target.asked[0].body["max_tokens"]) == (
        [10, 30],
        6,
    )


def test_an_image_is_replaced_by_one_of_its_size(tmp_path):
    sizes = [("a", 1921, 1080), ("a", 1921, 1080), ("b", 1921, 1080), ("c", 3, 50)]
    record = chat(0, "x")
    record["messages"][0]["content"] = [
        {"type": "image", "hash": n, "width": w, "height": h} for n, w, h in sizes
    ]
    with fake_target() as target:
        assert "images" in play(tmp_path, [record], target).notes
    urls = [part["image_url"]["url"] for part in target.asked[0].body["messages"][0]["content"]]
    images = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB") for url in urls]
    assert [image.size for image in images] == [size[1:] for size in sizes]
    assert images[0] == images[1] != images[2]


def test_a_schema_that_an_older_capture_lacks_becomes_any_json_object(tmp_path):
    records = [
        chat(order, "a", sampling={"response_format": "json_schema", "response_schema": schema})
        for order, schema in enumerate([SCHEMA, None])
    ]
    with fake_target() as target:
        assert "1 request had no response schema" in play(tmp_path, records, target).notes["no_schema"]
    assert sorted(asked.body["response_format"]["type"] for asked in target.asked) == [
        "json_object",
        "json_schema",
    ]


@pytest.mark.parametrize(
    ("owner", "expected"),
    [
        ("vllm", {"repetition_penalty": 1.1, "structured_outputs": {"grammar": "g"}}),
        ("sglang", {"repetition_penalty": 1.1, "ebnf": "g"}),
        ("llamacpp", {"repeat_penalty": 1.1, "grammar": "g"}),
    ],
)
def test_a_parameter_is_sent_under_the_targets_name_for_it(tmp_path, owner, expected):
    record = chat(0, "a", sampling={"repetition_penalty": 1.1, "grammar": "g", "grammar_type": "grammar"})
    with fake_target(owner=owner) as target:
        play(tmp_path, [record], target, as_recorded=True)
    assert target.asked[0].body == {"model": "m", "messages": record["messages"], **expected}
