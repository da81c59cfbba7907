"""One worker as the main process sees it: its captures go to the recorder, and its counts to the metrics."""

import asyncio
import socket
from collections import Counter
from contextlib import ExitStack, closing

from tracetap_addons.budget import REQUEST_TEXT_SHARE
from tracetap_addons.capture import queued_bytes
from tracetap_addons.link import RecorderLink
from tracetap_addons.shared_counter import SharedCounter
from tracetap_addons.supervision.process import SOCKET_BUFFER_BYTES, spawn
from tracetap_addons.workers.messages import Instructions, Status
from tracetap_capture.exchange import Exchange
from tracetap_capture.logs import log
from tracetap_capture.recorder.channel import LongExchange, ReplyLost, ReplyPiece, encode, read_message
from tracetap_capture.recorder.ledger import Tally, settled

MODULE = "tracetap_addons.workers.worker"


class WorkerProcess:
    def __init__(self, link: RecorderLink, arrivals: SharedCounter, listening: list[int]) -> None:
        """Raises OSError if the process cannot be started."""
        self.is_serving = self.is_surplus = False
        self.in_flight = 0
        self._link = link
        self._totals: Tally = Counter()
        self._seen = self._received = 0  # requests, and those of them whose capture has come
        self._open_replies: set[int] = set()  # by arrival order
        self._sent: Instructions | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._channel, theirs = socket.socketpair()
        with theirs, ExitStack() as on_error:
            on_error.enter_context(self._channel)
            theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
            self._seen_there = on_error.enter_context(closing(SharedCounter.starting_at(0)))
            counters = (arrivals.descriptor, self._seen_there.descriptor)
            self._child = spawn(MODULE, theirs.fileno(), *counters, *listening)
            on_error.pop_all()
        self.ended = asyncio.create_task(self._listen())

    def tell(self, instructions: Instructions) -> None:
        if self._writer and not self._writer.is_closing() and instructions != self._sent:
            self._writer.writelines(encode([instructions]))
            self._sent = instructions

    def kill(self) -> None:
        self._child.kill()

    async def _listen(self) -> None:
        reader, self._writer = await asyncio.open_unix_connection(sock=self._channel)
        while batch := await read_message(reader):
            self._count_seen()
            for message in batch:
                self._handle(message)
        self._writer.transport.abort()
        status = await asyncio.to_thread(self._child.wait)
        self._count_seen()
        self._seen_there.close()
        self.is_serving, self.in_flight = False, 0
        self._link.traffic.waiting_elsewhere.pop(self, None)
        for arrival_order in self._open_replies:
            self._link.outbox.put_notice(ReplyLost(arrival_order))
        if lost := self._seen - self._received - settled(self._totals):
            self._link.ledger.count("lost", "worker_down", lost)
            self._link.outbox.wake()
        if status:
            log.error("A worker died (status %d), which cut its requests; captures lost: %d.", status, lost)

    def _count_seen(self) -> None:
        before, self._seen = self._seen, self._seen_there.value
        self._link.ledger.seen += self._seen - before

    def _handle(self, message: object) -> None:
        outbox = self._link.outbox
        match message:
            case Status():
                self._apply(message)
            case Exchange():
                self._queue(message, message)
            case LongExchange():
                self._queue(message, message.exchange)
            case ReplyPiece():
                self._open_replies.add(message.arrival_order)
                outbox.put_piece(message)  # If it does not fit, the recorder notices that it is missing.
            case ReplyLost():
                self._open_replies.discard(message.arrival_order)
                outbox.put_notice(message)

    def _apply(self, status: Status) -> None:
        link = self._link
        for (kind, reason), number in (status.totals - self._totals).items():
            link.ledger.count(kind, reason, number)
            link.outbox.wake()
        self.is_serving, self._totals, self.in_flight = True, status.totals, status.in_flight
        link.traffic.waiting_elsewhere[self] = status.waiting
        for ended in status.ended:
            link.traffic.count(*ended)

    def _queue(self, order: Exchange | LongExchange, exchange: Exchange) -> None:
        """As for the main process's own captures, the request's text is given up before the record."""
        link, size, body_bytes = self._link, queued_bytes(order), len(exchange.request_body)
        self._received += 1
        self._open_replies.discard(exchange.arrival_order)
        if body_bytes and not link.budget.reserve(body_bytes, REQUEST_TEXT_SHARE):
            exchange.request_body, exchange.request_dropped, body_bytes = b"", "text_dropped", 0
            exchange.is_body_packed = False
        if not link.outbox.put_exchange(order, size, body_bytes):
            link.budget.release(body_bytes)
            link.outbox.put_notice(ReplyLost(exchange.arrival_order))
            link.lose("buffer_full")
