"""Reading a count from JSON, for both the dialects and the engine adapters."""

from typing import Any


def count(value: Any) -> int | None:
    """A plausible number of tokens or other things. It may be written as `3.0`."""
    return int(value) if type(value) in (int, float) and 0 <= value < 2**40 and value % 1 == 0 else None
