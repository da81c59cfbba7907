"""Logging that never quotes the traffic, and limits repeated messages."""

import asyncio
import logging
from typing import Any

from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_record.errors import describe_bug

log = logging.getLogger("tracetap")
_limited_log = RateLimitedLog(log)


def log_to_stderr() -> None:
    """Log our messages from INFO, and libraries' from WARNING: at INFO, mitmproxy quotes keys and bodies."""
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    handler.addFilter(_without_exception_text)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    for name in ("tracetap", "tracetap_addons", "tracetap_capture", "tracetap_exporters"):
        logging.getLogger(name).setLevel(logging.INFO)


def log_loop_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an error of the event loop. Its default handler prints call arguments, which may be users' text."""
    error = context.get("exception")
    log_repeated_error(f"In the event loop: {describe_bug(error) if error else context['message']}")


def log_repeated_error(message: str) -> None:
    """Log an error that may repeat for every request, at a limited rate.

    Messages must be from a small set.
    """
    _limited_log.error(message, "%s", message)


def _without_exception_text(entry: logging.LogRecord) -> bool:
    if entry.exc_info and (error := entry.exc_info[1]):
        entry.msg, entry.args = "A bug in %s: %s", (entry.name, describe_bug(error))
        entry.exc_info = entry.exc_text = None
    return True
