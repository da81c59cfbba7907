"""The long replies that are still arriving. Each is parsed as its pieces come, so only its text is kept."""

from dataclasses import dataclass

from tracetap_capture.dialects import Reply, ReplyParser, reply_parser
from tracetap_capture.recorder.channel import LongExchange, ReplyPiece, unpack_chunks
from tracetap_capture.settings import Settings


@dataclass(slots=True)
class _OpenReply:
    parser: ReplyParser
    is_compressed: bool
    piece_count: int = 0
    size_bytes: int = 0


class OpenReplies:
    """Together they may hold `buffer_bytes`. Past that, the largest one's text is dropped."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._replies: dict[int, _OpenReply] = {}  # by arrival order

    def size_of(self, arrival_order: int) -> int:
        reply = self._replies.get(arrival_order)
        return reply.size_bytes if reply else 0

    def work_bytes(self, piece: ReplyPiece, settings: Settings) -> int:
        """The most that a piece of a compressed reply may inflate to. Any other piece is quick to parse."""
        reply = self._replies.get(piece.arrival_order)
        is_compressed = (
            "content-encoding" in piece.head.headers if piece.head else reply and reply.is_compressed
        )
        return settings.max_body_bytes if is_compressed else 0

    def add(self, piece: ReplyPiece, settings: Settings) -> None:
        if head := piece.head:
            parser = reply_parser(head.path, head.status, head.headers, settings.max_body_bytes)
            self._replies[piece.arrival_order] = _OpenReply(parser, "content-encoding" in head.headers)
        reply = self._replies.get(piece.arrival_order)
        if reply is None or reply.piece_count != piece.number:
            return  # An earlier piece is missing, which `finish` deals with.
        reply.parser.feed(*unpack_chunks(piece.packed))
        reply.piece_count += 1
        self._measure(reply)
        if self.size_bytes > settings.buffer_bytes:
            largest = max(self._replies.values(), key=lambda each: each.size_bytes)
            largest.parser.drop_text()
            self._measure(largest)

    def finish(self, long: LongExchange, settings: Settings) -> Reply:
        exchange = long.exchange
        reply = self.forget(exchange.arrival_order)
        if reply and reply.piece_count == long.piece_count:
            parser = reply.parser
        else:
            # Pieces were lost in a restart of the recorder, or for lack of memory. The first and last pieces
            # still hold the reply's timings and token counts.
            parser = reply_parser(
                exchange.path, exchange.status, exchange.reply_headers, settings.max_body_bytes
            )
            parser.feed(*unpack_chunks(long.first_piece))
            if long.piece_count > 2:
                parser.skip()
            if long.piece_count > 1:
                parser.feed(*unpack_chunks(long.last_piece))
        parser.feed(exchange.chunks, exchange.chunk_times_s)
        return parser.finish(exchange.ending)

    def forget(self, arrival_order: int) -> _OpenReply | None:
        if reply := self._replies.pop(arrival_order, None):
            self.size_bytes -= reply.size_bytes
        return reply

    def _measure(self, reply: _OpenReply) -> None:
        size_bytes = reply.parser.size_bytes
        self.size_bytes += size_bytes - reply.size_bytes
        reply.size_bytes = size_bytes
