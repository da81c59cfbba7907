"""The APIs that are captured, each read into the record's one shape.

A new dialect is a module with `read_request` and a `Reader`, a line in `_DIALECTS`, and its path in `routes`.
"""

from codecs import BOM_UTF8
from collections.abc import Callable

from tracetap_capture.dialects import chat, completions, embeddings, messages, ollama, responses
from tracetap_capture.dialects.framing import Inflater
from tracetap_capture.dialects.loose import Object, TooLargeError, UnreadableError, parse_object
from tracetap_capture.dialects.reply import Reader
from tracetap_capture.dialects.reply_parser import Reply, ReplyParser
from tracetap_capture.dialects.request import Request
from tracetap_capture.exchange import Exchange
from tracetap_record.keys import Keys
from tracetap_record.routes import api_of

__all__ = ["Reply", "ReplyParser", "Request", "parse_reply", "parse_request", "reply_parser"]

_DIALECTS: dict[str | None, tuple[Callable[[Object, Keys], Request], type[Reader]]] = {
    "chat": (chat.read_request, chat.ChatReader),
    "completions": (completions.read_request, completions.CompletionsReader),
    "embeddings": (embeddings.read_request, embeddings.EmbeddingsReader),
    "messages": (messages.read_request, messages.MessagesReader),
    "ollama": (ollama.read_request, ollama.OllamaReader),
    "responses": (responses.read_request, responses.ResponsesReader),
}


def parse_request(exchange: Exchange, keys: Keys, limit_bytes: int) -> Request:
    if exchange.request_dropped:
        return Request(flags=[exchange.request_dropped])
    read_request, _ = _DIALECTS[api_of(exchange.path)]
    try:
        encoding = exchange.request_headers.get("content-encoding")
        body = Inflater(encoding, limit_bytes).feed(exchange.request_body)
        return read_request(parse_object(body.removeprefix(BOM_UTF8)), keys)
    except UnreadableError as error:
        return Request(flags=["too_large" if isinstance(error, TooLargeError) else "bad_request"])


def reply_parser(path: str, status: int | None, headers: dict[str, str], limit_bytes: int) -> ReplyParser:
    return ReplyParser(_DIALECTS[api_of(path)][1](), status, headers, limit_bytes)


def parse_reply(exchange: Exchange, limit_bytes: int) -> Reply:
    """Parse a reply whose chunks are all in the exchange."""
    parser = reply_parser(exchange.path, exchange.status, exchange.reply_headers, limit_bytes)
    if exchange.reply_too_large:
        parser.stop("too_large")
    parser.feed(exchange.chunks, exchange.chunk_times_s)
    return parser.finish(exchange.ending)
