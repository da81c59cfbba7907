import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import openai
import pytest
from hypothesis import given, strategies
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import refusal, wait_for
from tests.support.servers import simulated_engine
from tracetap_lab.engine.tokens import tokenize

HELLO = [{"role": "user", "content": "Write to ada@example.com about the invoice."}]
TOOL = {
    "type": "function",
    "function": {
        "name": "send",
        "parameters": {"properties": {"to": {"type": "string"}, "n": {"type": "integer"}}},
    },
}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with simulated_engine(tmp_path_factory.mktemp("engine"), "--speed", 20, "--slots", 2) as url:
        yield url


@pytest.fixture(scope="module")
def client(url):
    with openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
        yield client


def chat(url, **body):
    return httpx.post(f"{url}/v1/chat/completions", json={"messages": HELLO} | body, timeout=60).json()


def metric(url, name, **labels):
    families = text_string_to_metric_families(httpx.get(f"{url}/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == f"vllm:{name}" and labels.items() <= s.labels.items())


@given(strategies.text())
def test_tokens_join_to_the_text(text):
    assert "".join(tokenize(text)) == text


def test_a_stream_says_what_the_whole_reply_says(client):
    whole = client.chat.completions.create(model="any", messages=HELLO)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = client.chat.completions.create(model="any", messages=HELLO, **options)
    assert "".join(c.choices[0].delta.content or "" for c in chunks) == whole.choices[0].message.content
    assert "ada@example.com" in whole.choices[0].message.content
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert last.usage.completion_tokens == whole.usage.completion_tokens == len(chunks) - 2
    assert last.metrics["generation_time_ms"] > 0
    assert last.system_fingerprint.startswith("tracetap-sim")


def test_tools_are_called_until_a_result_comes(client):
    with client.chat.completions.stream(model="any", messages=HELLO, tools=[]) as stream:
        assert not stream.get_final_completion().choices[0].message.tool_calls
    choice = client.chat.completions.create(model="any", messages=HELLO, tools=[TOOL]).choices[0]
    call = choice.message.tool_calls[0]
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "send")
    assert json.loads(call.function.arguments) == {"to": HELLO[0]["content"], "n": 1}
    chunks = client.chat.completions.create(model="any", messages=HELLO, tools=[TOOL], stream=True)
    pieces = [piece for chunk in chunks for piece in chunk.choices[0].delta.tool_calls or ()]
    assert "".join(piece.function.arguments for piece in pieces) == call.function.arguments
    turns = [*HELLO, choice.message, {"role": "tool", "tool_call_id": call.id, "content": "sent"}]
    assert (
        client.chat.completions.create(model="any", messages=turns, tools=[TOOL]).choices[0].message.content
    )


def test_lengths_can_be_forced_for_several_choices(url):
    reply = chat(url, n=3, max_tokens=300, ignore_eos=True)
    assert [choice["finish_reason"] for choice in reply["choices"]] == ["length"] * 3
    assert reply["usage"]["completion_tokens"] == 900
    assert (
        reply["usage"]["prompt_tokens"]
        == httpx.post(f"{url}/tokenize", json={"messages": HELLO}).json()["count"]
    )
    assert reply["metrics"] is None


def test_completions_and_embeddings(client):
    reply = client.completions.create(model="any", prompt=[[1, 2, 3], [4]], max_tokens=5)
    assert (len(reply.choices), reply.usage.prompt_tokens, reply.usage.completion_tokens) == (2, 4, 10)
    first, second = client.embeddings.create(model="any", input=["a cat", "a cat"]).data
    assert first.embedding == second.embedding
    assert sum(value**2 for value in first.embedding) == pytest.approx(1)


def test_a_later_turn_hits_the_cache_unless_salted_or_reset(url):
    def cached(messages, **body):
        return chat(url, messages=messages, **body)["usage"]["prompt_tokens_details"]["cached_tokens"]

    opening = [{"role": "user", "content": "again and " * 50}]
    first = chat(url, messages=opening)
    turns = [*opening, first["choices"][0]["message"], *HELLO]
    assert cached(turns) == (first["usage"]["total_tokens"] - 1) // 16 * 16
    assert cached(turns, cache_salt="other") == 0
    assert httpx.post(f"{url}/reset_prefix_cache").json() == {"success": True}
    assert cached(turns) == 0


def test_a_full_engine_queues_and_a_disconnect_frees_the_slots(url):
    endless = {"messages": HELLO, "n": 2, "ignore_eos": True, "stream": True}
    aborted = metric(url, "request_success_total", finished_reason="abort")
    with ThreadPoolExecutor() as pool:
        with httpx.stream("POST", f"{url}/v1/chat/completions", json=endless):
            wait_for(lambda: metric(url, "num_requests_running") == 2)
            queued = pool.submit(chat, url)
            wait_for(lambda: metric(url, "num_requests_waiting") == 1)
        assert queued.result()["metrics"]["queue_time_ms"] > 0
    assert metric(url, "request_success_total", finished_reason="abort") == aborted + 2
    assert metric(url, "kv_cache_usage_perc") == 0


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "Invalid JSON"),
        (b'{"messages": []}', "body.messages"),
        (json.dumps({"messages": HELLO, "max_tokens": 10**6}), "maximum context length is 131072"),
        (json.dumps({"messages": HELLO, "stream_options": {}}), "stream=True"),
    ],
)
def test_errors_have_vllms_shape(url, body, words):
    reply = httpx.post(f"{url}/v1/chat/completions", content=body)
    assert reply.status_code == reply.json()["error"]["code"] == 400
    assert words in reply.json()["error"]["message"]


def test_a_busy_port_or_unknown_profile_is_one_line(url):
    assert "Cannot listen" in refusal("engine", "--listen", url.removeprefix("http://"))
    assert "llama-8b-pro6000" in refusal("engine", "--profile", "nothing")


def test_it_can_report_through_spans_alone(tmp_path):
    spans = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            batch = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            spans.extend(batch.resource_spans[0].scope_spans[0].spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.handle_request, daemon=True).start()
        flags = [
            "--otlp-endpoint",
            f"http://127.0.0.1:{receiver.server_port}",
            "--no-reply-metrics",
            "--model",
            "m",
        ]
        with simulated_engine(tmp_path, *flags, env={"OTEL_BSP_SCHEDULE_DELAY": "50"}) as url:
            assert chat(url, model="other")["error"]["code"] == 404
            headers = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-01"}
            reply = httpx.post(f"{url}/v1/completions", json={"prompt": "hi"}, headers=headers).json()
            span = wait_for(lambda: spans)[0]
            decode_s = metric(url, "request_decode_time_seconds_sum")
    assert reply["metrics"] is None
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("llm_request", "ab" * 16, "cd" * 8)
    attributes = {attribute.key: attribute.value.double_value for attribute in span.attributes}
    assert attributes["gen_ai.latency.time_in_model_decode"] == decode_s > 0
