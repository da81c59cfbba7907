import gzip
import http.client
import json
import socket

import httpx
import pytest
from prometheus_client import CollectorRegistry

from tests.support.engine_pages import otlp_export, vllm_span
from tests.support.processes import free_port, wait_for
from tracetap_capture.recorder.span_receiver import MAX_CONNECTIONS, MAX_EXPORT_BYTES, SpanReceiver
from tracetap_record.errors import TracetapError

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
EXPORT = otlp_export(vllm_span(TRACE, PARENT, 5))
JSON_SPAN = {"traceId": TRACE.upper(), "spanId": "1" * 16, "parentSpanId": PARENT, "name": "llm_request"}
JSON_EXPORT = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [JSON_SPAN]}]}]}).encode()
GZIP, JSON = {"content-encoding": "gzip"}, {"content-type": "application/json"}


class Rig:
    def __init__(self):
        self.port, self.spans, self.registry = free_port(), [], CollectorRegistry()
        self.receiver = SpanReceiver(f"127.0.0.1:{self.port}", self.spans.extend, self.registry)

    def post(self, body, headers=None, path="/v1/traces"):
        return httpx.post(
            f"http://127.0.0.1:{self.port}{path}", content=body, headers=headers, verify=False
        ).status_code

    def count(self, result):
        return self.registry.get_sample_value("tracetap_span_exports_total", {"result": result})


@pytest.fixture
def rig():
    rig = Rig()
    yield rig
    rig.receiver.close()


@pytest.mark.parametrize(
    ("body", "headers"),
    [(EXPORT, {}), (gzip.compress(EXPORT), GZIP), (JSON_EXPORT, JSON)],
    ids=["plain", "gzip", "json"],
)
def test_exports_arrive(rig, body, headers):
    assert rig.post(body, headers) == 200
    assert [(span.trace_id, span.parent_span_id) for span in rig.spans] == [(TRACE, PARENT)]


@pytest.mark.parametrize(
    ("body", "headers", "status", "result"),
    [
        (b"\xff\xff not protobuf", {}, 400, "garbage"),
        (EXPORT[:-9], {}, 400, "garbage"),
        (EXPORT, GZIP, 400, "garbage"),
        (b"[" * 100_000, JSON, 400, "garbage"),
        (b'{"resourceSpans": 7}', JSON, 400, "garbage"),
        (gzip.compress(bytes(2 * MAX_EXPORT_BYTES)), GZIP, 413, "too_large"),
    ],
    ids=["noise", "cut", "not gzip", "deep", "misshapen", "inflates"],
)
def test_bad_exports_are_counted_and_the_next_one_works(rig, body, headers, status, result):
    assert (rig.post(body, headers), rig.count(result), rig.spans) == (status, 1, [])
    assert rig.post(EXPORT) == 200


def test_a_large_export_is_refused_unread(rig):
    connection = http.client.HTTPConnection("127.0.0.1", rig.port)
    connection.request("POST", "/v1/traces", headers={"content-length": str(MAX_EXPORT_BYTES + 1)})
    assert connection.getresponse().status == 413


def test_grpc_and_senders_that_hang_up_use_up_no_connections(rig):
    for _ in range(2 * MAX_CONNECTIONS):
        with socket.create_connection(("127.0.0.1", rig.port)) as sender:
            sender.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
    wait_for(lambda: rig.count("garbage") >= 2 * MAX_CONNECTIONS)
    assert rig.post(EXPORT) == 200


def test_a_busy_port_is_named(rig):
    with pytest.raises(TracetapError, match=f"127.0.0.1:{rig.port}: Address already in use.*--otlp-listen"):
        SpanReceiver(f"127.0.0.1:{rig.port}", print, CollectorRegistry())
