"""The fast path for a token stream, where nearly every read is one whole event that needs no change.

Such an event is forwarded as it came, and the addon is given it later, together with others. Between two
events the CPU's caches go cold, so that each Python call costs several times as much as usual. The event loop
therefore calls this class directly, and it makes no other Python call.
"""

from time import monotonic

from tracetap_addons.captured_flow import PlainEvents
from tracetap_addons.server.peer import Peer, Shortcut

BATCH_EVENTS = 64
# By the length of a whole chunk: the line with its size that it must start with.
_SIZE_LINES = {size + len(line) + 2: line for size in range(1, 2048) if (line := b"%x\r\n" % size)}
_NO_SIZE_LINES: tuple[bytes, ...] = ()  # Nothing starts with one of these.


class EventFastPath(Shortcut):
    """Use it only while the engine's reply is between two chunks."""

    __slots__ = ("_chunk_end", "_chunks", "_needs_callback", "_take", "_times_s", "_write")

    def __init__(self, engine: Peer, client: Peer, events: PlainEvents) -> None:
        self.peer, self._write, self._take = engine, client.transport.write, events.take
        self._chunk_end, self._needs_callback = events.chunk_end, events.needs_callback
        self._chunks: list[bytes] = []
        self._times_s: list[float] = []

    def data_received(self, data: bytes) -> None:
        if (
            not data.startswith(_SIZE_LINES.get(len(data), _NO_SIZE_LINES))
            or not data.endswith(self._chunk_end)
            or (self._needs_callback and self._needs_callback(data))
        ):
            self.peer.data_received(data)
            return
        self.peer.last_active_s = now_s = monotonic()
        self._times_s.append(now_s)
        self._chunks.append(data)
        try:  # noqa: SIM105 (`suppress` costs two calls.)
            self._write(data)
        except RuntimeError:  # The client's connection has closed, and we are about to be told.
            pass
        if len(self._chunks) == BATCH_EVENTS:
            self.flush()

    def flush(self) -> None:
        """Call this before the addon is told anything else."""
        if self._chunks:
            chunks, times_s, self._chunks, self._times_s = self._chunks, self._times_s, [], []
            self._take([chunk[chunk.index(b"\n") + 1 : -2] for chunk in chunks], times_s)
