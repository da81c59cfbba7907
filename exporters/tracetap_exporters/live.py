"""The sidecar's side of /tail: JSON lines over HTTP, one for each record.

All viewers read one ring buffer of recent records, each on its own thread, so a slow viewer does not slow
the recorder: it skips records and is told how many it missed.

Status lines have the single key `tail`, with `stream` (this start of the recorder), `position` (records
before the next one) and `missed`. Each answer starts with one, and they are also sent as heartbeats.

Query: `stream` and `position` resume; `from_start=1` first sends what is on disk, narrowed by `since`
and `until` in Unix seconds; `follow=0` ends the answer when nothing more is there.
"""

import hmac
import re
import secrets
import socket
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from http import HTTPStatus
from http.client import HTTPException, parse_headers
from io import BytesIO
from itertools import islice
from urllib.parse import parse_qsl, urlsplit

import orjson

from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_capture.settings.section import is_loopback, split_address
from tracetap_exporters.table import ExporterContext
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.history import segment_lines, segments_between
from tracetap_store.segment_format import instance_of
from tracetap_store.sidecar_client import HEARTBEAT_S
from tracetap_store.store import FolderStore

RING_BYTES = 8 * 2**20
RING_S = 120  # Long enough for a reconnection, and short enough that erased records do not linger here.
MAX_VIEWERS = 32
STALLED_S = 60  # A viewer that reads nothing for this long is dropped.
_BATCH = 64


@dataclass(slots=True)
class _Entry:
    request_id: bytes
    line: bytes
    added_s: float


class LiveTail:
    name = "tail"

    def __init__(self, settings: RecorderSettings, instance: str) -> None:
        self._instance = instance
        self.reconfigure(settings)
        self._on_loopback = is_loopback(split_address(settings.admin)[0])
        self._stream = secrets.token_hex(4)
        self._ring: deque[_Entry] = deque()
        self._ring_bytes = self._position = self._viewers = 0
        self._closed = False
        self._changed = threading.Condition()

    def reconfigure(self, settings: RecorderSettings) -> None:
        self._store = FolderStore(settings.out)
        self._token = settings.tail_token.get_secret_value() if settings.tail_token else ""

    def export(self, record: Record, line: bytes) -> None:
        with self._changed:
            self._ring.append(_Entry(record["request_id"].encode(), line, time.monotonic()))
            self._ring_bytes += len(line)
            self._position += 1
            self._expire()
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            self._changed.wait_for(lambda: not self._viewers, timeout=1)

    def serve(self, connection: socket.socket, head: bytes) -> None:
        """Take over a connection, of which `head` has been read."""
        threading.Thread(target=self._answer, args=(connection, head), name="tail", daemon=True).start()

    def _expire(self) -> None:
        oldest_s = time.monotonic() - RING_S
        while self._ring and (
            self._ring[0].added_s < oldest_s or (self._ring_bytes > RING_BYTES and len(self._ring) > 1)
        ):
            self._ring_bytes -= len(self._ring.popleft().line)

    def _answer(self, connection: socket.socket, head: bytes) -> None:
        with connection, suppress(OSError):
            connection.settimeout(STALLED_S)
            try:
                request_line, _, rest = head.partition(b"\n")
                self._admit(request_line, parse_headers(BytesIO(rest)))
            except _RefusedError as refusal:
                return connection.sendall(_head(refusal.status, "text/plain") + f"{refusal}\n".encode())
            except HTTPException:
                return connection.sendall(_head(HTTPStatus.BAD_REQUEST, "text/plain"))
            try:
                self._send(connection, dict(parse_qsl(urlsplit(request_line.split()[1].decode()).query)))
            except ValueError:
                connection.sendall(_head(HTTPStatus.BAD_REQUEST, "text/plain") + b"Bad query.\n")
            finally:
                with self._changed:
                    self._viewers -= 1
                    self._changed.notify_all()

    def _admit(self, request_line: bytes, headers: Message) -> None:
        if not request_line.startswith(b"GET "):
            raise _RefusedError(HTTPStatus.METHOD_NOT_ALLOWED, "Use GET.")
        # In DNS rebinding, a web page reaches loopback under its own name, and sends that name as Host.
        host = re.sub(r":\d+$", "", str(headers.get("host", "localhost")))
        is_rebound = not (self._token or is_loopback(host))
        if "origin" in headers or "sec-fetch-site" in headers or (self._on_loopback and is_rebound):
            raise _RefusedError(HTTPStatus.FORBIDDEN, "Web pages may not read /tail. Use tracetap tail.")
        if not (self._token or self._on_loopback):
            raise _RefusedError(
                HTTPStatus.FORBIDDEN,
                "The admin port is not on loopback: give the sidecar TRACETAP_TAIL_TOKEN.",
            )
        sent = str(headers.get("authorization", "")).encode(errors="replace")
        if self._token and not hmac.compare_digest(sent, f"Bearer {self._token}".encode()):
            raise _RefusedError(HTTPStatus.UNAUTHORIZED, "Set TRACETAP_TAIL_TOKEN to the sidecar's token.")
        with self._changed:
            if self._viewers >= MAX_VIEWERS:
                raise _RefusedError(
                    HTTPStatus.SERVICE_UNAVAILABLE, f"Too many viewers: {MAX_VIEWERS} are already connected."
                )
            self._viewers += 1

    def _send(self, connection: socket.socket, query: dict[str, str]) -> None:
        since_s, until_s = (float(query[name]) if name in query else None for name in ("since", "until"))
        with self._changed:
            self._expire()
            position, recent = self._position, list(self._ring) if query.get("from_start") == "1" else None
        if "stream" in query:  # After a restart, all that this recorder has made is new to the viewer.
            resumed = int(query.get("position", 0)) if query["stream"] == self._stream else 0
            position = min(position, max(resumed, 0))
        connection.sendall(_head(HTTPStatus.OK, "application/x-ndjson"))
        if recent is not None:
            self._send_history(connection, recent, since_s, until_s)
        connection.sendall(self._status(position))
        while query.get("follow") != "0":
            entries, missed = self._next(position)
            position += missed
            if missed or not entries:
                connection.sendall(self._status(position, missed))
            for entry in entries:
                connection.sendall(entry.line)
            position += len(entries)
            if self._closed and not entries:
                return

    def _next(self, position: int) -> tuple[list[_Entry], int]:
        """The next records from a position, and how many before them have left the ring."""
        with self._changed:
            self._changed.wait_for(lambda: self._position > position or self._closed, HEARTBEAT_S)
            self._expire()
            offset = position - (self._position - len(self._ring))
            return list(islice(self._ring, max(offset, 0), max(offset, 0) + _BATCH)), max(-offset, 0)

    def _send_history(
        self, connection: socket.socket, recent: list[_Entry], since_s: float | None, until_s: float | None
    ) -> None:
        """Send stored records up to where the ring buffer begins. The ring also has those not yet flushed."""
        reached_ring = False
        for segment in segments_between(self._store, since_s, until_s):
            is_ours = instance_of(segment.name) == self._instance
            try:
                for _, line in () if is_ours and reached_ring else segment_lines(self._store, segment):
                    if is_ours and (reached_ring := self._starts_ring(line, recent)):
                        break
                    connection.sendall(line)
            except TracetapError as error:
                connection.sendall(orjson.dumps({"tail": {"fault": str(error)}}) + b"\n")
        for entry in recent:
            connection.sendall(entry.line)

    def _starts_ring(self, line: bytes, recent: list[_Entry]) -> bool:
        with self._changed:
            first = recent[0] if recent else self._ring[0] if self._ring else None
        return first is not None and first.request_id in line[:128]

    def _status(self, position: int, missed: int = 0) -> bytes:
        return (
            orjson.dumps({"tail": {"stream": self._stream, "position": position, "missed": missed}}) + b"\n"
        )


class _RefusedError(Exception):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def _head(status: HTTPStatus, content_type: str) -> bytes:
    return (
        f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: {content_type}\r\nConnection: close\r\n"
        "Cache-Control: no-store\r\nX-Content-Type-Options: nosniff\r\n"
        "Cross-Origin-Resource-Policy: same-origin\r\n\r\n"
    ).encode()


def create(context: ExporterContext) -> LiveTail:
    return LiveTail(context.settings, context.instance)
