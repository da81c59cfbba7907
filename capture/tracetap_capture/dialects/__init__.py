"""The APIs that are captured, each read into the record's one shape.

A new dialect is a module with `read_request` and a `Reader`, a line in `_DIALECTS`, and its path in `routes`.
"""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from tracetap_capture.dialects import chat, completions, embeddings, messages, ollama, responses
from tracetap_capture.dialects.framing import Timed, inflate, ndjson_events, sse_events
from tracetap_capture.dialects.loose import Object, TooLargeError, UnreadableError, parse_object
from tracetap_capture.dialects.reply import Reader, error_message
from tracetap_capture.dialects.request import Request
from tracetap_capture.exchange import Exchange
from tracetap_record.keys import Keys
from tracetap_record.record import Completion, Failure
from tracetap_record.routes import api_of

__all__ = ["Reply", "Request", "parse_reply", "parse_request"]

_DIALECTS: dict[str | None, tuple[Callable[[Object, Keys], Request], type[Reader]]] = {
    "chat": (chat.read_request, chat.ChatReader),
    "completions": (completions.read_request, completions.CompletionsReader),
    "embeddings": (embeddings.read_request, embeddings.EmbeddingsReader),
    "messages": (messages.read_request, messages.MessagesReader),
    "ollama": (ollama.read_request, ollama.OllamaReader),
    "responses": (responses.read_request, responses.ResponsesReader),
}
_FRAMINGS = {"text/event-stream": sse_events, "application/x-ndjson": ndjson_events}
_BROKEN_ENDINGS = ("engine_unreachable", "engine_broke", "timeout")


@dataclass(slots=True, repr=False)
class Reply:
    completion: Completion = field(default_factory=Completion)
    error: Failure | None = None
    streamed: bool = False
    output_times_s: list[float] = field(default_factory=list)  # of the events that carried output
    extras: Object = field(default_factory=dict)  # the engine's own top-level fields, for its adapter
    flags: list[str] = field(default_factory=list)


def parse_request(exchange: Exchange, keys: Keys, limit_bytes: int) -> Request:
    if exchange.request_too_large:
        return Request(flags=["too_large"])
    read_request, _ = _DIALECTS[api_of(exchange.path)]
    try:
        encoding = exchange.request_headers.get("content-encoding")
        body = _joined(inflate([(0.0, exchange.request_body)], encoding, limit_bytes))
        return read_request(parse_object(body.removeprefix(BOM_UTF8)), keys)
    except UnreadableError as error:
        return Request(flags=["too_large" if isinstance(error, TooLargeError) else "bad_request"])


def parse_reply(exchange: Exchange, limit_bytes: int) -> Reply:
    reader = _DIALECTS[api_of(exchange.path)][1]()
    framing = _FRAMINGS.get(exchange.reply_headers.get("content-type", "").partition(";")[0].strip().lower())
    reply = Reply(streamed=framing is not None)
    try:
        if exchange.reply_too_large:
            raise TooLargeError
        chunks = zip(exchange.chunk_times_s, exchange.chunks, strict=True)
        body = inflate(chunks, exchange.reply_headers.get("content-encoding"), limit_bytes)
        if framing:
            _read_events(reader, framing(body), reply, exchange)
        elif (exchange.status or 0) >= 400:
            reader.error = _refusal(_joined(body))
        elif exchange.ending == "complete":
            reader.read_whole(parse_object(_joined(body)))
    except UnreadableError as error:
        reply.flags.append("too_large" if isinstance(error, TooLargeError) else "bad_reply")
    _conclude(reply, reader, exchange)
    return reply


def _joined(chunks: Iterable[Timed]) -> bytes:
    return b"".join(chunk for _, chunk in chunks)


def _read_events(reader: Reader, events: Iterable[Timed], reply: Reply, exchange: Exchange) -> None:
    unreadable, last_was_unreadable = 0, False
    for at_s, data in events:
        try:
            event = parse_object(data)
        except UnreadableError:
            last_was_unreadable = data.strip() not in (b"", b"[DONE]")
            unreadable += last_was_unreadable
            continue
        last_was_unreadable = False
        if reader.read_event(event):
            reply.output_times_s.append(at_s)
    # Half an event at the end of a cut stream is not the engine's nonsense.
    if unreadable > (last_was_unreadable and exchange.ending != "complete"):
        reply.flags.append("bad_reply")


def _refusal(body: bytes) -> str:
    try:
        return error_message(parse_object(body))
    except UnreadableError:
        return body.decode(errors="replace")


def _conclude(reply: Reply, reader: Reader, exchange: Exchange) -> None:
    """Decide how the request ended. What happened on the wire outranks what the events said."""
    first, *others = choices = [reader.answers[index].choice() for index in sorted(reader.answers) or [0]]
    unfinished = [choice for choice in choices if choice["finish_reason"] is None]
    if failure := _failure(reader, exchange, reply.streamed):
        reply.error = failure
        for choice in (first, *unfinished):
            choice["finish_reason"] = "error"
    elif exchange.ending != "complete" and unfinished:  # A client may hang up once it has read the finish.
        for choice in (first, *unfinished):
            choice["finish_reason"] = "abort"
    elif reader.generates and not reply.flags:
        if unfinished and reply.streamed:
            reply.flags.append("truncated")
        elif not any(c["content"] or c["reasoning"] or c["tool_calls"] for c in choices):
            reply.flags.append("empty_output")
    if first["finish_reason"] in ("error", "abort"):
        reply.flags.append(first["finish_reason"])
    reply.completion = {**first, "usage": reader.usage, "other_choices": others or None}
    reply.extras = reader.extras


def _failure(reader: Reader, exchange: Exchange, streamed: bool) -> Failure | None:
    if exchange.ending in _BROKEN_ENDINGS:
        return {"kind": exchange.ending, "message": reader.error or None}
    if (exchange.status or 0) >= 400:
        return {"kind": "http_error", "message": reader.error or None}
    if reader.error is not None:
        return {"kind": "stream_error" if streamed else "engine_error", "message": reader.error or None}
    return None
