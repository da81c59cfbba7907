"""One captured request in the proxy: copying it and its reply, and asking the engine for its usage."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from mitmproxy import http

from tracetap_addons.capture import Capture
from tracetap_addons.reply_filter import ReplyFilter
from tracetap_addons.request_edit import MAX_ASK_BYTES, edit_body
from tracetap_capture.engines.asks import NO_ASKS, Asks
from tracetap_capture.exchange import Ending

# The key in `flow.metadata` for the seconds that the engine was held back for a slow client.
CLIENT_STALL = "tracetap.client_stall_s"
PLAIN_EVENTS = "tracetap.plain_events"  # The key for a reply's `PlainEvents`.

# What a stream callback returns. For "nothing yet" it must be a list: b"" would end a chunked body.
type Forward = bytes | list[bytes]
# Makes mitmproxy forward what it has gathered of a request, and the rest as it comes, through the callback.
type StartStreaming = Callable[[Callable[[bytes], Forward]], None]


@dataclass(frozen=True, slots=True)
class PlainEvents:
    """Which chunks of a reply `tracetap run` may forward without calling the reply's stream callback."""

    are_allowed: Callable[[], bool]  # asked after each call of the callback
    chunk_end: bytes  # Such a chunk ends with this,
    needs_callback: Callable[[bytes], object] | None  # and this is false for it.
    take: Callable[
        [list[bytes], list[float]], None
    ]  # gets their payloads later, with `time.monotonic()` times


def _refuse_compression(request: http.Request) -> None:
    """Ask for an uncompressed reply, since the usage event cannot be removed from a compressed one."""
    if "accept-encoding" in request.headers:
        request.headers["accept-encoding"] = "identity"


class CapturedFlow:
    """Only `raw_content` is ever read: `content` would inflate a compressed body on the event loop.

    The stream callbacks never raise, since mitmproxy would drop the data in hand.
    """

    def __init__(self, capture: Capture, asks: Asks, on_bug: Callable[[str, Exception], None]) -> None:
        self.capture = capture
        self.usage_leaked = False  # We asked, and the reply came in a form that cannot be filtered.
        self._asks = asks  # what this engine reports only when asked
        self._asked = NO_ASKS  # what was really added to this request
        self._on_bug = on_bug
        self._reply_filter: ReplyFilter | None = None

    def request_began(self, request: http.Request, headers: dict[str, str]) -> None:
        """Buffer a small body whole, so that it can be edited, and is recorded even if the engine is down."""
        self.capture.exchange.request_headers = headers
        if (header := self._asks.header) and header.name not in headers:
            request.headers[header.name] = header.value
            self._asked = Asks(header=header)
            _refuse_compression(request)
        length = headers.get("content-length", "")
        if length.isdecimal():
            gather = self.capture.expect_request(int(length)) and int(length) <= MAX_ASK_BYTES
        else:
            gather = self._asks != NO_ASKS
        if not gather:
            request.stream = self._pass_request

    def request_grew(self, size: int, start_streaming: StartStreaming) -> None:
        stop_gathering = partial(start_streaming, self._pass_request)
        self.capture.hold_gathered(size, stop_gathering)
        if size > MAX_ASK_BYTES:
            stop_gathering()

    def request_ended(self, request: http.Request) -> None:
        if body := request.raw_content:
            if asking := self._ask(body):
                request.raw_content = asking
                if "content-length" in request.headers:
                    request.headers["content-length"] = str(len(asking))
                _refuse_compression(request)
            # Keep only the edited body. The record is the same, and keeping both would double the memory.
            self.capture.set_request(asking or body)
        self.capture.end_request()
        self.capture.exchange.sent_s = self.capture.elapsed_s()

    def reply_began(self, request: http.Request, reply: http.Response, headers: dict[str, str]) -> None:
        exchange = self.capture.exchange
        exchange.status = reply.status_code
        exchange.reply_headers = headers
        if self._asked != NO_ASKS:
            self._start_hiding(request, reply, headers)
        reply.stream = self._pass_reply

    def plain_events(self, is_ready: Callable[[], bool]) -> PlainEvents:
        reply_filter = self._reply_filter
        if not reply_filter:
            return PlainEvents(is_ready, b"\r\n", None, self._take_events)
        return PlainEvents(
            lambda: reply_filter.is_between_events and is_ready(),
            b"\n\n\r\n",
            reply_filter.may_hide,
            self._take_events,
        )

    def _start_hiding(self, request: http.Request, reply: http.Response, headers: dict[str, str]) -> None:
        for name in self._asked.header.reply_headers if self._asked.header else ():
            reply.headers.pop(name, None)
        succeeded = reply.status_code < 300
        declares_stream = "text/event-stream" in headers.get("content-type", "").lower()
        has_answers = declares_stream or (succeeded and bool(self._asked.fields))
        # Gateways drop or change a stream's content type, so any reply of unknown length may be a stream.
        if not has_answers and ("content-length" in headers or not succeeded):
            return
        if headers.get("content-encoding", "identity").lower() != "identity":
            self.usage_leaked = has_answers
            return
        self._reply_filter = ReplyFilter(self._asked)
        if "content-length" in headers:
            del reply.headers["content-length"]
            if request.is_http11:
                reply.headers["transfer-encoding"] = "chunked"

    def end(self, flow: http.HTTPFlow, ending: Ending) -> None:
        exchange, connected_at = self.capture.exchange, flow.server_conn.timestamp_tcp_setup
        if connected_at is None:
            exchange.sent_s = None
        elif exchange.sent_s is not None:  # A body that was taken whole waited for the connection.
            exchange.sent_s = max(exchange.sent_s, connected_at - exchange.arrived_at)
        if ending == "engine_unreachable":
            exchange.status = 502  # what the client gets
        exchange.client_stall_s = flow.metadata.get(CLIENT_STALL)
        self.capture.submit(ending)

    def _ask(self, body: bytes) -> bytes | None:
        if self._asks == NO_ASKS or not self.capture.is_open or len(body) > MAX_ASK_BYTES:
            return None
        edited, asked = edit_body(body, self._asks)
        if edited is body:
            return None
        self._asked = replace(asked, header=self._asked.header)
        return edited

    def _pass_request(self, data: bytes) -> Forward:
        """Called with each piece of the body, and with b"" at its end."""
        try:
            self.capture.add_request(data)
        except Exception as error:
            self._give_up("request_data", error)
        return data or []

    def _pass_reply(self, data: bytes) -> Forward:
        """Called with each piece of the body, and with b"" at its end."""
        reply_filter = self._reply_filter
        if not data:
            return self._end_reply(reply_filter) if reply_filter else []
        try:
            self.capture.add_reply(data)
        except Exception as error:
            self._give_up("reply_data", error)
        if not reply_filter:
            return data
        held = reply_filter.held
        try:
            return reply_filter.feed(data) or []
        except Exception as error:
            self._reply_filter = None
            self._on_bug("hide_usage", error)
            return held + data

    def _take_events(self, payloads: list[bytes], times_s: list[float]) -> None:
        try:
            self.capture.add_replies(payloads, times_s)
        except Exception as error:
            self._give_up("reply_data", error)

    def _end_reply(self, reply_filter: ReplyFilter) -> Forward:
        try:
            return reply_filter.finish() or []
        except Exception as error:
            self._on_bug("hide_usage", error)
            return reply_filter.held or []

    def _give_up(self, place: str, error: Exception) -> None:
        self._on_bug(place, error)
        self.capture.lose("bug")
