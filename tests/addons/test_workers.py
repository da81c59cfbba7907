"""`--workers`. A test pauses the main process to be sure that a worker takes a connection."""

import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil
import pytest

from tests.support.cut_streams import BROKEN, ends_on, outcome, stalls_after
from tests.support.processes import answers, wait_for
from tests.support.servers import sidecar
from tests.support.wire_engine import (
    DONE,
    STOP,
    STREAM_HEAD,
    USAGE,
    WAIT_S,
    Client,
    chat,
    chunk,
    event,
    stream,
)
from tracetap_addons.shared_counter import SharedCounter


def workers_of(proxy):
    children = psutil.Process(proxy.process.pid).children()
    return [child for child in children if "tracetap_addons.workers.worker" in child.cmdline()]


def wait_for_metric(proxy, name, value, **labels):
    wait_for(lambda: proxy.metric(f"tracetap_{name}", **labels) == value, f"{name} to be {value}")


def wait_until_it_stops_listening(worker):
    wait_for(lambda: all(c.status != psutil.CONN_LISTEN for c in worker.net_connections()), "a closed port")


@contextmanager
def two_processes(folder, engine, *flags):
    with sidecar(folder, engine.url, "--engine", "vllm", *(flags or ("--workers", 2))) as proxy:
        wait_for_metric(proxy, "workers", 2)
        yield proxy


def client_of(proxy, engine, process):
    """A connection that this process of the two has accepted."""
    [other] = {psutil.Process(proxy.process.pid), *workers_of(proxy)} - {process}
    other.suspend()
    try:
        wait_for(lambda: other.status() == psutil.STATUS_STOPPED, "the other process to pause")
        client = Client(proxy.url)
        client.ask(engine.expect(), path="/health", method="GET").read()
    finally:
        other.resume()
    return client


def worker_client(proxy, engine):
    return client_of(proxy, engine, *workers_of(proxy))


def test_processes_share_one_numbering_one_recorder_and_one_set_of_metrics(engine, tmp_path):
    words = [f" word{number}" for number in range(2000)]  # several pieces
    go = threading.Event()
    with two_processes(tmp_path, engine) as proxy:
        main = client_of(proxy, engine, psutil.Process(proxy.process.pid))
        with main, worker_client(proxy, engine) as worker:
            for client in (main, worker, worker, main):
                call = engine.expect(stream(*map(event, words), STOP, USAGE, DONE))
                assert client.ask(call, chat(stream=True)).read() == b"".join(
                    [*map(event, words), STOP, DONE]
                )
            worker.ask(engine.expect(), path="/v1/unknown").read()
            worker.begin(engine.expect(lambda visit: go.wait() and visit.hang_up()), chat(stream=True))
            wait_for_metric(proxy, "requests_waiting", 1, stream="true")
            wait_for_metric(proxy, "requests_in_flight", 1)
            go.set()
            assert worker.getresponse().status == 502
        wait_for_metric(proxy, "records_written_total", 5)
        wait_for_metric(proxy, "responses_total", 1, outcome="engine_error")
        assert proxy.metric("tracetap_responses_total", outcome="ok") == 4
        assert proxy.metric("tracetap_requests_seen_total") == 5
        assert proxy.metric("tracetap_uncaptured_requests_total") == 1
        for gauge in ("requests_pending", "requests_waiting", "buffer_bytes"):
            assert proxy.metric(f"tracetap_{gauge}") == 0
        records = proxy.stop()
    assert [record["arrival_order"] for record in records] == [0, 1, 2, 3, 4]
    assert [outcome(record) for record in records[:4]] == [("stop", "".join(words))] * 4
    assert len({record["instance"] for record in records}) == 1


def test_a_dead_worker_is_replaced_and_its_captures_are_counted(engine, tmp_path):
    with two_processes(tmp_path, engine) as proxy, worker_client(proxy, engine) as client:
        got = client.ask(engine.expect(stalls_after(STREAM_HEAD + chunk(event("So far")))))
        workers_of(proxy)[0].kill()
        with pytest.raises(BROKEN):
            got.read()
        wait_for_metric(proxy, "requests_lost_total", 1, reason="worker_down")
        wait_for_metric(proxy, "workers", 2)
        with worker_client(proxy, engine) as again:
            again.ask(engine.expect()).read()
        assert [record["arrival_order"] for record in proxy.stop()] == [1]
    manifests = [json.loads(path.read_text()) for path in proxy.out.rglob("*.manifest.json")]
    assert sum(manifest["counts"]["lost"].get("worker_down", 0) for manifest in manifests) == 1


@pytest.mark.parametrize("signals", [1, 2])
def test_sigterm_waits_for_a_workers_stream_and_a_second_one_cuts_it(engine, tmp_path, signals):
    go = threading.Event()
    with two_processes(tmp_path, engine) as proxy, worker_client(proxy, engine) as client:
        got = client.ask(engine.expect(ends_on(go)))
        assert got.read(len(event("So far"))) == event("So far")
        workers_of(proxy)[0].send_signal(signal.SIGINT)  # A terminal signals every process.
        proxy.process.terminate()
        wait_for(lambda: not answers(f"{proxy.admin}/readyz"), "readiness to fail")
        if signals == 2:
            proxy.process.terminate()
        else:
            go.set()
            assert got.read() == STOP + DONE
        assert proxy.process.wait(WAIT_S) == 0
    go.set()
    assert [outcome(record) for record in proxy.records()] == [
        ("stop" if signals == 1 else "abort", "So far")
    ]


def test_a_reload_reaches_the_workers_and_lowering_their_number_cuts_no_stream(engine, tmp_path):
    config, go = tmp_path / "config.yaml", threading.Event()
    config.write_text("workers: 2\ngrace_seconds: 0")
    with two_processes(tmp_path, engine, "--config", config) as proxy, worker_client(proxy, engine) as client:
        config.write_text("workers: 2\ngrace_seconds: 0\nask_usage: false")

        def stops_asking():
            client.ask(call := engine.expect(), chat(stream=True)).read()
            return b"include_usage" not in call.body

        assert not stops_asking()
        wait_for(stops_asking, "the worker to get the new settings")
        got = client.ask(engine.expect(ends_on(go)))
        config.write_text("workers: 1\ngrace_seconds: 0")
        wait_until_it_stops_listening(*workers_of(proxy))
        go.set()
        assert got.read() == event("So far") + STOP + DONE
        wait_for_metric(proxy, "workers", 1)
        assert outcome(proxy.stop()[-1]) == ("stop", "So far")
    assert "died" not in proxy.log.read_text()


def test_workers_finish_their_streams_and_free_the_port_if_the_main_process_is_killed(engine, tmp_path):
    go = threading.Event()
    with two_processes(tmp_path, engine) as proxy, worker_client(proxy, engine) as client:
        [worker] = workers_of(proxy)
        got = client.ask(engine.expect(ends_on(go)))
        proxy.process.kill()
        wait_until_it_stops_listening(worker)
        go.set()
        assert got.read() == event("So far") + STOP + DONE
        wait_for(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE, "its exit")


def test_the_shared_counter_gives_each_number_once():
    counter = SharedCounter.starting_at(5)

    def take_many(_):
        own = SharedCounter(os.dup(counter.descriptor))
        taken = [own.take() for _ in range(5000)]
        own.close()
        return taken

    with ThreadPoolExecutor(4) as pool:
        taken = sorted(number for numbers in pool.map(take_many, range(4)) for number in numbers)
    assert taken == list(range(5, counter.value)) == list(range(5, 20_005))
    counter.close()
