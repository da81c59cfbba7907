"""A repeating background job that logs an exception and keeps running."""

import logging
import threading
import time
from collections.abc import Callable

from tracetap_record.errors import describe_bug

log = logging.getLogger(__name__)
PAUSE_AFTER_BUG_S = 30
MIN_PERIOD_S = 0.25  # even if `hurry` is called more often


class Periodic:
    """Runs `step`, which returns the seconds from its own start to the next one."""

    def __init__(self, name: str, step: Callable[[], float]) -> None:
        self._step, self._wake, self._stopped = step, threading.Event(), False
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def hurry(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        """Stop without waiting: a step may be stuck on a slow peer, and holds nothing that must be saved."""
        self._stopped = True
        self._wake.set()

    def _run(self) -> None:
        while not self._stopped:
            began = time.monotonic()
            try:
                period_s = self._step()
            except Exception as error:
                log.error("A bug in the %s: %s", self._thread.name, describe_bug(error))
                period_s = PAUSE_AFTER_BUG_S
            self._wake.wait(max(0, began + period_s - time.monotonic()))
            self._wake.clear()
            time.sleep(max(0, began + MIN_PERIOD_S - time.monotonic()))
