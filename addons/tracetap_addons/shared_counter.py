"""A counter that several processes can raise, without a lock that a dead one could keep."""

import os
import tempfile


class SharedCounter:
    """The count is a file's offset: processes that inherit the descriptor share it, and a seek is atomic."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor

    @classmethod
    def starting_at(cls, value: int) -> "SharedCounter":
        with tempfile.TemporaryFile(buffering=0) as file:
            file.seek(value)
            return cls(os.dup(file.fileno()))

    @property
    def value(self) -> int:
        return os.lseek(self.descriptor, 0, os.SEEK_CUR)

    def take(self) -> int:
        """Add one, and return the value before."""
        return os.lseek(self.descriptor, 1, os.SEEK_CUR) - 1

    def close(self) -> None:
        os.close(self.descriptor)
