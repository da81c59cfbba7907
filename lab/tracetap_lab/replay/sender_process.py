"""The runner's end of the channel to the sending process."""

import selectors
import socket
import subprocess
import sys

from tracetap_lab.replay.orders import Frames, RawReply, SendOrder, frame
from tracetap_record.errors import TracetapError

READ_BYTES = 2**18
_DIED = "The sending process ended unexpectedly. What had finished is kept."


class SenderProcess:
    def __init__(self) -> None:
        self._channel, theirs = socket.socketpair()
        with theirs:
            # In a process group of its own, so that Ctrl-C reaches only the runner, which ends it in order.
            command = [sys.executable, "-P", "-m", "tracetap_lab.replay.sender", str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], process_group=0
            )
        self._frames = Frames()
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._channel, selectors.EVENT_READ)
        while not self.receive(None):  # Its first message says that it is ready.
            pass

    def send(self, order: SendOrder) -> None:
        try:
            self._channel.sendall(frame(order))
        except OSError:
            raise TracetapError(_DIED) from None

    def receive(self, timeout_s: float | None) -> list[RawReply]:
        """The replies that have arrived, waiting up to the timeout for any bytes."""
        if not self._selector.select(timeout_s):
            return []
        try:
            data = self._channel.recv(READ_BYTES)
        except OSError:
            data = b""
        if not data:
            raise TracetapError(_DIED)
        return self._frames.feed(data)

    def close(self) -> None:
        """End the sender, and with it every request in flight."""
        self._process.kill()
        self._process.wait()
        self._selector.close()
        self._channel.close()
