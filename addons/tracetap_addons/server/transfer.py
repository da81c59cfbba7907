"""One request on its way to the engine, and its reply on the way back.

Invariants:
- Addons get mitmproxy's hooks in mitmproxy's order, and exactly one of `response` and `error`.
- A request is sent at most once.
- A reply is always streamed, and one that was cut never looks complete to the client.
- Neither side is read while the other cannot take more, so memory does not depend on a body's size.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from mitmproxy import http
from mitmproxy.flow import Error

from tracetap_addons.captured_flow import CLIENT_STALL, PLAIN_EVENTS, PlainEvents
from tracetap_addons.server.bodies import LAST_CHUNK, Body, ChunkedBody, UnframedBody, chunk
from tracetap_addons.server.fast_path import EventFastPath
from tracetap_addons.server.heads import (
    CONTINUE,
    Framing,
    HeadReader,
    error_reply,
    read_reply,
    reply_head,
    request_head,
)
from tracetap_addons.server.peer import Peer
from tracetap_addons.server.upstream import EngineConnection
from tracetap_addons.tap import CUT_BY
from tracetap_addons.trace_ids import TRACE_HEADER
from tracetap_capture.exchange import Ending

# A request up to this size is buffered outside the budget, and sent in one write with its head.
SMALL_BODY_BYTES = 64 * 2**10

type StreamCallback = Callable[[bytes], Iterable[bytes] | bytes]


class Owner(Protocol):
    """The client's connection, as a transfer sees it."""

    def run_hook(self, name: str, flow: http.HTTPFlow, *args: object) -> None: ...
    def take_idle_engine(self) -> EngineConnection | None: ...
    async def connect(self) -> EngineConnection | None: ...
    def hold_pipelined(self, data: bytes) -> None: ...
    def transfer_ended(self, idle_engine: EngineConnection | None) -> None: ...


class Transfer:
    def __init__(self, owner: Owner, client: Peer, flow: http.HTTPFlow) -> None:
        self.flow = flow
        self.engine: EngineConnection | None = None
        self._owner, self._client = owner, client
        self._framing = Framing(flow.request)
        self._keeps_alive = self._framing.keeps_alive
        self._request_body = self._framing.request_body()
        self._unsent: list[bytes] = []  # of the request's body
        self._unsent_bytes = 0
        self._is_streaming = False  # The request is forwarded as it arrives, and not gathered first.
        self._connecting: asyncio.Task[None] | None = None
        self._reply_head = HeadReader()
        self._reply_body: Body | None = None
        self._callback: StreamCallback | None = None
        self._fast_path: EventFastPath | None = None
        self._sends_chunks = self._ends_by_closing = self._engine_keeps_alive = False
        self._stalled_since_s: float | None = None
        self._is_answered = False  # Only the rest of the upload, which is thrown away, may be left.

    def start(self, data: bytes) -> None:
        """`data` is what came after the request's head."""
        request = self.flow.request
        self._client.listen(self._from_client, self._client_left, self._throttle)
        self._owner.run_hook("requestheaders", self.flow)
        if self._framing.expects_continue:
            del request.headers["expect"]
            self._client.write(CONTINUE)
        if request.stream and not self._request_body.over:
            self._is_streaming = True
            self._get_engine()
        self._from_client(data)

    def cut(self, ending: Ending) -> None:
        """Break off both connections."""
        self._end(ending)
        self._client.abort(reset=True)
        self._owner.transfer_ended(None)

    # From the client to the engine

    def _from_client(self, data: bytes) -> None:
        body = self._request_body
        if (payload := body.feed(data)) and not self._is_answered:
            self._unsent.append(payload)
            self._unsent_bytes += len(payload)
        if body.broken:
            self._client_left()
            return
        if body.over:
            self._client.on_data = self._owner.hold_pipelined
            self._owner.hold_pipelined(body.rest)
        if self._is_answered:
            self._finish()
        elif self._is_streaming:
            self._send_streamed()
        elif body.over:
            self.flow.request.raw_content, self._unsent = b"".join(self._unsent), []
            self._owner.run_hook("request", self.flow)
            self._get_engine()
        elif self._unsent_bytes > SMALL_BODY_BYTES:
            self._owner.run_hook("request_grew", self.flow, self._unsent_bytes, self._start_streaming)

    def _start_streaming(self, callback: StreamCallback) -> None:
        """An addon may call this from any hook, also from one of another flow."""
        if not (self._is_streaming or self._request_body.over or self._is_answered):
            self.flow.request.stream, self._is_streaming = callback, True
            self._connecting = asyncio.create_task(self._connect())
            self._throttle()

    def _get_engine(self) -> None:
        if engine := self._owner.take_idle_engine():
            self._use_engine(engine)
        else:
            self._connecting = asyncio.create_task(self._connect())
            self._throttle()

    async def _connect(self) -> None:
        engine = self._owner.take_idle_engine() or await self._owner.connect()
        self._connecting = None
        if engine and engine.is_open:
            self._use_engine(engine)
        else:
            self._engine_failed()

    def _use_engine(self, engine: EngineConnection) -> None:
        request = self.flow.request
        self.engine, self.flow.server_conn = engine, engine.info
        engine.listen(self._read_reply_head, self._engine_closed, self._throttle)
        if self._is_streaming:
            engine.write(request_head(request))
            if self._unsent or self._request_body.over:
                self._send_streamed()
        else:
            body, request.raw_content = request.raw_content or b"", None  # Only a capture may keep it now.
            if self._framing.is_chunked:
                body = chunk(body) + LAST_CHUNK
            if len(body) > SMALL_BODY_BYTES:
                engine.write(request_head(request))
                engine.write(body)
            else:
                engine.write(request_head(request) + body)
        self._throttle()

    def _send_streamed(self) -> None:
        if not self.engine:
            return
        data, self._unsent = b"".join(self._unsent), []
        is_over = self._request_body.over
        if callable(callback := self.flow.request.stream):
            data = (data and _joined(callback(data))) + (_joined(callback(b"")) if is_over else b"")
        if self._framing.is_chunked:
            data = chunk(data) + (LAST_CHUNK if is_over else b"")
        self.engine.write(data)
        if is_over:
            self._owner.run_hook("request", self.flow)

    def _client_left(self) -> None:
        self._end("client_left")
        self._client.close()
        self._owner.transfer_ended(None)

    # From the engine to the client

    def _read_reply_head(self, data: bytes) -> None:
        try:
            while found := self._reply_head.feed(data):
                reply, data = read_reply(found[0]), found[1]
                if reply.data.status_code >= 200 or reply.data.status_code == 101:  # Others are interim.
                    break
            else:
                return
        except ValueError:
            self._engine_failed()
        else:
            self._begin_reply(reply, data)

    def _begin_reply(self, reply: http.Response, data: bytes) -> None:
        assert self.engine
        flow, framing = self.flow, Framing(reply)
        self._reply_body = body = framing.reply_body(flow.request, reply)
        self._engine_keeps_alive = framing.keeps_alive and not isinstance(body, UnframedBody)
        flow.response = reply
        self._owner.run_hook("responseheaders", flow)
        framing = Framing(reply)  # An addon may have changed it.
        self._callback = reply.stream if callable(reply.stream) else None
        self._sends_chunks = framing.is_chunked and not body.over
        self._ends_by_closing = not (body.over or framing.is_chunked or framing.length is not None)
        self._keeps_alive &= framing.keeps_alive and not self._ends_by_closing
        if reply.data.status_code == 101:
            self._switch_protocols(reply, data)
        else:
            self.engine.on_data = self._relay
            self._relay(data, reply_head(reply))

    def _relay(self, data: bytes, head: bytes = b"") -> None:
        body = self._reply_body
        assert body
        if self._fast_path:
            self._fast_path.flush()
        payload = body.feed(data)
        if callback := self._callback:
            payload = (payload and _joined(callback(payload))) + (
                _joined(callback(b"")) if body.over else b""
            )
        if self._sends_chunks:
            payload = chunk(payload) + (LAST_CHUNK if body.over and not body.broken else b"")
        self._client.write(head + payload)
        if body.broken:
            self._engine_failed()
        elif body.over:
            self._engine_keeps_alive &= not body.rest
            self._finish(self._end("complete"))
        elif self.engine and self._sends_chunks and isinstance(body, ChunkedBody):
            self._choose_path(self.engine, body)

    def _choose_path(self, engine: Peer, body: ChunkedBody) -> None:
        events: PlainEvents | None = self.flow.metadata.get(PLAIN_EVENTS)
        if events and body.is_between_chunks and events.are_allowed():
            self._fast_path = self._fast_path or EventFastPath(engine, self._client, events)
            engine.deliver_to(self._fast_path)
        else:
            engine.deliver_to(engine)

    def _engine_closed(self) -> None:
        if body := self._reply_body:
            assert self.engine
            body.over, body.broken = True, self.engine.was_reset or not isinstance(body, UnframedBody)
            self._relay(b"")
        else:
            self._engine_failed()

    def _engine_failed(self) -> None:
        request = self.flow.request
        if self._reply_body:
            self._end("engine_broke")
            self._client.abort(reset=True) if self._ends_by_closing else self._client.close()
            self._owner.transfer_ended(None)
            return
        self._end("engine_unreachable")
        message, headers = "tracetap got no reply from the inference server.", request.headers
        head, body = error_reply(
            502, message, "engine_unreachable", {TRACE_HEADER: headers.get(TRACE_HEADER, "")}
        )
        self._client.write(head if request.method == "HEAD" else head + body)
        self._finish()

    def _switch_protocols(self, reply: http.Response, data: bytes) -> None:
        """Relay a WebSocket's bytes unread. Any other protocol ends the connection."""
        client, engine, flow = self._client, self.engine, self.flow
        assert engine
        client.write(reply_head(reply))
        upgrades = {message.headers.get("upgrade", "").lower() for message in (flow.request, reply)}
        if upgrades != {"websocket"}:
            self._keeps_alive = self._engine_keeps_alive = False
            self._finish(self._end("complete"))
            return

        def close_both() -> None:
            client.close()
            engine.close()
            self._owner.transfer_ended(None)

        def throttle() -> None:
            client.set_reading(not engine.is_backed_up)
            engine.set_reading(not client.is_backed_up)

        self._is_answered = True
        self._owner.run_hook("response", flow)
        client.listen(engine.write, close_both, throttle)
        engine.listen(client.write, close_both, throttle)
        client.write(data)

    # Both ways

    def _throttle(self) -> None:
        """Pause each side while the other is backed up.

        After its request, keep reading a client to see it leave.
        """
        engine, client = self.engine, self._client
        is_uploading = self._is_streaming and not (self._request_body.over or self._is_answered)
        client.set_reading(not (is_uploading and (engine is None or engine.is_backed_up)))
        if engine:
            engine.set_reading(not client.is_backed_up)
            if not client.is_backed_up:
                self._note_stall()
            elif self._stalled_since_s is None and not (self._reply_body and self._reply_body.over):
                self._stalled_since_s = time.monotonic()

    def _note_stall(self) -> None:
        if self._stalled_since_s is not None:
            metadata, stall_s = self.flow.metadata, time.monotonic() - self._stalled_since_s
            metadata[CLIENT_STALL], self._stalled_since_s = metadata.get(CLIENT_STALL, 0) + stall_s, None

    def _end(self, ending: Ending) -> EngineConnection | None:
        """Call the addons' last hook, once. Return the engine's connection if another request may use it."""
        engine, self.engine, flow = self.engine, None, self.flow
        is_reusable = ending == "complete" and self._engine_keeps_alive and self._framing.keeps_alive
        if engine and is_reusable and self._request_body.over and not engine.is_backed_up:
            engine.deliver_to(engine)
            engine.keep_idle(after_stream=isinstance(self._reply_body, ChunkedBody))
        elif engine:
            engine.abort()
            engine = None
        if self._connecting:
            self._connecting.cancel()
        if self._fast_path:
            self._fast_path.flush()
            self._fast_path = None
        if not self._is_answered:
            self._is_answered, self._unsent, flow.request.raw_content = True, [], None
            self._note_stall()
            if ending != "complete":
                flow.error, flow.metadata[CUT_BY] = Error(ending), ending
            self._owner.run_hook("response" if ending == "complete" else "error", flow)
        return engine

    def _finish(self, idle_engine: EngineConnection | None = None) -> None:
        """Close once the upload has ended too. Closing earlier could destroy a reply that is still unread."""
        if not self._request_body.over:
            self._throttle()
            if self._ends_by_closing:
                self._client.stop_writing()
            return
        if not self._keeps_alive:
            self._client.close()
        self._owner.transfer_ended(idle_engine)


def _joined(forward: Iterable[bytes] | bytes) -> bytes:
    return forward if isinstance(forward, bytes) else b"".join(forward)
