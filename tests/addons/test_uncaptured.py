"""Load on routes that are not captured is counted and named."""

import json

import pytest

from tests.support.processes import tracetap
from tests.support.servers import sidecar
from tests.support.wire_engine import Client, reply, wire_engine
from tracetap_addons.uncaptured import MAX_NAMES, UncapturedRoutes

UPGRADE = {"upgrade": "websocket", "connection": "Upgrade", "sec-websocket-version": "13"}
SWITCHED = b"HTTP/1.1 101 Switching Protocols\r\nupgrade: websocket\r\nconnection: Upgrade\r\n\r\n"


@pytest.mark.parametrize(
    ("method", "path", "status", "name"),
    [
        ("POST", "/v1/audio/transcriptions", 200, "POST /v1/audio/transcriptions"),
        ("POST", "/", 200, "POST /"),
        ("POST", "/v1/threads/thread_a81Bc9/runs", 200, "POST /threads/*/runs"),
        ("POST", "/ann@example.com/sk-4f9a0c/classify", 200, "POST /*/*/classify"),
        ("GET", "/v1/responses", 101, "WebSocket /v1/responses"),
        ("POST", "/v1/classify", 404, None),
        ("POST", "/v1/messages/count_tokens", 200, None),
        ("POST", "/v1/chat/completions", 200, None),
        ("GET", "/v1/models", 200, None),
    ],
)
def test_names(method, path, status, name):
    assert UncapturedRoutes().name(method, path, status) == name


def test_the_number_of_names_is_bounded():
    routes = UncapturedRoutes()
    names = [routes.name("POST", f"/v{number}", 200) for number in (*range(99), 0)]
    assert (len(set(names)), names[-2:]) == (MAX_NAMES + 1, ["other", "POST /v0"])


def test_the_metrics_top_and_doctor_name_them(tmp_path):
    sentence = "Served but not captured: 2 POST /v1/classify, 1 WebSocket /v1/responses."
    with wire_engine() as engine, sidecar(tmp_path, engine.url) as tap:
        with Client(tap.url) as client:
            client.ask(engine.expect()).read()
            for _ in range(2):
                client.ask(engine.expect(reply(b"{}")), path="/v1/classify?key=secret").read()
            call = engine.expect(SWITCHED)
            headers = UPGRADE | {"x-trace-id": call.trace_id}
            assert client.ask(call, path="/v1/responses", method="GET", headers=headers).status == 101
        assert tap.metric("tracetap_uncaptured_requests_total", route="POST /v1/classify") == 2
        tap.records(1)
        assert sentence in tracetap("top", tap.admin).stdout
        engine.calls[None] = engine.expect()  # doctor's own requests have no trace id.
        doctor = tracetap("doctor", "--upstream", engine.url, "--admin", tap.admin, "--json", check=False)
        assert json.loads(doctor.stdout)["uncaptured"] == {
            "POST /v1/classify": 2,
            "WebSocket /v1/responses": 1,
        }
        tap.stop()
    assert sentence in tracetap("top", tap.out).stdout
