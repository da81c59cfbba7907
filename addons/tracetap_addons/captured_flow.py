"""One captured request in the proxy: copying it and its reply, asking for usage and hiding the answer."""

from collections.abc import Callable
from functools import partial

from mitmproxy import http

from tracetap_addons.capture import Capture
from tracetap_addons.usage import MAX_ASK_BYTES, UsageHider, with_usage_asked
from tracetap_capture.exchange import Ending

# The key in `flow.metadata` for the seconds that the engine was held back for a slow client.
CLIENT_STALL = "tracetap.client_stall_s"

# What a stream callback returns. For "nothing yet" it must be a list: b"" would end a chunked body.
type Forward = bytes | list[bytes]
# Makes mitmproxy forward what it has gathered of a request, and the rest as it comes, through the callback.
type StartStreaming = Callable[[Callable[[bytes], Forward]], None]


def _header_dict(headers: http.Headers) -> dict[str, str]:
    return {
        name.decode("latin-1").lower(): value.decode("utf-8", "replace") for name, value in headers.fields
    }


class CapturedFlow:
    """Only `raw_content` is ever read: `content` would inflate a compressed body on the event loop.

    The stream callbacks never raise, since mitmproxy would drop the data in hand.
    """

    def __init__(self, capture: Capture, may_ask: bool, on_bug: Callable[[str, Exception], None]) -> None:
        self.capture = capture
        self.usage_leaked = False  # We asked, and the reply came in a form that cannot be filtered.
        self._may_ask = may_ask
        self._on_bug = on_bug
        self._hider: UsageHider | None = None

    def request_began(self, request: http.Request) -> None:
        """Gather a modest body whole, so that it can be edited, and is recorded if the engine is down."""
        self.capture.exchange.request_headers = headers = _header_dict(request.headers)
        length = headers.get("content-length", "")
        if length.isdecimal():
            gather = self.capture.expect_request(int(length)) and int(length) <= MAX_ASK_BYTES
        else:
            gather = self._may_ask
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
                if "accept-encoding" in request.headers:  # No event can be cut out of a compressed stream.
                    request.headers["accept-encoding"] = "identity"
            # The edit changes nothing that is recorded, and keeping the original would double the memory.
            self.capture.set_request(asking or body)
        self.capture.end_request()
        self.capture.exchange.sent_s = self.capture.elapsed_s()

    def reply_began(self, request: http.Request, reply: http.Response) -> None:
        exchange = self.capture.exchange
        exchange.status = reply.status_code
        exchange.reply_headers = headers = _header_dict(reply.headers)
        declares_stream = "text/event-stream" in headers.get("content-type", "").lower()
        # Gateways drop or change a stream's content type, so any reply of unknown length may be a stream.
        if not declares_stream and ("content-length" in headers or reply.status_code >= 300):
            self._hider = None
        elif self._hider and headers.get("content-encoding", "identity").lower() != "identity":
            self._hider, self.usage_leaked = None, declares_stream
        elif self._hider and "content-length" in headers:  # from a gateway that buffers
            del reply.headers["content-length"]
            if request.is_http11:
                reply.headers["transfer-encoding"] = "chunked"
        reply.stream = self._pass_reply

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
        if not self._may_ask or not self.capture.is_open or len(body) > MAX_ASK_BYTES:
            return None
        if asking := with_usage_asked(body):
            self._hider = UsageHider()
        return asking

    def _pass_request(self, data: bytes) -> Forward:
        """Called with each piece of the body, and with b"" at its end."""
        try:
            self.capture.add_request(data)
        except Exception as error:
            self._give_up("request_data", error)
        return data or []

    def _pass_reply(self, data: bytes) -> Forward:
        """Called with each piece of the body, and with b"" at its end."""
        hider = self._hider
        if not data:
            return (hider and hider.held) or []
        try:
            self.capture.add_reply(data)
        except Exception as error:
            self._give_up("reply_data", error)
        if not hider:
            return data
        held = hider.held
        try:
            return hider.feed(data) or []
        except Exception as error:
            self._hider = None
            self._on_bug("hide_usage", error)
            return held + data

    def _give_up(self, place: str, error: Exception) -> None:
        self._on_bug(place, error)
        self.capture.lose("bug")
