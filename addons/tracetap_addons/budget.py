"""The memory that captures may use in the proxy, and what is given up first when it runs short.

Text is dropped before numbers: each kind of data may fill the budget only up to its own share, so there is
still room for a record's numbers after its text was refused.
"""

from collections.abc import Callable

REQUEST_TEXT_SHARE = 0.85
REPLY_TEXT_SHARE = 0.95
NUMBERS_SHARE = 1.0
# Uploads that have not finished get this share at most, so that stalled clients cannot crowd out the others.
UPLOADS_SHARE = 0.5
SHORT_SHARE = 0.75

type Evict = Callable[[], None]


class Budget:
    def __init__(self, limit_bytes: int) -> None:
        self.limit_bytes, self.reserved_bytes = limit_bytes, 0
        self._uploads: dict[Evict, int] = {}  # Their sizes, with the longest idle first.
        self._upload_bytes = 0

    @property
    def is_short(self) -> bool:
        return self.reserved_bytes > SHORT_SHARE * self.limit_bytes

    def reserve(self, size: int, share: float) -> bool:
        if self.reserved_bytes + size > share * self.limit_bytes:
            return False
        self.reserved_bytes += size
        return True

    def release(self, size: int) -> None:
        self.reserved_bytes -= size

    def upload_grew(self, evict: Evict, size: int) -> None:
        """An unfinished upload now holds `size` bytes. `evict` is called if it must give them up."""
        self._upload_bytes += size - self._uploads.pop(evict, 0)
        self._uploads[evict] = size
        while self._upload_bytes > UPLOADS_SHARE * self.limit_bytes:
            evict_silent = next(iter(self._uploads))
            self.upload_ended(evict_silent)
            evict_silent()

    def upload_ended(self, evict: Evict) -> None:
        self._upload_bytes -= self._uploads.pop(evict, 0)
