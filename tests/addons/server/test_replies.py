"""Replies cut at any byte, on every path. Run these before raising mitmproxy's version."""

import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.cutting import chunked, pieces_of
from tests.support.proxies import mitmdump_with_tap, tls_sidecar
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
    Client,
    answer,
    chat,
    chunk,
    event,
    reply,
    stream,
)
from tracetap_addons.server.upstream import CLOSE_AFTER_STREAM_S

TEXTS = st.lists(st.sampled_from(["你好", " word", "0\r\n\r\n", '"choices":[]', "data: [DONE]"]), max_size=6)
PAUSE_S = 0.001  # Pieces that are sent back to back would be read as one.


@pytest.fixture(scope="module", params=["relay", "callback", "tls", "mitmdump"])
def route(request, tmp_path_factory):
    """An engine, a proxy, a way to connect to it, and whether replies are chunked."""
    if request.param == "tls":
        with tls_sidecar(tmp_path_factory.mktemp("tls")) as (engine, proxy, trust):
            yield engine, proxy, lambda: Client(proxy.url, trust), True
    elif request.param == "mitmdump":
        engine = request.getfixturevalue("engine")
        with mitmdump_with_tap(tmp_path_factory.mktemp("mitmdump"), engine.url) as proxy:
            yield engine, proxy, lambda: Client(proxy.url), "without trailers"
    else:
        engine, proxy = request.getfixturevalue("engine"), request.getfixturevalue("proxy")
        yield engine, proxy, lambda: Client(proxy.url), request.param == "relay"


def sends(pieces, hang_up):
    def script(visit):
        for piece in pieces:
            visit.send(piece)
            time.sleep(PAUSE_S)
        if hang_up:
            visit.hang_up()

    return script


def test_the_client_and_the_record_get_the_same_wherever_the_cuts_fall(route):
    engine, proxy, connect, framed = route
    expected_texts = {}

    @settings(max_examples=60)
    @given(st.lists(st.tuples(TEXTS, st.booleans()), min_size=1, max_size=3 if framed else 1), st.data())
    def one_connection(replies, data):
        with connect() as client:
            for texts, client_asks in replies:
                newline = data.draw(st.sampled_from([b"\n", b"\r\n"]))
                events = [sent.replace(b"\n", newline) for sent in (*map(event, texts), STOP, USAGE, DONE)]
                body = b"".join(events)
                wire = STREAM_HEAD + data.draw(chunked(body)) if framed else UNFRAMED_HEAD + body
                if framed == "without trailers":
                    wire = wire.replace(b"Checksum: 1\r\n", b"")
                call = engine.expect(sends(data.draw(pieces_of(wire)), hang_up=not framed))
                got = client.ask(call, chat(stream=True, stream_options={"include_usage": client_asks}))
                assert got.read() == (body if client_asks else body.replace(events[-2], b""))
                expected_texts[call.trace_id] = "".join(texts)

    before = len(proxy.records())
    one_connection()
    records = {record["trace_id"]: record for record in proxy.records(before + len(expected_texts))}
    for trace_id, text in expected_texts.items():
        completion = (records.get(trace_id) or engine.calls[trace_id].record(proxy))["completion"]
        assert (completion.get("content") or "", completion["finish_reason"]) == (text, "stop")
        assert COUNTS.items() <= completion["usage"].items()


@pytest.mark.parametrize("size", [1, 3000], ids=["small", "larger than the buffers"])
@pytest.mark.parametrize("framed", [True, False], ids=["chunked", "content-length"])
def test_a_reply_and_the_end_of_its_connection_may_come_together(route, framed, size):
    engine, _, connect, _ = route
    body = event("word " * 100) * size
    call = engine.expect(sends([stream(body) if framed else reply(body)], hang_up=True))
    with connect() as client:
        assert client.ask(call, path="/not/captured").read() == body


@pytest.mark.parametrize("ending", [[STOP, USAGE, DONE], []], ids=["whole", "engine dies"])
def test_events_that_come_one_to_a_read_keep_their_order_and_their_times(engine, proxy, client, ending):
    """Most of these take the fast path. Those that are split, or might be usage, leave it for a moment."""
    words = [f" w{number}" for number in range(150)]
    chunks = [chunk(event(word)) for word in words]
    chunks[70:71] = [chunk(event(words[70])[:20]), chunk(event(words[70])[20:])]
    chunks[100:100] = [chunk(notice := b'data: {"choices":[]}\n\n')]
    last = [*map(chunk, ending), LAST_CHUNK] if ending else []
    call = engine.expect(sends([STREAM_HEAD, *chunks, *last], hang_up=not ending))
    expected = b"".join([*map(event, words[:99]), notice, *map(event, words[99:])]) + (STOP + DONE) * bool(
        ending
    )
    assert client.ask(call, chat(stream=True)).read(len(expected)) == expected
    record = call.record(proxy)
    assert record["completion"]["content"] == "".join(words)
    assert 0 < record["timing"]["ttft_ms"] < record["timing"]["e2e_ms"] - 100 * PAUSE_S * 1000


@pytest.mark.parametrize("route", ["relay", "tls"], indirect=True)
def test_the_engines_connection_serves_another_request_after_the_fast_path(route):
    engine, _, connect, _ = route
    events = [event(f" w{number}") for number in range(20)]
    first = engine.expect(sends([STREAM_HEAD, *map(chunk, events), LAST_CHUNK], hang_up=False))
    second = engine.expect()
    with connect() as client:
        assert client.ask(first, chat(stream=True)).read() == b"".join(events)
        time.sleep(2 * CLOSE_AFTER_STREAM_S)
        assert client.ask(second).read() == answer()
    assert second.port == first.port


def test_a_chunked_head_without_a_body_does_not_hold_the_connection(engine, client):
    got = client.ask(engine.expect(STREAM_HEAD), path="/", method="HEAD")
    assert got.status == 200
    got.close()
    assert client.ask(engine.expect()).read() == answer()


def test_the_word_chunked_in_another_header_changes_nothing(engine, client):
    assert (
        client.ask(engine.expect(reply(b"0\r\n\r\nmore", headers="Note: chunked\r\n"))).read()
        == b"0\r\n\r\nmore"
    )


def test_an_answer_before_the_upload_has_ended_reaches_the_client(tmp_path):
    refusal = reply(b"{}", "413 Too Large")

    def refuse_early(listener):
        while True:
            connection, _ = listener.accept()
            if connection.recv(4096).startswith(b"POST"):
                connection.sendall(refusal)
                return connection
            connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        refusing = pool.submit(refuse_early, listener)
        with (
            sidecar(tmp_path, f"http://127.0.0.1:{listener.getsockname()[1]}") as proxy,
            Client(proxy.url) as client,
        ):
            client.request("POST", CHAT, chat("a" * 20 * 2**20))
            assert client.getresponse().status == 413
            assert [record["status"] for record in proxy.stop()] == [413]
        refusing.result().close()


def test_an_interim_reply_is_not_taken_for_the_final_one(engine, client):
    got = client.ask(engine.expect(b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + stream(STOP)))
    assert (got.status, got.read()) == (200, STOP)


def test_an_endless_reply_head_gives_502(engine, client):
    assert client.ask(engine.expect(b"HTTP/1.1 200 OK\r\nLong: " + b"a" * 2**18)).status == 502
