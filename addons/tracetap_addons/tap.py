"""The mitmproxy addon: it gives each request a trace id, and hands captured exchanges to the recorder.

It needs only mitmproxy's public hooks, so it also works in a user's own mitmdump. `tracetap run` adds one
hook, `request_grew`.
"""

import functools
import time
from collections.abc import Callable
from typing import Any, Concatenate

from mitmproxy import http

from tracetap_addons.capture import Capture
from tracetap_addons.captured_flow import PLAIN_EVENTS, CapturedFlow, Forward, StartStreaming
from tracetap_addons.headers import header_dict, set_header
from tracetap_addons.link import Link
from tracetap_addons.request_edit import can_ask
from tracetap_addons.trace_ids import TRACE_HEADER, Trace, new_span_id, trace_of
from tracetap_addons.traffic_metrics import OpenRequest
from tracetap_addons.uncaptured import UncapturedRoutes
from tracetap_capture.engines.asks import NO_ASKS
from tracetap_capture.exchange import Ending, Exchange
from tracetap_capture.logs import log_repeated_error
from tracetap_record.errors import describe_bug
from tracetap_record.routes import is_captured

# The key in `flow.metadata` for the `Ending` of a failed flow. Only `tracetap run` sets it.
CUT_BY = "tracetap.cut_by"
_TRACE_ID = "tracetap.trace_id"

type Hook[**P] = Callable[Concatenate["Tap", http.HTTPFlow, P], None]


def _catch_errors[**P](hook: Hook[P]) -> Hook[P]:
    """Catch a hook's exceptions, so that a bug loses only that request's capture."""

    @functools.wraps(hook)
    def guarded(tap: "Tap", flow: http.HTTPFlow, /, *args: P.args, **kwargs: P.kwargs) -> None:
        try:
            hook(tap, flow, *args, **kwargs)
        except Exception as error:
            tap.report_bug(hook.__name__, error)
            if captured := tap.captured.get(flow.id):
                captured.capture.lose("bug")

    return guarded


class Tap:
    def __init__(self, link: Link) -> None:
        self.captured: dict[str, CapturedFlow] = {}  # by flow id
        self._link, self._traffic = link, link.traffic
        self._engine_compresses = False
        self._uncaptured = UncapturedRoutes()

    @_catch_errors
    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request, headers = flow.request, header_dict(flow.request)
        trace = trace_of(headers.get(TRACE_HEADER, ""), headers.get("traceparent", ""))
        headers[TRACE_HEADER] = flow.metadata[_TRACE_ID] = trace.trace_id
        set_header(request, TRACE_HEADER, trace.trace_id)
        # `request.path` keeps stray bytes as lone surrogates, which no record can hold.
        path, _, query = request.data.path.decode(errors="replace").partition("?")
        if flow.error or not is_captured(request.method, path):
            request.stream = True
            return
        self._traffic.open[flow.id] = watched = OpenRequest(time.monotonic())
        if self._link.settings.capture:
            self._begin(flow, headers, path, query, trace)
        else:
            request.stream = True
            self._link.begin()
            self._link.leave_out("capture_off")
        if request.stream:
            request.stream = _watching(request.stream, watched.see_request)

    @_catch_errors
    def request_grew(self, flow: http.HTTPFlow, size: int, start_streaming: StartStreaming) -> None:
        """mitmproxy has gathered `size` bytes of a request that has not ended."""
        if captured := self.captured.get(flow.id):
            see = self._traffic.open[flow.id].see_request
            captured.request_grew(size, lambda callback: start_streaming(_watching(callback, see)))

    @_catch_errors
    def request(self, flow: http.HTTPFlow) -> None:
        if watched := self._traffic.open.get(flow.id):
            watched.see_request(flow.request.raw_content or b"")
        if captured := self.captured.get(flow.id):
            captured.request_ended(flow.request)

    @_catch_errors
    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        flow.response.stream = True
        if trace_id := flow.metadata.get(_TRACE_ID):
            set_header(flow.response, TRACE_HEADER, trace_id)
        headers = header_dict(flow.response)
        if captured := self.captured.get(flow.id):
            captured.reply_began(flow.request, flow.response, headers)
            if captured.usage_leaked:
                self._engine_compresses = True
                log_repeated_error("The upstream compresses event streams: no longer asking it for usage.")
        else:
            self._count_uncaptured(flow.request, flow.response.status_code)
        if watched := self._traffic.open.get(flow.id):
            watched.see_reply_head(flow.response.status_code, headers)
            if watched.is_stream:
                flow.response.stream = _watching(flow.response.stream, watched.see_reply)
                if captured:
                    flow.metadata[PLAIN_EVENTS] = captured.plain_events(
                        lambda: watched.first_token_s is not None
                    )

    def response(self, flow: http.HTTPFlow) -> None:
        self._end(flow)
        self.captured.pop(flow.id, None)

    error = response  # Exactly one of the two fires.

    def end_all(self) -> None:
        """Record what is still in flight as cut by the shutdown."""
        while self.captured:
            self.captured.popitem()[1].capture.submit("shutdown")

    def report_bug(self, place: str, error: Exception) -> None:
        self._link.count_bug(place)
        log_repeated_error(f"A bug in {place}. Traffic is not affected: {describe_bug(error)}")

    def _count_uncaptured(self, request: http.Request, status: int) -> None:
        path = request.data.path.decode(errors="replace").partition("?")[0]
        if route := self._uncaptured.name(request.method, path, status):
            self._link.count_uncaptured(route)

    def _begin(
        self, flow: http.HTTPFlow, headers: dict[str, str], path: str, query: str, trace: Trace
    ) -> None:
        request, settings = flow.request, self._link.settings
        exchange = Exchange(
            arrived_at=request.timestamp_start,
            trace_id=trace.trace_id,
            otel_trace_id=trace.otel_trace_id,
            parent_span_id=trace.parent_span_id,
            span_id=new_span_id() if settings.otlp_listen else None,
            path=path,
            query=query,
            arrival_order=self._link.begin(),
        )
        may_ask = settings.ask_usage and not self._engine_compresses and can_ask(path)
        asks = self._link.asks if may_ask else NO_ASKS
        captured = CapturedFlow(Capture(exchange, self._link), asks, self.report_bug)
        self.captured[flow.id] = captured
        captured.request_began(request, headers)
        if exchange.span_id:
            request.headers["traceparent"] = trace.traceparent(exchange.span_id)

    @_catch_errors
    def _end(self, flow: http.HTTPFlow) -> None:
        if watched := self._traffic.open.pop(flow.id, None):
            self._traffic.end(watched, _ending(flow))
        if captured := self.captured.get(flow.id):
            # mitmdump keeps a finished flow until the cycle collector runs. Free the text now.
            flow.metadata.pop(PLAIN_EVENTS, None)
            flow.request.stream = True
            if flow.response:
                flow.response.stream = True
            captured.end(flow, _ending(flow))


def _watching(stream: Any, see: Callable[[bytes], bool]) -> Callable[[bytes], Forward]:
    """Wrap a message's `stream`, True or a callback, so that `see` gets the body until it returns True."""
    forward: Callable[[bytes], Forward] = stream if callable(stream) else lambda data: data or []
    has_seen_enough = False

    def watching(data: bytes) -> Forward:
        nonlocal has_seen_enough
        if not has_seen_enough:
            has_seen_enough = see(data)
        return forward(data)

    return watching


def _ending(flow: http.HTTPFlow) -> Ending:
    """How the flow ended. Only its state is used, since mitmproxy's error message can quote the body."""
    if flow.error is None:
        return "complete"
    cut_by: Ending | None = flow.metadata.get(CUT_BY)
    if cut_by:
        return cut_by
    if not flow.client_conn.connected or flow.error.msg.startswith("stream reset by client"):
        return "client_left"
    return "engine_broke" if flow.response else "engine_unreachable"
