"""The fast path for a token stream, where nearly every read is one whole event that needs no change.

Such an event is forwarded as it came, and the addon is given it later, together with others. Between two
events the CPU's caches go cold, so that each Python call costs several times as much as usual.
"""

from collections.abc import Callable

from tracetap_addons.captured_flow import PlainEvents
from tracetap_addons.server.peer import Peer

BATCH_EVENTS = 64
# By the length of a whole chunk: the line with its size that it must start with.
_SIZE_LINES = {size + len(line) + 2: line for size in range(1, 2048) if (line := b"%x\r\n" % size)}


class EventFastPath:
    """Use it only while the engine's reply is between two chunks."""

    __slots__ = ("_chunks", "_client", "_engine", "_events", "_otherwise", "_times_s")

    def __init__(self, engine: Peer, client: Peer, events: PlainEvents, otherwise: Callable[[bytes], None]):
        self._engine, self._client, self._events, self._otherwise = engine, client, events, otherwise
        self._chunks: list[bytes] = []
        self._times_s: list[float] = []

    def on_data(self, data: bytes) -> None:
        size_line, events = _SIZE_LINES.get(len(data)), self._events
        is_whole = size_line and data.startswith(size_line) and data.endswith(events.chunk_end)
        if is_whole and not (events.needs_callback and events.needs_callback(data)):
            self._client.write(data)
            self._times_s.append(self._engine.last_active_s)
            self._chunks.append(data)
            if len(self._chunks) == BATCH_EVENTS:
                self.flush()
        else:
            self._otherwise(data)

    def flush(self) -> None:
        """Call this before the addon is told anything else."""
        if self._chunks:
            chunks, times_s, self._chunks, self._times_s = self._chunks, self._times_s, [], []
            self._events.take([chunk[chunk.index(b"\n") + 1 : -2] for chunk in chunks], times_s)
