"""The APIs that are captured, each read into the record's one shape.

A new dialect is one line in `tracetap_record.routes.APIS`, and one module here with the same name. The module
has a function `read_request`, and a subclass of `ReplyReader` under the name `READER`.
"""

from codecs import BOM_UTF8
from importlib import import_module
from typing import Protocol, cast

from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.framing import Inflater
from tracetap_capture.dialects.reply import ReplyReader
from tracetap_capture.dialects.reply_parser import Reply, ReplyParser
from tracetap_capture.dialects.request import ParsedRequest
from tracetap_capture.dialects.untrusted_json import (
    REQUEST_LIMITS,
    Object,
    TooLargeError,
    UnreadableError,
    count_values,
    parse_object,
)
from tracetap_capture.exchange import Exchange
from tracetap_record.keys import Keys
from tracetap_record.routes import api_of

__all__ = ["ParsedRequest", "Reply", "ReplyParser", "parse_reply", "parse_request", "reply_parser"]

MAX_STORED_VALUES = 600_000  # In the messages, tools and parameters of one record.


class Dialect(Protocol):
    READER: type[ReplyReader]

    def read_request(self, body: Object, content: ContentReader) -> ParsedRequest: ...


def _dialect(path: str) -> Dialect:
    return cast(Dialect, import_module(f"{__name__}.{api_of(path)}"))


def parse_request(exchange: Exchange, keys: Keys, limit_bytes: int) -> ParsedRequest:
    """Parse a request. One that cannot be read, or is past a limit, gets only a flag that says which."""
    if exchange.request_dropped:
        return ParsedRequest(flags=[exchange.request_dropped])
    try:
        encoding = exchange.request_headers.get("content-encoding")
        data = Inflater(encoding, limit_bytes).feed(exchange.request_body).removeprefix(BOM_UTF8)
        body = parse_object(data, REQUEST_LIMITS)
        request = _dialect(exchange.path).read_request(body, ContentReader(keys))
        if count_values([request.messages, request.tools, request.sampling]) > MAX_STORED_VALUES:
            raise TooLargeError("too many values to store")
    except UnreadableError as error:
        return ParsedRequest(flags=["too_large" if isinstance(error, TooLargeError) else "bad_request"])
    if request.previous_id or request.conversation_id:
        request.flags.append("partial_history")
    return request


def reply_parser(path: str, status: int | None, headers: dict[str, str], limit_bytes: int) -> ReplyParser:
    return ReplyParser(_dialect(path).READER(), status, headers, limit_bytes)


def parse_reply(exchange: Exchange, limit_bytes: int) -> Reply:
    """Parse a reply whose chunks are all in the exchange."""
    parser = reply_parser(exchange.path, exchange.status, exchange.reply_headers, limit_bytes)
    if exchange.reply_too_large:
        parser.stop("too_large")
    parser.feed(exchange.chunks, exchange.chunk_times_s)
    return parser.finish(exchange.ending)
