"""The interface that every exporter implements."""

from typing import Protocol

from tracetap_capture.settings import Settings
from tracetap_record.record import Record


class Exporter(Protocol):
    name: str

    def export(self, record: Record, line: bytes) -> None:
        """Take a final record and its JSON line. Never block, and leave the record as it is."""

    def reconfigure(self, settings: Settings) -> None:
        """Take the settings after a reload. The destination has not changed."""

    def close(self) -> None:
        """Send what remains, within a deadline."""
