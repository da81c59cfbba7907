"""The one error that users are meant to see, and the safe way to log all others."""

import importlib.util
import traceback
from pathlib import Path


class TracetapError(Exception):
    """A user's mistake or a fault in their files. The message is one line: the cause, then the fix."""


def needs_extra(extra: str, module: str) -> str:
    return (
        f"This needs {module}, from the '{extra}' extra. "
        f"In a clone, run pip install '.[{extra}]', or ./run.sh --extra {extra} tracetap ..."
    )


def require_extra(extra: str, *modules: str) -> None:
    """Before slow work, raise an error with the install command if an optional library is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise TracetapError(needs_extra(extra, module))


def describe_bug(error: BaseException) -> str:
    """Name an exception's type and place for the log. Omit its message, which may quote a user's text."""
    frames = traceback.extract_tb(error.__traceback__)[-3:]
    places = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {places or 'an unknown place'}"
