import pytest

from tests.support.exchanges import recorded
from tracetap_addons.traffic_metrics import OpenRequest, TrafficMetrics
from tracetap_capture.dialects import parse_reply
from tracetap_capture.settings.labels import LabelSettings


@pytest.mark.parametrize("engine", ["vllm", "llama.cpp"])
@pytest.mark.parametrize("api", ["chat", "completions", "messages", "responses", "tool_call"])
def test_the_proxy_finds_the_first_token_in_the_same_event_as_the_parser(engine, api):
    exchange = recorded(engine, f"{api}_stream")
    exchange.chunks = [event + b"\n\n" for event in b"".join(exchange.chunks).split(b"\n\n")]
    exchange.chunk_times_s = list(range(len(exchange.chunks)))
    request = OpenRequest(0)
    request.see_request(exchange.request_body)

    def has_token_after(event):
        for at in range(0, len(event), 7):
            request.see_reply(event[at : at + 7])
        return request.first_token_s is not None

    first = next(number for number, event in enumerate(exchange.chunks) if has_token_after(event))
    assert request.is_stream
    assert first == parse_reply(exchange, 2**20).output.first_s


@pytest.mark.parametrize(
    ("body", "is_stream"),
    [
        (b'{"stream" : true, "tools": [{"stream": {"type": "boolean"}}]}', True),
        (b'{"stream": false, "prompt": "{\\"stream\\": true}"}', False),
        (b'{"prompt": "stream"}', False),
    ],
)
def test_only_the_requests_own_field_asks_for_a_stream(body, is_stream):
    request = OpenRequest(0)
    request.see_request(body)
    assert request.is_stream == is_stream


@pytest.mark.parametrize(
    ("request_fields", "took_s", "ending", "outcome", "verdict"),
    [
        ({"status": 200, "is_stream": True, "first_token_s": 1}, 20, "complete", "ok", "met"),
        ({"status": 200, "is_stream": True, "first_token_s": 3}, 20, "complete", "ok", "missed"),
        ({"status": 200}, 20, "complete", "ok", "met"),
        ({"status": 200}, 40, "complete", "ok", "missed"),
        ({"status": 400}, 40, "complete", "client_error", None),
        ({"status": 503}, 0, "complete", "engine_error", "missed"),
        ({}, 0, "engine_unreachable", "engine_error", "missed"),
        ({"status": 200, "is_stream": True, "first_token_s": 1}, 2, "engine_broke", "engine_error", "missed"),
        ({"status": 200, "is_stream": True}, 1.5, "client_left", "abandoned", "missed"),
        ({}, 10, "client_left", "abandoned", "missed"),
        ({"is_stream": True}, 0.2, "client_left", "cancelled", None),
        ({"status": 200, "is_stream": True, "first_token_s": 1}, 5, "client_left", "cancelled", "met"),
    ],
)
def test_outcome_and_objective(monkeypatch, request_fields, took_s, ending, outcome, verdict):
    monkeypatch.setattr("time.monotonic", lambda: took_s)
    metrics = TrafficMetrics(lambda: LabelSettings(slo_ttft_seconds="2s", slo_e2e_seconds="30s"))
    metrics.end(OpenRequest(0, **request_fields), ending)
    counted = {s.name: s.labels for family in metrics.collect() for s in family.samples if s.value == 1}
    assert counted["tracetap_responses_total"]["outcome"] == outcome
    assert counted.get("tracetap_slo_requests_total", {}).get("result") == verdict
