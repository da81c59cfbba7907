"""What the recorder asks of a destination."""

from typing import Protocol

from tracetap_record.record import Record


class Exporter(Protocol):
    name: str

    def export(self, record: Record, line: bytes) -> None:
        """Take a final record and its JSON line. Never block, and leave the record as it is."""

    def close(self) -> None:
        """Send what remains, within a deadline."""
