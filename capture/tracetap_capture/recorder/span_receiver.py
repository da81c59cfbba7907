"""The OTLP over HTTP endpoint for the engine's spans."""

import socket
import socketserver
import threading
import zlib
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from tracetap_capture.engines import EngineSpan, decode_spans
from tracetap_capture.settings.section import split_address
from tracetap_record.errors import TracetapError

MAX_EXPORT_BYTES = 8 * 2**20  # A full batch of vLLM's, 512 spans, has 0.3 MB.
MAX_CONNECTIONS = 32  # Further ones wait in the backlog.
TIMEOUT_S = 5
_RESULTS = {
    HTTPStatus.OK: "ok",
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE: "too_large",
    HTTPStatus.BAD_REQUEST: "garbage",
}


class SpanReceiver(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(
        self, address: str, on_spans: Callable[[list[EngineSpan]], None], registry: CollectorRegistry
    ) -> None:
        host, port = split_address(address)
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise TracetapError(
                f"Cannot receive spans on {address}: {error.strerror}. Choose another --otlp-listen."
            ) from None
        self.on_spans = on_spans
        self.results = Counter(
            "tracetap_span_exports", "Requests to the span receiver.", ["result"], registry=registry
        )
        for result in _RESULTS.values():
            self.results.labels(result)
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        threading.Thread(target=self.serve_forever, args=(0.1,), name="span receiver", daemon=True).start()

    def close(self) -> None:
        self._slots.release()  # The accepting thread may be waiting for one.
        self.shutdown()
        self.server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._slots.acquire()
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        super().shutdown_request(request)
        self._slots.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Count a sender that disconnects early, without logging it."""
        self.results.labels("garbage").inc()


class _Handler(BaseHTTPRequestHandler):
    """Serves one request per connection, so that idle senders hold no thread."""

    server: SpanReceiver
    timeout = TIMEOUT_S

    def do_POST(self) -> None:
        is_json = self.headers.get_content_type() == "application/json"
        status = self._receive(is_json)
        self.server.results.labels(_RESULTS.get(status, "garbage")).inc()
        body = b"{}" if is_json else b""
        self.send_response(status)
        self.send_header("content-type", "application/json" if is_json else "application/x-protobuf")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _receive(self, is_json: bool) -> HTTPStatus:
        length = self.headers.get("content-length", "")
        if not length.isdecimal():
            return HTTPStatus.LENGTH_REQUIRED
        if int(length) > MAX_EXPORT_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
        body = self.rfile.read(int(length))
        # vLLM posts to exactly the URL that it was given, so accept it without /v1/traces too.
        if self.path not in ("/v1/traces", "/"):
            return HTTPStatus.NOT_FOUND
        try:
            if self.headers.get("content-encoding") in ("gzip", "deflate"):
                body = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_EXPORT_BYTES + 1)
            if len(body) > MAX_EXPORT_BYTES:
                return HTTPStatus.REQUEST_ENTITY_TOO_LARGE
            spans = decode_spans(body, is_json=is_json)
        except (ValueError, zlib.error):
            return HTTPStatus.BAD_REQUEST
        self.server.on_spans(spans)
        return HTTPStatus.OK

    def log_error(self, *_: Any) -> None:
        """Called for what is not an HTTP POST at all, such as gRPC, and for a sender that stalls."""
        self.server.results.labels("garbage").inc()

    def log_message(self, *_: Any) -> None:
        pass
