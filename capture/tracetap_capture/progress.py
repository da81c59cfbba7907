"""How long library calls tell a command where they are."""

from collections.abc import Callable

type Progress = Callable[[str, float, float | None], None]
"""Called with the step's name, how much is done, and the total if it is known."""


def no_progress(step: str, done: float, total: float | None) -> None:
    """The default for callers that show nothing."""
