"""Long streams, stalled uploads and a full budget: traffic passes, and text goes before numbers."""

import secrets
import socket
import threading
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.accounts import at_rest, lost, manifest_totals, recorder_of
from tests.support.processes import wait_for
from tests.support.servers import sidecar
from tests.support.wire_engine import (
    CHAT,
    COUNTS,
    DONE,
    LAST_CHUNK,
    STOP,
    STREAM_HEAD,
    USAGE,
    WAIT_S,
    Client,
    answer,
    chat,
    chunk,
    event,
    stream,
)
from tracetap_addons.budget import UPLOADS_SHARE, Budget

MB = 2**20


@pytest.fixture(scope="module")
def small(engine, tmp_path_factory):
    flags = ["--engine", "vllm", "--buffer-bytes", "4MiB", "--max-body-bytes", "8MiB"]
    with sidecar(tmp_path_factory.mktemp("small"), engine.url, *flags) as proxy:
        yield proxy
        assert proxy.metric("tracetap_bugs_total") == proxy.metric("tracetap_requests_lost_total") == 0
        wait_for(lambda: proxy.metric("tracetap_buffer_bytes") == 0, "the budget to be returned")


def test_a_stream_whose_framing_outgrows_every_limit_is_recorded_whole(engine, small):
    words = [f" w{number}" for number in range(12_000)]
    events = [event(word).replace(b'{"choices"', b'{"id":"%b","choices"' % (b"x" * 800)) for word in words]
    call = engine.expect(stream(*events, STOP, USAGE, DONE))
    with Client(small.url) as client:
        assert client.ask(call, chat(stream=True)).read() == b"".join(events) + STOP + DONE
    record = call.record(small)
    assert (record["completion"]["content"], record["flags"]) == ("".join(words), [])
    assert record["completion"]["usage"]["total_tokens"] == COUNTS["total_tokens"]


@pytest.mark.parametrize("size", [3 * MB, 5 * MB], ids=["gathered", "streamed"])
@pytest.mark.parametrize("sized", [True, False], ids=["content-length", "chunked"])
def test_a_request_past_the_budget_passes_unchanged_and_keeps_its_numbers(engine, small, size, sized):
    call, body = engine.expect(), chat("a" * size, stream=True)
    with Client(small.url) as client:
        assert client.ask(call, body if sized else iter([body])).read() == answer()
    assert call.body == body
    record = call.record(small)
    assert (record["flags"], record["messages"]) == (["text_dropped"], None)
    assert record["completion"]["usage"]["total_tokens"] == COUNTS["total_tokens"]


@pytest.mark.parametrize(("declared", "sent"), [(4 * MB, 1), (MB, MB // 2), (6 * MB, MB // 2)])
def test_stalled_uploads_cost_later_requests_nothing_and_still_arrive_whole(engine, small, declared, sent):
    body = chat("a" * (declared - len(chat(""))))
    with ExitStack() as stack:
        stalled = [(engine.expect(), stack.enter_context(Client(small.url))) for _ in range(12)]
        for call, client in stalled:
            head = (
                f"POST {CHAT} HTTP/1.1\r\nx-trace-id: {call.trace_id}\r\nContent-Length: {declared}\r\n\r\n"
            )
            client.send(head.encode() + body[:sent])
        wait_for(lambda: small.metric("tracetap_requests_in_flight") == len(stalled))
        with Client(small.url) as client:
            client.ask(engine.expect()).read()  # Gives the proxy time to read what the others sent.
            later = engine.expect()
            client.ask(later, chat("word " * 40_000)).read()
        assert later.record(small)["messages"][0]["content"] == "word " * 40_000
        call, client = stalled[0]
        client.send(body[sent:])
        assert call.arrived.wait(WAIT_S)
        assert call.body == body
    wait_for(lambda: small.metric("tracetap_requests_pending") == 0)


def test_an_upload_waits_while_connecting_to_the_engine_hangs(tmp_path):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, ExitStack() as stack:
        stack.enter_context(socket.create_connection(deaf.getsockname()))  # It fills the accept queue.
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        proxy = stack.enter_context(sidecar(tmp_path, url, "--upstream-connect-seconds", 600))
        client = stack.enter_context(Client(proxy.url))
        client.send(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {100 * MB}\r\n\r\n".encode())
        client.sock.settimeout(1)
        accepted_mb = 0
        with suppress(TimeoutError):
            while accepted_mb < 99:
                client.sock.sendall(bytes(MB))
                accepted_mb += 1
        assert accepted_mb < 20  # what the kernel's buffers take


def test_a_stream_that_outlives_its_recorder_keeps_its_numbers(engine, tmp_path):
    events, go_on = [event(f" w{number}") for number in range(3000)], threading.Event()

    def with_a_pause(visit):
        visit.send(STREAM_HEAD + b"".join(map(chunk, events)))
        assert go_on.wait(WAIT_S)
        visit.send(b"".join(map(chunk, [*events, STOP, USAGE, DONE])) + LAST_CHUNK)

    call = engine.expect(with_a_pause)
    with sidecar(tmp_path, engine.url, "--engine", "vllm") as proxy, Client(proxy.url) as client:
        got = client.ask(call, chat(stream=True))
        assert got.read(len(b"".join(events))) == b"".join(events)
        wait_for(lambda: proxy.metric("tracetap_buffer_bytes") < 1000, "the pieces to leave")
        recorder_of(proxy).kill()
        wait_for(lambda: proxy.metric("tracetap_recorder_restarts_total"))
        go_on.set()
        assert got.read() == b"".join(events) + STOP + DONE
        [record] = proxy.stop()
    assert (record["flags"], record["completion"]["content"]) == (["text_dropped"], None)
    assert record["completion"]["finish_reason"] == "stop"
    assert record["completion"]["usage"]["total_tokens"] == COUNTS["total_tokens"]
    assert record["timing"]["ttft_ms"] is not None
    assert record["timing"]["itl_p50_ms"] is None  # Not every gap was seen.


def test_a_record_is_lost_only_when_even_its_numbers_find_no_room(engine, tmp_path):
    with sidecar(tmp_path, engine.url, "--buffer-bytes", "20KB") as proxy, Client(proxy.url) as client:
        assert client.ask(engine.expect(), chat(secrets.token_hex(20_000))).read() == answer()
        call = engine.expect()
        headers = {"x-trace-id": call.trace_id, "x-padding": "x" * 30_000}
        assert client.ask(call, headers=headers).read() == answer()
        assert at_rest(proxy, 2)["written"] == lost(proxy, "buffer_full") == 1
        proxy.stop()
    assert manifest_totals(proxy.out) == {"seen": 2, "written": 1, "buffer_full": 1}


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 400))))
def test_unfinished_uploads_stay_within_their_share_and_the_most_silent_goes_first(steps):
    budget, sizes = Budget(1000), {}

    def evictor(name):
        def evict():
            assert name == next(iter(sizes))
            del sizes[name]

        return evict

    evictors = [evictor(name) for name in range(6)]
    for name, more in steps:
        sizes[name] = sizes.pop(name, 0) + more
        budget.upload_grew(evictors[name], sizes[name])
        assert sum(sizes.values()) <= UPLOADS_SHARE * 1000
