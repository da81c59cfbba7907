"""The mitmproxy addon: it gives each request a trace id, and hands captured exchanges to the recorder.

It uses mitmproxy's public hooks only, so it also works in a user's own mitmdump.
"""

import functools
from collections.abc import Callable

from mitmproxy import http

from tracetap_addons.capture import Capture
from tracetap_addons.captured_flow import CapturedFlow
from tracetap_addons.link import RecorderLink
from tracetap_addons.trace_ids import TRACE_HEADER, Trace, new_span_id, trace_of
from tracetap_addons.usage import can_ask
from tracetap_capture.exchange import Ending, Exchange
from tracetap_capture.logs import complain
from tracetap_capture.settings import Settings
from tracetap_record.errors import describe_bug
from tracetap_record.routes import is_captured

# The key in `flow.metadata` for an `Ending` that the proxy itself caused.
CUT_BY = "tracetap.cut_by"

type Hook = Callable[["Tap", http.HTTPFlow], None]


def _catch_errors(hook: Hook) -> Hook:
    """A bug in a hook costs that request's capture, and nothing else."""

    @functools.wraps(hook)
    def guarded(tap: "Tap", flow: http.HTTPFlow) -> None:
        try:
            hook(tap, flow)
        except Exception as error:
            tap.report_bug(hook.__name__, error)
            if passage := tap.passages.get(flow.id):
                passage.capture.lose("bug")

    return guarded


class Tap:
    def __init__(self, settings: Settings, link: RecorderLink) -> None:
        self.passages: dict[str, CapturedFlow] = {}  # by flow id
        self._settings = settings
        self._link = link
        self._ask_usage = settings.ask_usage

    @_catch_errors
    def requestheaders(self, flow: http.HTTPFlow) -> None:
        request = flow.request
        trace = trace_of(request.headers.get(TRACE_HEADER, ""), request.headers.get("traceparent", ""))
        request.headers[TRACE_HEADER] = trace.trace_id
        # `request.path` keeps stray bytes as lone surrogates, which no record can hold.
        path, _, query = request.data.path.decode(errors="replace").partition("?")
        if flow.error or not is_captured(request.method, path):
            request.stream = True
        elif self._link.capturing:
            self._begin(flow, path, query, trace)
        else:
            request.stream = True
            self._link.begin()
            self._link.leave_out("capture_off")

    @_catch_errors
    def request(self, flow: http.HTTPFlow) -> None:
        if passage := self.passages.get(flow.id):
            passage.request_ended(flow.request)

    @_catch_errors
    def responseheaders(self, flow: http.HTTPFlow) -> None:
        assert flow.response
        flow.response.stream = True
        if trace_id := flow.request.headers.get(TRACE_HEADER):
            flow.response.headers[TRACE_HEADER] = trace_id
        if passage := self.passages.get(flow.id):
            passage.reply_began(flow.request, flow.response)
            if passage.usage_leaked:
                self._ask_usage = False
                complain("The upstream compresses event streams: no longer asking it for usage.")

    def response(self, flow: http.HTTPFlow) -> None:
        self._end(flow)
        self.passages.pop(flow.id, None)

    error = response  # Exactly one of the two fires.

    def end_all(self) -> None:
        """Record what is still in flight as cut by the shutdown."""
        while self.passages:
            self.passages.popitem()[1].capture.submit("shutdown")

    def report_bug(self, place: str, error: Exception) -> None:
        self._link.count_bug(place)
        complain(f"A bug in {place}, which traffic survived: {describe_bug(error)}")

    def _begin(self, flow: http.HTTPFlow, path: str, query: str, trace: Trace) -> None:
        request, limit_bytes = flow.request, self._settings.max_body_bytes
        exchange = Exchange(
            arrived_at=request.timestamp_start,
            trace_id=trace.trace_id,
            otel_trace_id=trace.otel_trace_id,
            parent_span_id=trace.parent_span_id,
            span_id=new_span_id() if self._settings.otlp_listen else None,
            path=path,
            query=query,
            arrival_order=self._link.begin(),
        )
        may_ask = self._ask_usage and self._link.ask_usage and can_ask(path)
        passage = CapturedFlow(Capture(exchange, self._link, limit_bytes), may_ask, self.report_bug)
        self.passages[flow.id] = passage
        passage.request_began(request, limit_bytes)
        if exchange.span_id:
            request.headers["traceparent"] = trace.traceparent(exchange.span_id)

    @_catch_errors
    def _end(self, flow: http.HTTPFlow) -> None:
        if passage := self.passages.get(flow.id):
            # A finished flow waits for the cycle collector, and must not keep the text that long.
            flow.request.stream = True
            if flow.response:
                flow.response.stream = True
            passage.end(flow, _ending(flow))


def _ending(flow: http.HTTPFlow) -> Ending:
    """Told from the flow's state. The error's message can quote the body, so it goes no further."""
    if flow.error is None:
        return "complete"
    cut_by: Ending | None = flow.metadata.get(CUT_BY)
    if cut_by:
        return cut_by
    if not flow.client_conn.connected or flow.error.msg.startswith("stream reset by client"):
        return "client_left"
    return "engine_broke" if flow.response else "engine_unreachable"
