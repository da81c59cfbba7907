"""Leaving service on a signal, with real processes and sockets."""

import signal
import threading
import time
from contextlib import suppress

import pytest

from tests.support.cut_streams import BROKEN, ends_on, outcome, stalls_after
from tests.support.processes import answers, wait_for
from tests.support.servers import sidecar
from tests.support.wire_engine import (
    DONE,
    STOP,
    UNFRAMED_HEAD,
    WAIT_S,
    Client,
    answer,
    event,
)


def test_sigterm_lets_streams_finish_and_seals_their_records(engine, tmp_path):
    go = threading.Event()
    with sidecar(tmp_path, engine.url) as proxy, Client(proxy.url) as client, Client(proxy.url) as idle:
        got = client.ask(engine.expect(ends_on(go)))
        proxy.process.terminate()
        wait_for(lambda: not answers(f"{proxy.admin}/readyz"), "readiness to fail")
        assert answers(f"{proxy.admin}/healthz")
        with suppress(ConnectionResetError):
            assert idle.read_to_close() == b""
        go.set()
        assert got.read() == event("So far") + STOP + DONE
        assert proxy.process.wait(WAIT_S) == 0
    assert [outcome(record) for record in proxy.records()] == [("stop", "So far")]
    assert not list(proxy.out.rglob("*.open"))


def test_a_client_whose_stream_outlived_sigterm_may_ask_once_more(engine, tmp_path):
    go = threading.Event()
    with sidecar(tmp_path, engine.url) as proxy, Client(proxy.url) as client:
        got = client.ask(engine.expect(ends_on(go)))
        proxy.process.terminate()
        wait_for(lambda: not answers(f"{proxy.admin}/readyz"), "readiness to fail")
        go.set()
        got.read()
        time.sleep(0.1)  # Long enough for the drain to see that nothing is in flight.
        again = client.ask(engine.expect())
        assert (again.status, again.getheader("connection")) == (200, "close")
        again.read()
        assert proxy.process.wait(WAIT_S) == 0


@pytest.mark.parametrize("grace", ["0.2", "300"], ids=["grace runs out", "second signal"])
def test_a_stream_that_is_cut_at_shutdown_is_broken_and_recorded(engine, tmp_path, grace):
    with sidecar(tmp_path, engine.url, "--grace-seconds", grace) as proxy, Client(proxy.url) as client:
        got = client.ask(engine.expect(stalls_after(UNFRAMED_HEAD + event("So far"))))
        assert got.read(len(event("So far"))) == event("So far")
        proxy.process.terminate()
        if grace == "300":
            wait_for(lambda: not answers(f"{proxy.admin}/readyz"), "readiness to fail")
            proxy.process.send_signal(signal.SIGINT)
        with pytest.raises(BROKEN):
            got.read()
        assert proxy.process.wait(WAIT_S) == 0
    [record] = proxy.records()
    assert outcome(record) == ("abort", "So far")


def test_sigusr1_sends_kept_alive_clients_elsewhere_and_goes_on_serving(engine, tmp_path):
    go = threading.Event()

    def told_to_close():
        with Client(proxy.url) as newcomer:
            got = newcomer.ask(engine.expect())
            return got.read() == answer() and got.getheader("connection") == "close"

    with sidecar(tmp_path, engine.url) as proxy, Client(proxy.url) as client:
        assert not told_to_close()
        got = client.ask(engine.expect(ends_on(go)), path="/not/captured")
        assert proxy.metric("tracetap_requests_in_flight") == 1
        proxy.process.send_signal(signal.SIGUSR1)
        wait_for(told_to_close)
        go.set()
        assert got.read() == event("So far") + STOP + DONE
        assert client.read_to_close() == b""
        assert proxy.metric("tracetap_requests_in_flight") == 0
        assert answers(f"{proxy.admin}/readyz")
