"""What the client and the engine see through a real sidecar."""

import base64
import gzip
import json
import random
import re
import threading

import pytest

from tests.support.processes import free_port, wait_for
from tests.support.servers import sidecar
from tests.support.wire_engine import (
    CHAT,
    COUNTS,
    DONE,
    LAST_CHUNK,
    STOP,
    STREAM_HEAD,
    UNFRAMED_HEAD,
    USAGE,
    WAIT_S,
    Client,
    answer,
    chat,
    chunk,
    event,
    reply,
    stream,
)

ASKED = b',"stream_options":{"include_usage":true}}'
TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = f"00-{TRACE}-{SPAN}-00"


def tokens(record):
    usage = record["completion"].get("usage") or {}
    return usage.get("total_tokens")


def test_both_sides_get_each_others_bytes_and_the_trace_id(engine, proxy, client):
    call = engine.expect(reply(answer(), "201 Made", "X-Odd-CASE: a\r\nSet-Cookie: 1\r\nSet-Cookie: 2\r\n"))
    body = b'{ "model":"m",\n "temperature": 0.50, "messages":[{"role":"user","content":"\\u00e9"}] }'
    headers = {"x-trace-id": call.trace_id, "Accept-Encoding": "br", "traceparent": PARENT}
    got = client.ask(call, body, f"{CHAT}?a=%2f&b", headers=headers)

    assert (got.status, got.reason, got.read()) == (201, "Made", answer())
    assert got.getheaders() == [
        ("X-Odd-CASE", "a"),
        ("Set-Cookie", "1"),
        ("Set-Cookie", "2"),
        ("Content-Length", str(len(answer()))),
        ("x-trace-id", call.trace_id),
    ]
    assert (call.line, call.body) == (f"POST {CHAT}?a=%2f&b HTTP/1.1", body)
    host = engine.url.removeprefix("http://")
    assert dict(call.headers) == {"Host": host, "Content-Length": str(len(body)), **headers}
    assert call.record(proxy)["completion"]["content"] == "Hi"


def test_a_request_without_a_usable_id_gets_one_on_both_sides(engine, client):
    call = engine.expect()
    got = client.ask(call, headers={"x-call": call.trace_id, "x-trace-id": "nonsense"})
    assert re.fullmatch("[0-9a-f]{32}", got.getheader("x-trace-id"))
    assert call.headers.get_all("x-trace-id") == [got.getheader("x-trace-id")]


@pytest.mark.parametrize(("method", "path"), [("GET", "/metrics"), ("POST", "/tokenize"), ("GET", CHAT)])
def test_other_routes_pass_untouched_and_uncounted(engine, proxy, client, method, path):
    seen = proxy.metric("tracetap_requests_seen_total")
    call = engine.expect(stream(event("a"), USAGE))
    assert client.ask(call, chat(stream=True), path, method).read() == event("a") + USAGE
    assert (call.line, call.body) == (f"{method} {path} HTTP/1.1", chat(stream=True))
    assert proxy.metric("tracetap_requests_seen_total") == seen


@pytest.mark.parametrize(
    ("head", "frame", "path", "first"),
    [
        (STREAM_HEAD, chunk, CHAT, event("one")),
        (UNFRAMED_HEAD, bytes, CHAT, event("one")),
        (STREAM_HEAD.replace(b"text/event-stream", b"application/x-ndjson"), chunk, "/api/chat", b"{}\n"),
    ],
    ids=["relay", "callback", "ndjson"],
)
def test_the_client_has_each_event_before_the_next_is_sent(engine, client, head, frame, path, first):
    received = threading.Semaphore(0)

    def in_step(visit):
        visit.send(head)
        for _ in range(3):
            assert received.acquire(timeout=WAIT_S)
            visit.send(frame(first))

    got = client.ask(engine.expect(in_step), chat(stream=True), path)
    for _ in range(3):
        received.release()
        assert got.read(len(first)) == first


@pytest.mark.parametrize("size", [10, 2 * 2**20], ids=["small", "agent-sized"])
@pytest.mark.parametrize("sized", [True, False], ids=["content-length", "chunked"])
def test_usage_is_asked_for_recorded_and_hidden(engine, proxy, client, size, sized):
    call, body = engine.expect(stream(event("Hi"), STOP, USAGE, DONE)), chat("a " * (size // 2), stream=True)
    assert (
        client.ask(call, body if sized else iter([body[:20], body[20:]])).read() == event("Hi") + STOP + DONE
    )
    assert call.body == body[:-1] + ASKED
    assert tokens(call.record(proxy)) == COUNTS["total_tokens"]


def test_a_client_that_asked_for_usage_gets_it(engine, client):
    call, body = (
        engine.expect(stream(STOP, USAGE, DONE)),
        chat(stream=True, stream_options={"include_usage": True}),
    )
    assert client.ask(call, body).read() == STOP + USAGE + DONE
    assert call.body == body


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages", "/api/chat"])
def test_other_apis_are_never_asked(engine, client, path):
    call = engine.expect()
    client.ask(call, chat(stream=True), path).read()
    assert call.body == chat(stream=True)


def test_usage_is_hidden_behind_a_gateway_that_buffers(engine, client):
    call = engine.expect(reply(STOP + USAGE + DONE, headers="Content-Type: text/event-stream\r\n"))
    assert client.ask(call, chat(stream=True)).read() == STOP + DONE
    assert client.ask(engine.expect()).read() == answer()


@pytest.mark.parametrize("declared", [b"", b"Content-Type: application/json\r\n"], ids=["missing", "wrong"])
def test_usage_is_hidden_whatever_the_content_type(engine, client, declared):
    head = STREAM_HEAD.replace(b"Content-Type: text/event-stream\r\n", declared)
    call = engine.expect(head + chunk(STOP) + chunk(USAGE) + chunk(DONE) + LAST_CHUNK)
    assert client.ask(call, chat(stream=True)).read() == STOP + DONE


def test_a_compressed_reply_passes_as_it_is_and_is_recorded(engine, proxy, client):
    packed = gzip.compress(answer("unpacked"))
    call = engine.expect(
        reply(packed, headers="Content-Type: application/json\r\nContent-Encoding: gzip\r\n")
    )
    assert client.ask(call).read() == packed
    assert call.record(proxy)["completion"]["content"] == "unpacked"


def test_an_upstream_that_insists_on_compressing_streams_is_asked_only_once(engine, tmp_path):
    packed = gzip.compress(event("Hi") + STOP + DONE)
    head = STREAM_HEAD.replace(b"OK\r\n", b"OK\r\nContent-Encoding: gzip\r\n")
    calls = [engine.expect(head + chunk(packed) + LAST_CHUNK) for _ in range(2)]
    with sidecar(tmp_path, engine.url, "--engine", "vllm") as proxy, Client(proxy.url) as client:
        for call in calls:
            headers = {"x-trace-id": call.trace_id, "Accept-Encoding": "gzip"}
            assert client.ask(call, chat(stream=True), headers=headers).read() == packed
            assert call.record(proxy)["completion"]["content"] == "Hi"
    assert [call.headers["Accept-Encoding"] for call in calls] == ["identity", "gzip"]
    assert calls[1].body == chat(stream=True)


@pytest.mark.parametrize(
    "body",
    [
        b'{"stream":true, not JSON}',
        b"\xff\x00",
        b'{"messages":%b}' % (b"[" * 10**5 + b"]" * 10**5),
    ],
    ids=["not JSON", "binary", "too deep"],
)
def test_an_unreadable_body_arrives_unchanged_and_is_recorded_without_text(engine, proxy, client, body):
    call = engine.expect()
    assert client.ask(call, body).read() == answer()
    assert call.body == body
    record = call.record(proxy)
    assert record["flags"]
    assert not record.get("messages")


@pytest.mark.parametrize("sized", [True, False], ids=["content-length", "chunked"])
def test_a_body_past_the_capture_limit_arrives_unchanged(engine, proxy, client, sized):
    call, body = engine.expect(), chat("a" * 33 * 2**20, stream=True)
    assert client.ask(call, body if sized else iter([body])).read() == answer()
    assert call.body == body
    record = call.record(proxy)
    assert any("large" in flag for flag in record["flags"])
    assert not record.get("messages")
    wait_for(lambda: proxy.metric("tracetap_buffer_bytes") == 0, "the budget to be returned")


def test_a_body_too_large_to_edit_is_still_recorded(engine, proxy, client):
    uri = "data:image/png;base64," + base64.b64encode(random.Random(1).randbytes(5 * 2**20)).decode()
    body = chat(
        [{"type": "image_url", "image_url": {"url": uri}}, {"type": "text", "text": "What?"}], stream=True
    )
    refusal = json.dumps({"error": {"message": f"Cannot read {uri}"}}).encode()
    call = engine.expect(reply(refusal, "400 Bad Request"))
    assert client.ask(call, body).read() == refusal
    assert call.body == body
    stored = json.dumps(call.record(proxy))
    assert "What?" in stored
    assert len(stored) < 10_000


def test_a_compressed_request_is_not_inflated_by_the_proxy(engine, proxy, client):
    call, bomb = engine.expect(), gzip.compress(chat("a" * 40 * 2**20, stream=True), 1)
    client.ask(call, bomb, headers={"x-trace-id": call.trace_id, "Content-Encoding": "gzip"}).read()
    assert call.body == bomb
    assert not call.record(proxy).get("messages")


def test_stray_bytes_in_the_path_pass_and_cost_no_record(engine, proxy, client):
    call = engine.expect()
    head = f"POST /\xff{CHAT}?\xfe HTTP/1.1\r\nx-trace-id: {call.trace_id}\r\nUser-Agent: \xff\r\n"
    client.send(
        f"{head}Connection: close\r\nContent-Length: {len(chat())}\r\n\r\n".encode("latin-1") + chat()
    )
    assert client.read_to_close().endswith(answer())
    assert call.line == f"POST /\xff{CHAT}?\xfe HTTP/1.1"
    assert call.record(proxy)["completion"]["content"] == "Hi"


def test_expect_continue_is_answered(engine, client):
    call = engine.expect()
    client.send(
        f"POST {CHAT} HTTP/1.1\r\nx-trace-id: {call.trace_id}\r\nExpect: 100-continue\r\n"
        f"Connection: close\r\nContent-Length: {len(chat())}\r\n\r\n".encode()
    )
    assert client.sock.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
    client.send(chat())
    assert client.read_to_close().endswith(answer())


@pytest.fixture(scope="module")
def tuned(engine, tmp_path_factory):
    flags = ["--engine", "vllm", "--no-ask-usage", "--max-body-bytes", "10KB"]
    with sidecar(tmp_path_factory.mktemp("tuned"), f"{engine.url}/team/v1/", *flags) as proxy:
        yield proxy


def test_the_upstreams_path_is_a_prefix_less_its_v1(engine, tuned):
    with Client(tuned.url) as client:
        client.ask(call := engine.expect()).read()
    assert call.line == f"POST /team{CHAT} HTTP/1.1"


def test_asking_can_be_switched_off(engine, tuned):
    with Client(tuned.url) as client:
        assert client.ask(call := engine.expect(stream(USAGE)), chat(stream=True)).read() == USAGE
    assert call.body == chat(stream=True)


def test_the_span_receiver_brings_a_sampled_traceparent_in_the_clients_trace(engine, tmp_path):
    call, receiver = engine.expect(), f"127.0.0.1:{free_port()}"
    with sidecar(tmp_path, engine.url, "--otlp-listen", receiver) as proxy, Client(proxy.url) as client:
        client.ask(call, headers={"x-trace-id": call.trace_id, "traceparent": PARENT}).read()
        [record] = proxy.stop()
    span_id = record["span_id"]
    assert call.headers.get_all("traceparent") == [f"00-{TRACE}-{span_id}-01"]
    assert span_id != SPAN


def test_a_reply_past_the_capture_limit_reaches_the_client_whole(engine, tuned):
    events = [event("word " * 5)] * 500
    call = engine.expect(stream(*events))
    with Client(tuned.url) as client:
        assert client.ask(call).read() == b"".join(events)
    record = call.record(tuned)
    assert any("large" in flag for flag in record["flags"])
    assert not record["completion"].get("content")
    wait_for(lambda: tuned.metric("tracetap_buffer_bytes") == 0, "the budget to be returned")
