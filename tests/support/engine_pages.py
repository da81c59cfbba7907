"""Stand-ins for what an engine serves and sends beside its replies: info routes, metrics and spans."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.exporter.otlp.proto.common._internal import _encode_attributes
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from tests.support.tools import ROOT


def recorded_body(engine, name):
    """The body of a recorded reply that is not chunked."""
    return (ROOT / f"tests/wire/{engine}/{name}.response.http").read_bytes().partition(b"\r\n\r\n")[2]


def recorded_pages(engine, *names):
    return {"/v1/models" if name == "models" else f"/{name}": recorded_body(engine, name) for name in names}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path.partition("?")[0], 404)
        page = page(self) if callable(page) else page
        if page is None:  # The function has answered.
            return
        status, body = (page, b"") if isinstance(page, int) else (200, page)
        body = json.dumps(body) if isinstance(body, dict) else body
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.send_header("content-type", "application/json" if body.startswith(b"{") else "text/plain")
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.do_GET()

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 512

    def handle_error(self, *_):
        """Clients hang up on pages that are too large or too slow."""


@contextmanager
def page_server(pages, port=0):
    """Yield the URL. A page is a body, a status, or a function of the request; the dict may be changed."""
    with _Server(("127.0.0.1", port), _Handler) as server:
        server.pages = pages
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def otlp_span(trace_id, parent_id, span_id, name, attributes=None, start_ms=0, end_ms=1):
    return Span(
        trace_id=bytes.fromhex(trace_id),
        parent_span_id=bytes.fromhex(parent_id),
        span_id=bytes.fromhex(span_id),
        name=name,
        start_time_unix_nano=int(start_ms * 1e6),
        end_time_unix_nano=int(end_ms * 1e6),
        attributes=_encode_attributes(attributes),
    )


def vllm_span(trace_id, parent_id, queue_ms, prefill_ms=20, decode_ms=300, span_id=None):
    seconds = {"queue": queue_ms / 1000, "model_prefill": prefill_ms / 1000, "model_decode": decode_ms / 1000}
    attributes = {f"gen_ai.latency.time_in_{name}": value for name, value in seconds.items()}
    return otlp_span(trace_id, parent_id, span_id or f"f{parent_id[1:]}"[::-1], "llm_request", attributes)


def otlp_export(*spans):
    export = ExportTraceServiceRequest()
    export.resource_spans.add().scope_spans.add().spans.extend(spans)
    return export.SerializeToString()
