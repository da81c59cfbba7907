"""A real Prometheus watches sidecars whose engine hangs, fails, refuses or is slow."""

import time
from contextlib import ExitStack

import httpx
import pytest

from tests.support.processes import wait_for
from tests.support.prometheus import prometheus
from tests.support.servers import sidecar
from tests.support.wire_engine import (
    DONE,
    STOP,
    STREAM_HEAD,
    USAGE,
    Client,
    chat,
    chunk,
    event,
    reply,
    stream,
    wire_engine,
)

HEALTHY = stream(event("Hi"), STOP, USAGE, DONE)
ALERTS = {"RequestsFailing", "RequestsAbandoned", "SloFastBurn", "SloSlowBurn"}


@pytest.fixture
def watched(tmp_path):
    """Three sidecars in front of one engine."""
    flags = {"hung": [], "off": ["--no-capture"], "slow": ["--slo-ttft-seconds", "50ms"]}
    with ExitStack() as stack:
        engine = stack.enter_context(wire_engine())
        taps = {
            name: stack.enter_context(sidecar(tmp_path / name, engine.url, *more))
            for name, more in flags.items()
        }
        server = stack.enter_context(prometheus(tmp_path, taps))
        wait_for(lambda: len(server.query("rate(tracetap_slo_target[1m])")) == len(taps), "two scrapes")
        yield engine, taps, server


def send(engine, tap, script, times=1):
    for _ in range(times):
        with Client(tap.url) as client:
            client.ask(call := engine.expect(script), chat(stream=True)).read()
    return call


@pytest.mark.full
def test_alerts_tell_the_engines_trouble_from_the_clients(watched):
    engine, taps, server = watched

    def expect_alerts(name, *expected):
        wanted, about_traffic = ({f"Tracetap{one}" for one in names} for names in (expected, ALERTS))
        wait_for(lambda: server.alerts(name) & about_traffic == wanted, f"{expected} on {name}")

    def value(expression):
        return float(wait_for(lambda: server.query(expression), expression)[0]["value"][1])

    # 12% of requests are the clients' own mistakes. The faults below take longer than an evaluation.
    send(engine, taps["hung"], HEALTHY, 44)
    send(engine, taps["hung"], reply(b'{"error": "bad"}', "400 Bad Request"), 6)

    send(engine, taps["off"], reply(b'{"error": "down"}', "500 Internal Server Error"), 8)
    expect_alerts("off", "RequestsFailing", "SloFastBurn", "SloSlowBurn")
    assert value('tracetap_responses_total{namespace="off", status_class="5xx"}') == 8
    assert value('tracetap_response_seconds_count{namespace="off"}') == 8

    slow = send(engine, taps["slow"], lambda visit: (time.sleep(0.1), visit.send(HEALTHY)), 8)
    expect_alerts("slow", "SloFastBurn", "SloSlowBurn")
    query = {"query": "tracetap_ttft_seconds_bucket"}
    wait_for(lambda: slow.trace_id in httpx.get(f"{server.url}/api/v1/query_exemplars", params=query).text)

    assert value('tracetap_responses_total{namespace="hung", status_class="4xx"} == 6')
    expect_alerts("hung")

    # Some engines send the reply's head and a first event before they have computed anything.
    opening = STREAM_HEAD + chunk(b'data: {"choices": [{"delta": {"role": "assistant", "content": ""}}]}\n\n')
    with ExitStack() as clients:
        for start in [opening, b""] * 10:
            call = engine.expect(lambda visit, start=start: (visit.send(start), visit.wait_for_close()))
            clients.enter_context(Client(taps["hung"].url)).begin(call, chat(stream=True))
        assert value('tracetap_requests_waiting{namespace="hung", stream="true"} == 20')
        assert value('tracetap_oldest_wait_seconds{namespace="hung", stream="true"} > 2')
    expect_alerts("hung", "RequestsAbandoned", "SloFastBurn", "SloSlowBurn")
    for name in ("ttft", "first_token"):
        assert value(f'histogram_quantile(0.99, tracetap_{name}_seconds_bucket{{namespace="hung"}}) > 1')
