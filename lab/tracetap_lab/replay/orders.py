"""The messages between the runner and the sender. Both use `time.monotonic` for times."""

import pickle
import struct
from dataclasses import dataclass, field
from typing import Any

from tracetap_capture.exchange import Ending

_SIZE = struct.Struct("!I")


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int
    is_tls: bool
    keeps_connections: bool = True


@dataclass(frozen=True, slots=True, repr=False)  # No repr, because the request holds a key and users' text.
class SendOrder:
    """Send this at `due`; or, with `slots`, as soon as fewer than that many requests are in flight."""

    number: int
    address: Address
    request: bytes  # whole, with its HTTP head
    timeout_s: float
    due: float = 0.0
    slots: int | None = None


@dataclass(slots=True, repr=False)
class RawReply:
    """The result of a `SendOrder`. Times that end in `_s` count from `due`."""

    number: int
    due: float
    sent_s: float | None = None
    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    chunks: list[bytes] = field(default_factory=list)
    chunk_times_s: list[float] = field(default_factory=list)
    is_too_large: bool = False
    ended_s: float = 0.0
    ending: Ending = "complete"
    problem: str | None = None  # why no connection could be made


def frame(message: SendOrder | RawReply | None) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _SIZE.pack(len(data)) + data


class Frames:
    """Splits a byte stream into messages. Only our own two processes can write to the stream."""

    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, data: bytes) -> list[Any]:
        self._unread += data
        messages = []
        while len(self._unread) >= _SIZE.size:
            end = _SIZE.size + _SIZE.unpack_from(self._unread)[0]
            if len(self._unread) < end:
                break
            messages.append(pickle.loads(self._unread[_SIZE.size : end]))
            del self._unread[:end]
        return messages
