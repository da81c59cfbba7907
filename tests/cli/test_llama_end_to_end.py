"""The official clients, through the sidecar, to a real llama.cpp."""

import json
import uuid

import anthropic
import openai
import pytest

from tests.support.exchanges import user
from tests.support.processes import tracetap, wait_for
from tests.support.servers import LLAMA_MODEL, llama_server, llama_tokenizer, sidecar
from tests.support.tools import ROOT

QUESTION = "What is the capital of France?"
# A cached prompt is computed in another batch size, which can change a greedy choice.
SAME_EACH_TIME = {"temperature": 0, "cache_prompt": False}


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with llama_server(tmp_path_factory.mktemp("llama")) as url:
        yield url


@pytest.fixture(scope="module")
def tap(engine, tmp_path_factory):
    with sidecar(tmp_path_factory.mktemp("tap"), engine, "--tokenizer", llama_tokenizer()) as running:
        yield running


def through(tap, call):
    """Make a call by way of the sidecar, and return its result and its record."""
    trace_id = uuid.uuid4().hex
    result = call(tap.url, {"x-trace-id": trace_id})
    (record,) = wait_for(lambda: [r for r in tap.records() if r["trace_id"] == trace_id], "the record")
    return result, record


def openai_client(url, headers=None):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="a-test-key", default_headers=headers, max_retries=0)


def counts(record):
    return tuple(
        record["completion"]["usage"][f"{kind}_tokens"] for kind in ("prompt", "completion", "cached")
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("api", ["chat", "completions"])
def test_chat_and_completions(engine, tap, api, stream):
    def call(url, headers=None):
        client = openai_client(url, headers)
        options = {"model": LLAMA_MODEL, "max_tokens": 8, "stream": stream, "extra_body": SAME_EACH_TIME}
        if api == "chat":
            reply = client.chat.completions.create(messages=[user(QUESTION)], **options)
        else:
            reply = client.completions.create(prompt=QUESTION, **options)
        parts = [part.to_dict() for part in (reply if stream else [reply])]
        choices = [part["choices"][0] for part in parts]
        texts = [
            c.get("text") or (c.get("delta") or c.get("message") or {}).get("content") or "" for c in choices
        ]
        return texts, parts[-1]["timings"]

    (texts, timings), record = through(tap, call)
    assert texts == call(engine)[0]
    assert (record["messages"], record["completion"]["content"]) == ([user(QUESTION)], "".join(texts))
    assert counts(record) == (
        timings["prompt_n"] + timings["cache_n"],
        timings["predicted_n"],
        timings["cache_n"],
    )
    assert record["recount"]["prompt_tokens"] == counts(record)[0]
    metrics = record["server_metrics"]
    assert metrics["prefill_dur_ms"] == pytest.approx(timings["prompt_ms"], abs=0.001)
    assert metrics["decode_dur_ms"] == pytest.approx(timings["predicted_ms"], abs=0.001)
    assert metrics["source"]["prefill_dur_ms"] == metrics["source"]["decode_dur_ms"] == "response"
    assert record["client"]["sdk_version"] == f"openai-python-{openai.__version__}"


@pytest.mark.parametrize("stream", [False, True])
def test_responses(engine, tap, stream):
    def call(url, headers=None):
        reply = openai_client(url, headers).responses.create(
            model=LLAMA_MODEL, input=QUESTION, max_output_tokens=8, stream=stream, extra_body=SAME_EACH_TIME
        )
        return list(reply)[-1].response if stream else reply

    reply, record = through(tap, call)
    assert record["completion"]["content"] == reply.output_text == call(engine).output_text
    usage = reply.usage
    assert counts(record) == (
        usage.input_tokens,
        usage.output_tokens,
        usage.input_tokens_details.cached_tokens,
    )


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_messages(engine, tap, stream):
    def call(url, headers=None):
        messages = anthropic.Anthropic(base_url=url, api_key="a-test-key", default_headers=headers).messages
        options = {
            "model": LLAMA_MODEL,
            "messages": [user(QUESTION)],
            "max_tokens": 6,
            "extra_body": SAME_EACH_TIME,
        }
        if not stream:
            return messages.create(**options)
        with messages.stream(**options) as events:
            return events.get_final_message()

    direct = call(engine)
    reply, record = through(tap, call)
    assert record["completion"]["content"] == reply.content[0].text == direct.content[0].text
    usage, cached = reply.usage, reply.usage.cache_read_input_tokens
    assert counts(record) == (usage.input_tokens + cached, usage.output_tokens, cached)
    assert record["client"]["sdk_version"] == f"anthropic-python-{anthropic.__version__}"


def test_an_error_reaches_the_client_and_the_record(tap):
    def call(url, headers):
        with pytest.raises(openai.BadRequestError) as raised:
            openai_client(url, headers).chat.completions.create(
                model=LLAMA_MODEL, messages=[user("a " * 2200)]
            )
        return raised.value

    error, record = through(tap, call)
    assert (record["status"], record["error"]["message"]) == (400, error.body["message"])
    assert error.response.headers["x-trace-id"] == record["trace_id"]
    assert "0 faults, 0 warnings" in tracetap("validate", tap.out).stdout


def test_a_streamed_tool_call(tmp_path):
    request = json.loads(
        (ROOT / "tests/wire/llama.cpp/tool_call.request.http").read_bytes().partition(b"\r\n\r\n")[2]
    )

    def call(url, headers):
        with openai_client(url, headers).chat.completions.stream(**request) as events:
            return events.get_final_completion().choices[0].message.tool_calls[0]

    # The model's own template drops tools.
    template = ROOT / "tests/support/chatml_tools.jinja"
    with llama_server(tmp_path, "--chat-template-file", template) as url, sidecar(tmp_path, url) as tap:
        made, record = through(tap, call)
    (stored,) = record["completion"]["tool_calls"]
    assert (stored["id"], stored["function"]) == (
        made.id,
        {"name": "get_weather", "arguments": made.function.arguments},
    )


def test_embeddings(tmp_path):
    def call(url, headers=None):
        return openai_client(url, headers).embeddings.create(model=LLAMA_MODEL, input=["Paris", "Oslo"])

    with (
        llama_server(tmp_path, "--embeddings", "--pooling", "mean", slots=1) as url,
        sidecar(tmp_path, url) as tap,
    ):
        reply, record = through(tap, call)
        assert reply.data[0].embedding == pytest.approx(call(url).data[0].embedding, abs=0.01)
    assert (record["messages"], counts(record)[0]) == (
        [user("Paris"), user("Oslo")],
        reply.usage.prompt_tokens,
    )
    assert len(json.dumps(record)) < 2500
