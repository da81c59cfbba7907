"""Who sent a request: the value of one label, or else the client."""

from dataclasses import dataclass

from tracetap_store.table import RowTable

UNNAMED = "(none)"


@dataclass(frozen=True, slots=True)
class Senders:
    by: str
    sql: str

    @classmethod
    def of(cls, table: RowTable, by: str | None) -> "Senders":
        """Identify senders by `by`, else the label `team`, else the first label.

        Without a value, use the client.
        """
        if by:
            return cls(by.strip().lower(), f"coalesce(({table.column(by)})::VARCHAR, '{UNNAMED}')")
        if not table.labels:
            return cls("client", f"coalesce(client, '{UNNAMED}')")
        label = "team" if "team" in table.labels else min(table.labels)
        return cls(label, f"coalesce({table.column(f'labels.{label}')}, client, '{UNNAMED}')")

    def describe(self, name: str) -> str:
        return f"an unnamed {self.by}" if name == UNNAMED else f"{self.by} {name}"
