"""mitmproxy's HTTP/1 layers, mended for the front of an inference server."""

from collections import deque
from typing import TYPE_CHECKING, Any

import orjson
from mitmproxy import http
from mitmproxy.connection import Server
from mitmproxy.net.http.http1 import expected_http_body_size
from mitmproxy.proxy import commands, events, layer
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layer import CommandGenerator
from mitmproxy.proxy.layers import http as core
from mitmproxy.proxy.layers.http import _events, _http1

from tracetap_addons.internals.relay import MAX_HEAD_BYTES, StreamCallback
from tracetap_addons.trace_ids import TRACE_HEADER

if TYPE_CHECKING:
    from tracetap_addons.internals.connection import Connection

SMALL_BODY_BYTES = 64 * 2**10  # Gathering this much needs no room in the budget.
MAX_PIPELINED_BYTES = 8 * 2**20
BAD_GATEWAY = {
    "message": "tracetap got no reply from the inference server.",
    "type": "server_error",
    "param": None,
    "code": "engine_unreachable",
}


class StopGathering(events.Event):
    """Look again at a request whose client may be silent: an addon wants it forwarded now."""


class Front(_http1.Http1Server):
    """The side that faces the client."""

    def send(self, event: _events.HttpEvent) -> CommandGenerator[None]:
        failed = isinstance(event, _events.ResponseProtocolError) and event.code.http_status_code() == 502
        unanswered = not self.response or self.response.status_code == 100
        if failed and self.request and unanswered and self.conn.connected:
            return self._send_bad_gateway(self.request)
        return super().send(event)

    def _send_bad_gateway(self, request: http.Request) -> CommandGenerator[None]:
        """JSON instead of mitmproxy's HTML. The connection stays, so a client in mid-upload reads it too."""
        body = orjson.dumps({"error": BAD_GATEWAY})
        headers = {"content-type": "application/json", TRACE_HEADER: request.headers.get(TRACE_HEADER, "")}
        yield from super().send(
            _events.ResponseHeaders(self.stream_id, http.Response.make(502, body, headers))
        )
        if request.method != "HEAD":
            yield from super().send(_events.ResponseData(self.stream_id, body))
        yield from super().send(_events.ResponseEndOfMessage(self.stream_id))

    def refuse_endless_input(self) -> CommandGenerator[None]:
        """mitmproxy buffers a head, or whatever is sent ahead of a reply, without limit."""
        if len(self.buf) > (MAX_PIPELINED_BYTES if self.request else MAX_HEAD_BYTES):
            if not self.request:
                yield commands.SendData(self.conn, _http1.make_error_response(431))
            yield commands.CloseConnection(self.conn)


class Stream(core.HttpStream):
    """One request and its reply. It tells the gate on the engine's connection where they stand."""

    def __init__(self, context: Context, stream_id: int, connection: "Connection") -> None:
        super().__init__(context, stream_id)
        self._connection = connection
        self._must_stream = False

    def make_server_connection(self) -> CommandGenerator[bool]:
        connected = yield from super().make_server_connection()
        if connected and (gate := self._connection.gates.get(self.context.server)):
            gate.expect_reply()
        return connected

    def state_consume_request_body(self, event: events.Event) -> CommandGenerator[None]:
        if self._must_stream:
            yield from self.stop_gathering()
            yield from self.client_state(event)
            return
        yield from super().state_consume_request_body(event)
        self.flow.request.raw_content = None  # Once it is sent, only the capture may keep it.
        if (size := len(self.request_body_buf)) > SMALL_BODY_BYTES:
            self._connection.run_hook("request_grew", self.flow, size, self._start_streaming)

    def stop_gathering(self) -> CommandGenerator[None]:
        yield from self.start_request_stream()
        gathered = _events.RequestData(self.stream_id, bytes(self.request_body_buf))
        self.request_body_buf.clear()
        yield from self.client_state(gathered)

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        if not isinstance(event, StopGathering):
            return super()._handle_event(event)
        is_gathering = self._must_stream and self.client_state == self.state_consume_request_body
        return self.stop_gathering() if is_gathering else self.state_errored(event)

    def _start_streaming(self, callback: StreamCallback) -> None:
        if not self._must_stream and self.flow.live:
            self.flow.request.stream, self._must_stream = callback, True
            self._connection.handle_soon(StopGathering())

    def state_wait_for_response_headers(self, event: _events.ResponseHeaders) -> CommandGenerator[None]:
        gate = self._connection.gates[self.context.server]
        chunked = not event.end_stream and expected_http_body_size(self.flow.request, event.response) is None
        yield from super().state_wait_for_response_headers(event)
        # Commands are carried out as they are yielded, so by now the head is on its way to the client.
        streaming = self.server_state == self.state_stream_response_body
        callback = event.response.stream
        gate.release(chunked and streaming, callback if callable(callback) else None)

    def send_response(self, already_streamed: bool = False) -> CommandGenerator[None]:
        """To mitmproxy a reset is a clean end, if the reply is one that ends with its connection."""
        gate = self._connection.gates.get(self.context.server)
        if gate and gate.was_reset and expected_http_body_size(self.flow.request, self.flow.response) == -1:
            code = _events.ErrorCode.GENERIC_SERVER_ERROR
            self._connection.reset_on_close()
            yield from self.handle_protocol_error(
                _events.ResponseProtocolError(self.stream_id, "reset", code)
            )
        else:
            yield from super().send_response(already_streamed)


class Layer(core.HttpLayer):
    """The top layer of a client's connection."""

    def __init__(self, context: Context, connection: "Connection") -> None:
        super().__init__(context, core.HTTPMode.transparent)
        self._connection = connection
        self._stream: Stream | None = None
        self._finished: list[layer.Layer] = []
        self.front = self.connections[context.client] = Front(context.fork())

    def _handle_event(self, event: events.Event) -> CommandGenerator[None]:
        """Hooks run in place. As tasks, each would wait a turn of the loop behind every open stream."""
        if isinstance(event, events.Start):  # mitmproxy would build a second front, and throw it away.
            yield from self.event_to_child(self.front, event)
            return
        pending = deque([event])
        while pending:
            hooks: list[Any] = []
            for command in self._route(pending.popleft()):
                if isinstance(command, commands.StartHook):
                    hooks.append(command)
                else:
                    yield command
            for hook in hooks:
                self._connection.run_hook(hook.name, hook.flow)
                pending.append(events.HookCompleted(hook))
        yield from self.front.refuse_endless_input()
        if self._stream and not self.streams:
            self._finished.append(self._stream)
            self._stream = None
        while self._finished:
            _dismantle(self._finished.pop())

    def _route(self, event: events.Event) -> CommandGenerator[None]:
        if not isinstance(event, StopGathering):
            yield from super()._handle_event(event)
        elif self._stream and self.streams:
            yield from self.event_to_child(self._stream, event)

    def dismantle(self) -> None:
        for part in (*self.streams.values(), *self.connections.values(), self):
            _dismantle(part)

    def make_stream(self, stream_id: int) -> CommandGenerator[None]:
        self._stream = Stream(self.context.fork(), stream_id, self._connection)
        self.streams = {stream_id: self._stream}  # HTTP/1 has one at a time.
        return self.event_to_child(self._stream, events.Start())

    def get_connection(self, event: core.GetHttpConnection, *, reuse: bool = True) -> CommandGenerator[None]:
        """Reuse only a connection that the engine is not about to close, and forget the dead ones.

        A request that meets a closing connection cannot be sent again, since the engine may have it.
        mitmproxy would remember each old connection for good, and answer 502 ever after a failed one.
        """
        idle_limit_s = self._connection.settings.upstream_idle_seconds
        for server in [known for known in self.connections if isinstance(known, Server)]:
            gate = self._connection.gates.get(server)
            if server.timestamp_end or server.error:
                self._finished.append(self.connections.pop(server))
                self._connection.forget(server)
            elif gate and server.connected and not gate.may_reuse(idle_limit_s):
                yield commands.CloseConnection(server)
        yield from super().get_connection(event, reuse=reuse)


def _dismantle(finished: layer.Layer) -> None:
    """Layers are knots of reference cycles, so they would wait for the collector, raw text and all.

    Its full runs stall every stream, for a quarter of a second when there is much to collect.
    """
    if child := getattr(finished, "child_layer", None):
        _dismantle(child)
    vars(finished).clear()
