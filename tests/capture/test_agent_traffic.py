"""What today's agent clients send, and what today's engines answer."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.support.exchanges import answer, assistant, build, delta, exchange, user

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}}
SAID = {
    "type": "message",
    "id": "m1",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "Ebro"}],
}
CALL = {"type": "function_call", "id": "fc1", "call_id": "c1", "name": "ls", "arguments": '{"a":1}'}


def response(*output):
    return {
        "id": "r1",
        "status": "completed",
        "output": output,
        "usage": {"input_tokens": 9, "output_tokens": 3},
    }


def calls_of(turn, field="tool_calls"):
    return [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in turn[field]]


def counts_of(record):
    usage = record["completion"]["usage"]
    return tuple(usage[f"{kind}_tokens"] for kind in ("prompt", "completion", "cached"))


def test_late_zeros_erase_no_count():
    real = {"prompt_tokens": 100, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 80}}
    late = {"prompt_tokens": 0, "completion_tokens": 5, "total_tokens": 5, "cached_tokens": 0}
    record = build(exchange(events=[delta(content="a") | {"usage": real}, delta("stop") | {"usage": late}]))
    assert (*counts_of(record), record["completion"]["usage"]["total_tokens"]) == (100, 5, 80, 105)


@pytest.mark.parametrize(
    ("start", "end", "prompt", "cached"),
    [
        ((9, 500, 40), (0, 0, 0), 549, 500),
        ((9, 500, 40), (9, 0, 0), 549, 500),
        ((9, 500, 40), (549, 0, 0), 549, 500),
        ((960, 0, 0), (16, 944, 0), 960, 944),
        ((960, 0, 0), (0, 960, 0), 960, 960),
        ((0, 0, 0), (30, 0, 0), 30, 0),
    ],
)
def test_anthropic_prompt_counts_in_the_first_and_last_event(start, end, prompt, cached):
    def usage(counts):
        return dict(
            zip(
                ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"),
                counts,
                strict=True,
            )
        )

    events = [
        {"type": "message_start", "message": {"usage": usage(start)}},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": usage(end) | {"output_tokens": 7},
        },
    ]
    record = build(exchange(events=events, path=MESSAGES))
    assert counts_of(record) == (prompt, 7, cached)
    assert record["completion"]["usage"]["cache_write_tokens"] == start[2]


@pytest.mark.parametrize(
    ("sent", "name"),
    [
        ({"prompt_cache_hit_tokens": 8, "prompt_tokens_details": {"cached_tokens": 0}}, "cached_tokens"),
        ({"cache_read_input_tokens": 8}, "cached_tokens"),
        ({"prompt_tokens_details": {"created_cache_tokens": 8}}, "cache_write_tokens"),
        ({"completion_tokens_details": {"reasoning_tokens": 8}}, "reasoning_tokens"),
        ({"reasoning_tokens": 8}, "reasoning_tokens"),
    ],
)
def test_counts_under_other_vendors_names(sent, name):
    assert build(exchange(reply=answer() | {"usage": sent}))["completion"]["usage"][name] == 8


def test_usage_inside_choices_counts_the_prompt_once():
    usage = {"prompt_tokens": 10, "completion_tokens": 3}
    choices = [
        {"index": n, "delta": {"content": "a"}, "finish_reason": "stop", "usage": usage} for n in (0, 1)
    ]
    assert counts_of(build(exchange(events=[{"choices": [one]} for one in choices]))) == (10, 6, None)


def test_content_as_parts_with_thinking():
    parts = [
        {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]},
        {"type": "text", "text": "Ebro"},
    ]
    streamed = build(exchange(events=[delta(content=parts[:1]), delta("stop", content=parts[1:])]))
    whole = build(exchange({"messages": [user("a"), assistant(parts)]}, answer(parts)))
    for record in (streamed, whole):
        assert (record["completion"]["content"], record["completion"]["reasoning"]) == ("Ebro", "hm")
    assert streamed["timing"]["ttft_ms"] == 10
    assert whole["messages"][1] == assistant(parts[1:]) | {"reasoning": "hm"}


@pytest.mark.parametrize(
    ("fragments", "calls"),
    [
        ([("a", "edit_", ""), (None, "file", "{}")], [("a", "edit_file", "{}")]),
        ([("a", "f", '{"x":'), ("a", "f", "{}"), ("a", "f", "}")], [("a", "f", '{"x":{}}')]),
        ([("a", "f", "{"), ("fresh", None, "}")], [("a", "f", "{}")]),
        (
            [("a", "f", "{"), (None, None, "}"), ("b", "f", "["), (None, None, "]")],
            [("a", "f", "{}"), ("b", "f", "[]")],
        ),
        (
            [("a", "f", "{"), ("b", "g", "["), ("a", None, "}"), ("b", None, "]")],
            [("a", "f", "{}"), ("b", "g", "[]")],
        ),
        ([(None, "f", "{}"), (None, "g", "{}")], [(None, "f", "{}"), (None, "g", "{}")]),
    ],
)
def test_tool_call_fragments_that_share_an_index(fragments, calls):
    events = [
        delta(tool_calls=[{"index": 0, "id": id, "function": {"name": name, "arguments": arguments}}])
        for id, name, arguments in fragments
    ]
    assert calls_of(build(exchange(events=[*events, delta("tool_calls")]))["completion"]) == calls


@pytest.mark.parametrize("forms", ["delta", "text", "item", "whole", "text item", "delta text item whole"])
def test_a_responses_stream_may_carry_its_output_in_any_form(forms):
    def event(form, kind, **fields):
        return [{"type": f"response.{kind}", **fields}] if set(form.split()) & set(forms.split()) else []

    events = [
        *event("delta", "output_text.delta", delta="Ebro"),
        *event("text", "output_text.done", text="Ebro"),
        *event("item", "output_item.done", item=SAID, output_index=0),
        *event("delta text", "output_item.added", item=CALL | {"arguments": ""}, output_index=1),
        *event("delta", "function_call_arguments.delta", item_id="fc1", delta='{"a":1}'),
        *event("text", "function_call_arguments.done", item_id="fc1", arguments='{"a":1}'),
        *event("item", "output_item.done", item=CALL, output_index=1),
        {"type": "response.completed", "response": response(SAID, CALL) if "whole" in forms else response()},
    ]
    record = build(exchange(events=events, path=RESPONSES))
    assert (record["completion"]["content"], calls_of(record["completion"])) == (
        "Ebro",
        [("c1", "ls", '{"a":1}')],
    )
    assert (record["timing"]["ttft_ms"], record["flags"]) == (10, [])


@pytest.mark.parametrize(
    ("kind", "field"), [("shell", "action"), ("local_shell", "action"), ("apply_patch", "operation")]
)
def test_built_in_calls_in_a_reply_and_in_a_history(kind, field):
    call = {"type": f"{kind}_call", "id": "i1", "call_id": "c1", field: {"x": "ls"}}
    result = {
        "type": f"{kind}_call_output",
        "call_id": "c1",
        "output": [{"stdout": "a.txt"}] if kind == "shell" else "a.txt",
    }
    record = build(exchange({"input": [user("go"), call, result]}, response(call), path=RESPONSES))
    _, turn, tool = record["messages"]
    assert calls_of(turn) == calls_of(record["completion"]) == [("c1", kind, '{"x":"ls"}')]
    assert (turn["tool_calls"][0]["tool_type"], record["completion"]["finish_reason"]) == (kind, "tool_calls")
    assert tool["tool_call_id"] == "c1"
    assert "a.txt" in tool["content"]


def test_a_tool_that_the_server_ran_is_not_the_clients_call():
    search = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
    events = [
        {"type": "content_block_start", "index": 0, "content_block": search},
        {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"q":1}'}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    ]
    item = {"type": "web_search_call", "id": "s1", "action": {"q": 1}}
    for one in (exchange(events=events, path=MESSAGES), exchange(reply=response(item), path=RESPONSES)):
        record = build(one)
        completion = record["completion"]
        assert (completion["tool_calls"], completion["finish_reason"], record["flags"]) == (None, "stop", [])
        assert calls_of(completion, "server_tool_calls") == [("s1", "web_search", '{"q":1}')]


def test_tools_in_a_namespace_and_free_form_tools():
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    tools = [
        {"type": "namespace", "name": "docs", "tools": [{"type": "function", "name": n} for n in "ab"]},
        {"type": "custom", "name": "patch", "format": grammar},
    ]
    record = build(
        exchange({"input": "go", "tools": tools}, response(CALL | {"namespace": "docs"}), path=RESPONSES)
    )
    assert record["tools"] == [
        *({"type": "function", "function": {"name": name}, "namespace": "docs"} for name in "ab"),
        {"type": "function", "function": {"name": "patch"}, "tool_type": "custom", "format": grammar},
    ]
    assert record["completion"]["tool_calls"][0]["namespace"] == "docs"


@pytest.mark.parametrize("bound", ["Infinity", "-Infinity", "NaN", "1e999"])
def test_a_number_that_json_lacks_becomes_null(bound):
    body = '{"model":"m","messages":[{"role":"user","content":"NaN"}],'
    body += '"tools":[{"name":"f","parameters":{"max":%s}}]}'
    record = build(exchange((body % bound).encode()))
    assert (record["messages"], record["flags"]) == ([user("NaN")], [])
    assert record["tools"][0]["function"]["parameters"] == {"max": None}


FITS = {"response_format": "json_schema", "response_schema": SCHEMA}
NAMED = {"tool_choice": "required", "tool_name": "f"}


@pytest.mark.parametrize(
    ("path", "sent", "sampling"),
    [
        ("/chat/completions", {"tool_choice": {"type": "function", "function": {"name": "f"}}}, NAMED),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "f"}}, NAMED),
        (RESPONSES, {"tool_choice": {"type": "allowed_tools", "mode": "auto"}}, {"tool_choice": "auto"}),
        (
            "/chat/completions",
            {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA, "strict": True}}},
            FITS | {"response_strict": True},
        ),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "schema": SCHEMA}}}, FITS),
        (MESSAGES, {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}}, FITS),
        ("/api/chat", {"format": SCHEMA, "think": False}, FITS | {"thinking": "disabled"}),
        ("/api/chat", {"format": "json"}, {"response_format": "json_object"}),
        ("/generate", {"sampling_params": {"json_schema": json.dumps(SCHEMA)}}, FITS),
        (
            "/completions",
            {"structured_outputs": {"choice": ["a"]}},
            {"grammar": '["a"]', "grammar_type": "choice"},
        ),
        ("/completion", {"grammar": 'root ::= "a"'}, {"grammar": 'root ::= "a"', "grammar_type": "grammar"}),
        (
            MESSAGES,
            {"thinking": {"type": "enabled", "budget_tokens": 32}},
            {"thinking": "enabled", "thinking_budget": 32},
        ),
        (
            "/chat/completions",
            {"chat_template_kwargs": {"enable_thinking": False}},
            {"thinking": "disabled", "chat_template_kwargs": {"enable_thinking": False}},
        ),
    ],
)
def test_the_parameters_that_a_replay_needs(path, sent, sampling):
    assert build(exchange(sent, path=path))["sampling"] == sampling


def test_those_parameters_are_scrubbed_and_dropped_with_the_text():
    mail = "ann@example.com"
    request = {
        "messages": [],
        "json_schema": {"const": mail},
        "regex": mail,
        "chat_template_kwargs": {"a": mail},
    }
    assert json.dumps(build(exchange(request))["sampling"]).count("<EMAIL_") == 3
    bare = build(exchange(request, request_headers={"x-tracetap-opt-out": "text"}))["sampling"]
    assert set(filter(None, bare.values())) == {"json_schema", "regex"}


@pytest.mark.parametrize("kind", ["PNG", "JPEG", "GIF", "WEBP"])
def test_an_image_has_its_width_and_height(kind):
    file = io.BytesIO()
    Image.new("RGB", (640, 123)).save(file, kind, icc_profile=bytes(200_000))
    data = base64.b64encode(file.getvalue()).decode()
    forms = {
        "/chat/completions": user(
            [{"type": "image_url", "image_url": {"url": f"data:image/x;base64,{data}"}}]
        ),
        MESSAGES: user([{"type": "image", "source": {"type": "base64", "data": data}}]),
        "/api/chat": user("") | {"images": [data]},
    }
    for path, message in forms.items():
        part = build(exchange({"messages": [message]}, path=path))["messages"][0]["content"][-1]
        assert (part["type"], part["width"], part["height"]) == ("image", 640, 123)


@pytest.mark.parametrize("url", ["http://127.0.0.1:1/a.png", "a.png", "data:image/png;base64,é", "data:,"])
def test_a_link_or_a_broken_image_has_no_width(url):
    record = build(exchange({"messages": [user([{"type": "image_url", "image_url": {"url": url}}])]}))
    assert "width" not in record["messages"][0]["content"][0]


@pytest.mark.parametrize(
    ("prompt", "batch"),
    [
        (["ab", "é"], {"unit": "byte", "prompt_lengths": [2, 2]}),
        ([[1, 2, 3], [4]], {"unit": "token", "prompt_lengths": [3, 1]}),
        ([1, 2, "text", 3], None),
        (["one"], None),
    ],
)
def test_a_batch_has_each_prompts_length(prompt, batch):
    record = build(exchange({"prompt": prompt}, path="/v1/completions"))
    assert (record.get("batch"), len(record["messages"])) == (batch, 2 if batch else 1)


def sglang(text, ids, tokens, finish=None):
    meta = {"prompt_tokens": 5, "completion_tokens": tokens, "cached_tokens": 4, "finish_reason": finish}
    return {"text": text, "output_ids": ids, "meta_info": meta}


@pytest.mark.parametrize(
    "events",
    [
        [sglang("a", [1], 1), sglang("aa", [1, 1], 2), sglang("aab", [1, 1, 2], 3, {"type": "length"})],
        [sglang("a", [1], 1), sglang("a", [1], 2), sglang("b", [2], 3, {"type": "length"})],
    ],
    ids=["cumulative", "incremental"],
)
def test_sglangs_own_stream(events):
    record = build(exchange({"text": "go"}, events=events, path="/generate"))
    assert (record["completion"]["content"], record["completion"]["finish_reason"]) == ("aab", "length")
    assert (counts_of(record), record["messages"], record["timing"]["itl_max_ms"]) == (
        (5, 3, 4),
        [user("go")],
        10,
    )


LLAMA = {"content": "a", "stop": True, "stop_type": "eos", "tokens_predicted": 2, "tokens_evaluated": 5}
SCORED = {"usage": {"total_tokens": 7}}


@pytest.mark.parametrize(
    ("path", "sent", "reply", "api", "counts"),
    [
        ("/openai/deployments/a/chat/completions", {"messages": [user("a")]}, answer(), "chat", (9, 2)),
        (
            "/api/embed",
            {"input": "a"},
            {"embeddings": [[0.5]], "prompt_eval_count": 7},
            "embeddings",
            (7, None),
        ),
        ("/api/embeddings", {"prompt": "a"}, {"embedding": [0.5]}, "embeddings", (None, None)),
        ("/embedding", {"content": "a"}, [{"index": 0, "embedding": [[0.5]]}], "embeddings", (None, None)),
        ("/v2/rerank", {"query": "a", "documents": [{"text": "b"}]}, SCORED, "rerank", (7, None)),
        ("/score", {"text_1": "a", "text_2": ["b"]}, SCORED, "rerank", (7, None)),
        ("/v1/rerank", {"query": "a"}, [{"meta_info": {"prompt_tokens": 4}}] * 2, "rerank", (8, None)),
        ("/completion", {"prompt": ["a", "b"]}, [LLAMA, LLAMA], "llama_completion", (10, 4)),
        ("/completions", {"prompt": "a"}, LLAMA, "completions", (5, 2)),
        ("/infill", {"input_prefix": "a", "input_suffix": "b"}, LLAMA, "llama_completion", (5, 2)),
        ("/generate", {"text": ["a", "b"]}, [sglang("c", [1], 1, {"type": "stop"})] * 2, "generate", (10, 2)),
    ],
)
def test_routes(path, sent, reply, api, counts):
    record = build(exchange(sent, reply, path=path))
    assert (record["api"], counts_of(record)[:2], record["flags"]) == (api, counts, [])
    assert record["messages"][0]["content"] == "a"


@pytest.mark.parametrize(
    "body",
    [
        b'{"messages":[%b{}]}' % (b"{}," * 2_000_000),
        b'{"messages":[%b{}]}' % (b"{}," * 50_000),
        b'{"messages":[%b{}]}' % (b'{"content":[%b""]},' % (b'"",' * 30_000) * 2),
        b'{"tools":[{"name":"f","parameters":{"enum":[%b0]}}]}' % (b"0," * 600_000),
        b'{"x":[%b{}]}' % (b"{}," * 150_000),
        b'{"x":[%b0]}' % (b"0," * 2_200_001),
    ],
    ids=["two million messages", "messages", "parts", "schema", "objects", "values"],
)
def test_a_request_past_a_limit_keeps_its_numbers(body):
    record = build(exchange(body, answer() | {"model": "m"}))
    assert (record["flags"], record["messages"], record["model"]) == (["too_large"], None, "m")
    assert counts_of(record) == (9, 2, None)


def test_brackets_in_text_count_for_no_limit():
    text = '{"a\\":[1]},' * 100_000
    record = build(exchange({"messages": [user(text)]}, request_headers={"x-tracetap-opt-out": "text"}))
    assert (record["flags"], record["messages"][0]["size"]) == ([], len(text))
