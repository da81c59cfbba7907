"""How long-running library calls report their progress to a command."""

from collections.abc import Callable, Iterable, Iterator

REPORT_EVERY = 500

type Progress = Callable[[str, float, float | None], None]
"""Called with the step's name, how much is done, and the total if it is known."""


def no_progress(step: str, done: float, total: float | None) -> None:
    """The default for callers that show nothing."""


def tracked[T](items: Iterable[T], progress: Progress, step: str, total: int | None = None) -> Iterator[T]:
    """Yield the items, and call `progress` at intervals."""
    for done, item in enumerate(items):
        if done % REPORT_EVERY == 0:
            progress(step, done, total)
        yield item
