"""A mapping that forgets what was used longest ago, so that memory does not grow with the trace."""

from collections import OrderedDict

ENTRY_BYTES = 250  # about what Python needs for a key, a small value and their place in the mapping


class Recent[V]:
    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._entries: OrderedDict[str, tuple[V, int]] = OrderedDict()

    def get(self, key: str) -> V | None:
        return entry[0] if (entry := self._entries.get(key)) else None

    def pop(self, key: str) -> V | None:
        if not (entry := self._entries.pop(key, None)):
            return None
        self._free_bytes += entry[1]
        return entry[0]

    def put(self, key: str, value: V, size_bytes: int = 0) -> None:
        self.pop(key)
        self._entries[key] = value, size_bytes + ENTRY_BYTES
        self._free_bytes -= size_bytes + ENTRY_BYTES
        while self._free_bytes < 0 and len(self._entries) > 1:
            self.pop(next(iter(self._entries)))
