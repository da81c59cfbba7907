"""Logging for failures that repeat with every request. The metrics hold the exact counts."""

import logging
import time

REPEAT_S = 30.0


class RateLimitedLog:
    """Logs each topic at most once an interval."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._quiet_until: dict[str, float] = {}

    def error(self, topic: str, message: str, *args: object) -> None:
        if (now := time.monotonic()) >= self._quiet_until.get(topic, 0.0):
            self._quiet_until[topic] = now + REPEAT_S
            self._log.error(message, *args)
