"""The rows of the fault table that concern the traffic path, with real processes and sockets."""

import json
import signal
import socket
import sys
import threading
import time

import psutil
import pytest

from tests.support import servers
from tests.support.cut_streams import BEGUN, BROKEN, ends_on, outcome, stalls_after
from tests.support.processes import free_port, wait_for
from tests.support.servers import sidecar
from tests.support.wire_engine import (
    CHAT,
    DONE,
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
    wire_engine,
)
from tracetap_addons.server.upstream import CLOSE_AFTER_STREAM_S


@pytest.mark.parametrize("streamed", [True, False], ids=["stream", "plain call"])
def test_a_client_that_leaves_before_the_head_frees_the_engine(engine, proxy, client, streamed):
    call = engine.expect(stalls_after(b""))
    client.begin(call, chat(stream=streamed))
    assert call.arrived.wait(WAIT_S)
    client.close()
    assert call.finished.wait(WAIT_S)
    assert outcome(call.record(proxy)) == ("abort", None)


@pytest.mark.parametrize(
    ("sent", "finish"),
    [(event("So far"), "abort"), (event("So far") + STOP + DONE, "stop")],
    ids=["in mid-stream", "right after DONE"],
)
def test_a_client_that_leaves_a_stream_frees_the_engine(engine, proxy, client, sent, finish):
    call = engine.expect(stalls_after(STREAM_HEAD + chunk(sent)))
    with client.ask(call, chat(stream=True)) as got:
        assert got.read(len(sent)) == sent
    client.close()
    assert call.finished.wait(WAIT_S)
    assert outcome(call.record(proxy)) == (finish, "So far")


def test_a_client_that_leaves_in_mid_upload_leaves_one_record(engine, proxy, client):
    call = engine.expect()
    client.send(
        f"POST {CHAT} HTTP/1.1\r\nx-trace-id: {call.trace_id}\r\nContent-Length: 99\r\n\r\n{{".encode()
    )
    client.close()
    assert outcome(call.record(proxy)) == ("abort", None)
    assert call.runs == 0


@pytest.mark.parametrize(
    ("head", "frame"), [(STREAM_HEAD, chunk), (UNFRAMED_HEAD, bytes)], ids=["relay", "callback"]
)
def test_a_slow_client_holds_the_engine_back_and_the_record_is_whole(engine, proxy, client, head, frame):
    """The engine floods until its socket blocks. Without backpressure it never would."""
    padded, blocked, sent = b":%b\n\n%b" % (b"-" * 30_000, event("a")), threading.Event(), []

    def flood(visit):
        visit.send(head)
        while len(sent) < 1000 and not blocked.is_set():
            unblocked = threading.Timer(1, blocked.set)
            unblocked.start()
            visit.send(frame(padded))
            unblocked.cancel()
            sent.append(padded)
        visit.send(frame(STOP + DONE) + frame(b""))
        visit.hang_up()

    call = engine.expect(flood)
    got = client.ask(call, chat(stream=True))
    wait_for(lambda: blocked.is_set() or call.finished.is_set())
    assert blocked.is_set()
    assert got.read() == b"".join(sent) + STOP + DONE
    record = call.record(proxy)
    assert outcome(record) == ("stop", "a" * len(sent))
    assert record["timing"]["client_stall_ms"] > 0


@pytest.mark.parametrize(
    ("sent", "reset"),
    [
        (BEGUN, False),
        (BEGUN + b"ff\r\ndata: {", False),
        (BEGUN + b"not a size\r\n", False),
        (BEGUN, True),
        (UNFRAMED_HEAD + event("So far"), True),
        (reply(event("So far") + DONE, headers="Content-Type: text/event-stream\r\n")[: -len(DONE)], False),
    ],
    ids=["between chunks", "inside a chunk", "bad framing", "reset", "reset without framing", "short body"],
)
def test_an_engine_that_dies_in_mid_stream_never_looks_like_a_clean_end(engine, proxy, client, sent, reset):
    received = threading.Event()

    def die(visit):
        visit.send(sent)
        received.wait(WAIT_S)
        visit.hang_up(reset)

    call = engine.expect(die)
    got = client.ask(call, chat(stream=True))
    assert got.read(len(event("So far"))) == event("So far")
    received.set()
    with pytest.raises(BROKEN):
        got.read()
    assert outcome(call.record(proxy)) == ("error", "So far")


def assert_bad_gateway(got, call):
    assert (got.status, got.getheader("x-trace-id")) == (502, call.trace_id)
    assert got.getheader("content-type") == "application/json"
    assert json.loads(got.read())["error"].keys() == {"message", "type", "param", "code"}


@pytest.mark.parametrize(
    "sent",
    [b"", b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"],
    ids=["nothing", "nonsense", "ambiguous length"],
)
def test_an_engine_that_fails_before_its_head_gives_502_and_no_retry(engine, proxy, client, sent):
    call = engine.expect(lambda visit: (visit.send(sent), visit.hang_up()))
    assert_bad_gateway(client.ask(call), call)
    assert client.ask(engine.expect()).read() == answer()
    assert call.runs == 1
    assert outcome(call.record(proxy)) == ("error", None)


def test_an_engine_that_is_down_gives_502_until_it_is_back(engine, tmp_path):
    port, call, upload = free_port(), engine.expect(), engine.expect()
    with sidecar(tmp_path, f"http://127.0.0.1:{port}") as proxy, Client(proxy.url) as client:
        assert_bad_gateway(client.ask(call), call)
        assert_bad_gateway(client.ask(upload, chat("a" * 20 * 2**20)), upload)
        waits = engine.expect()
        headers = {"x-trace-id": waits.trace_id, "Expect": "100-continue"}
        assert_bad_gateway(client.ask(waits, headers=headers), waits)
        head = client.ask(engine.expect(), method="HEAD", path="/")
        assert (head.status, head.read()) == (502, b"")
        with wire_engine(port) as back:
            assert client.ask(back.expect()).read() == answer()
        record = call.record(proxy)
        assert (record["status"], *outcome(record)) == (502, "error", None)
        assert record["messages"][0]["content"] == "Hello"
        assert outcome(upload.record(proxy)) == ("error", None)
        assert proxy.log.read_text().count(f"Cannot connect to http://127.0.0.1:{port}") == 1


def test_an_engine_that_never_accepts_gives_502(engine, tmp_path):
    """Once a listener's queue is full, further attempts get no answer at all."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as deaf,
        socket.create_connection(deaf.getsockname()),
    ):
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with (
            sidecar(tmp_path, url, "--upstream-connect-seconds", "0.2") as proxy,
            Client(proxy.url) as client,
        ):
            for call in (engine.expect(), engine.expect()):
                assert_bad_gateway(client.ask(call), call)


def test_an_idle_connection_is_retired_before_the_engine_would_close_it(engine, client):
    """This engine closes at the worst moment: just as a request comes on a connection that was idle."""
    idle = threading.Event()

    def close_when_reused(visit):
        visit.send(reply(answer()))
        threading.Timer(1, idle.set).start()
        visit.rfile.read(1)
        visit.hang_up()

    assert client.ask(engine.expect(close_when_reused)).read() == answer()
    assert idle.wait(WAIT_S)
    assert client.ask(call := engine.expect()).read() == answer()
    assert call.runs == 1


def test_a_connection_is_not_reused_right_after_a_stream(engine, client):
    """llama.cpp closes it then, without a word. Here that close is always too late to be seen in time."""
    done_s = []

    def close_as_llama_cpp_does(visit):
        done_s.append(time.monotonic())
        visit.send(stream(STOP))
        visit.rfile.read(1)
        if time.monotonic() - done_s[0] < CLOSE_AFTER_STREAM_S:
            visit.hang_up()
        else:  # On a busy machine the request came late enough to be reused rightly.
            visit.send(reply(answer()))

    assert client.ask(engine.expect(close_as_llama_cpp_does)).read() == STOP
    assert client.ask(engine.expect()).read() == answer()


def test_only_silence_times_a_request_out(engine, tmp_path):
    def talk_past_the_limit_then_stall(visit):
        visit.send(STREAM_HEAD)
        for _ in range(60):
            visit.send(chunk(event("a")))
            time.sleep(0.05)
        visit.wait_for_close()

    with sidecar(tmp_path, engine.url, "--silence-seconds", "2") as proxy, Client(proxy.url) as client:
        call = engine.expect(talk_past_the_limit_then_stall)
        with pytest.raises(BROKEN):
            client.ask(call).read()
        assert call.finished.wait(WAIT_S)
        record = call.record(proxy)
        assert (record["error"]["kind"], record["completion"]["content"]) == ("timeout", "a" * 60)


# Starts the sidecar with a bug in each place that traffic passes, set off by a word in the traffic.
BUGGY = """
from tracetap.main import main
from tracetap_addons import capture
from tracetap_addons import captured_flow
from tracetap_addons import reply_filter

def plant(owner, name, word):
    real = getattr(owner, name)
    def buggy(*args):
        if word in repr(args):
            raise ValueError(f"private text: {args}")
        return real(*args)
    setattr(owner, name, buggy)

plant(captured_flow.CapturedFlow, "request_began", "bug-in-head")
plant(captured_flow, "edit_body", "bug-in-ask")
plant(capture.Capture, "set_request", "bug-in-upload")
plant(capture.Capture, "add_reply", "bug-in-reply")
plant(reply_filter.ReplyFilter, "feed", "bug-in-hider")
main()
"""


def test_a_bug_of_ours_is_counted_and_harms_no_traffic(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(servers, "TRACETAP", [sys.executable, "-c", BUGGY])
    words = ["bug-in-head", "bug-in-ask", "bug-in-upload", "bug-in-reply", "bug-in-hider"]
    with sidecar(tmp_path, engine.url, "--engine", "vllm") as proxy, Client(proxy.url) as client:
        for word in words:
            hidden = [USAGE] if word == "bug-in-reply" else []
            call, body = engine.expect(stream(event(word), STOP, *hidden, DONE)), chat(word, stream=True)
            headers = {"x-trace-id": call.trace_id, "x-word": word}
            got = client.ask(call, iter([body]) if word == "bug-in-upload" else body, headers=headers)
            assert (got.read(), got.getheader("x-trace-id")) == (event(word) + STOP + DONE, call.trace_id)
            assert call.body.startswith(body[:-1])
        assert (
            proxy.metric("tracetap_bugs_total") == proxy.metric("tracetap_requests_seen_total") == len(words)
        )
        assert proxy.metric("tracetap_requests_lost_total", reason="bug") == len(words) - 1
        assert len(proxy.stop()) == 1  # A bug in the reply filter costs no capture.
    assert proxy.log.read_text().count("ValueError at") == len(words)
    assert "private text" not in proxy.log.read_text()


def test_no_key_reaches_a_file_or_the_log(engine, proxy):
    key = "sk-Zk3Vq8mN2xTr7LpW5yHb9DcF4gJs6AeU"
    echo = json.dumps({"error": {"message": f"Bad key {key}"}}).encode()
    head = f"POST {CHAT}?key={key} HTTP/1.1\r\nAuthorization: Bearer {key}\r\n".encode()
    for broken in (
        head,
        head + f"{key}\r\n\r\n".encode(),
        head + f"Transfer-Encoding: chunked\r\n\r\n{key}\r\n".encode(),
    ):
        with Client(proxy.url) as client:
            client.send(broken)
    for sent in (f"{key}\r\n\r\n".encode(), reply(echo, "401 No") + key.encode()):
        with Client(proxy.url) as client:
            call = engine.expect(sent)
            headers = {"x-trace-id": call.trace_id, "Authorization": f"Bearer {key}"}
            client.ask(call, path=f"{CHAT}?key={key}", headers=headers).read()
            call.record(proxy)
    assert key not in json.dumps(proxy.records()) + proxy.log.read_text()


def test_600_streams_are_served_under_a_soft_limit_of_1024_files(engine, tmp_path, monkeypatch):
    own = psutil.Process()
    own.rlimit(psutil.RLIMIT_NOFILE, (own.rlimit(psutil.RLIMIT_NOFILE)[1],) * 2)
    monkeypatch.setattr(
        servers, "TRACETAP", ["sh", "-c", 'ulimit -Sn 1024; exec "$@"', "-", *servers.TRACETAP]
    )
    go = threading.Event()
    with sidecar(tmp_path, engine.url) as proxy:
        proxy.process.send_signal(signal.SIGSTOP)  # All wait in the backlog, which is 100 in mitmproxy.
        clients = [Client(proxy.url) for _ in range(600)]
        proxy.process.send_signal(signal.SIGCONT)
        for client in clients:
            client.begin(engine.expect(ends_on(go)))
        replies = [client.getresponse() for client in clients]
        go.set()
        assert {got.read() for got in replies} == {event("So far") + STOP + DONE}
        for client in clients:
            client.close()
        assert len(proxy.stop()) == 600
