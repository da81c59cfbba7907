"""The flags with which every command that reads records selects some of them."""

import functools
import getpass
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from tracetap.flags.config import ConfigFlag
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys, load_keys
from tracetap_record.selection import Selection

__all__ = ["Selection", "keys_of", "read_api_keys", "with_selection"]


def _flag(kind: Any, name: str, metavar: str | None, help: str) -> Any:
    return Annotated[kind, typer.Option(name, metavar=metavar, help=help, rich_help_panel="Select records")]


_TEXT, _IDS = str | None, list[str] | None
_FLAGS = {
    "since": _flag(
        _TEXT,
        "--since",
        "TIME",
        "Only requests that arrived from this time on: 15m (ago), yesterday, 14:14, 2026-12-27 14:14. "
        "The default zone is UTC.",
    ),
    "until": _flag(_TEXT, "--until", "TIME", "Only requests that arrived before this time."),
    "where": _flag(_TEXT, "--where", "EXPR", "Only requests like 'ttft_ms > 500 and team == \"search\"'."),
    "trace_ids": _flag(_IDS, "--trace-id", "ID", "Only this trace id or request id. May be repeated."),
    "sessions": _flag(_IDS, "--session", "ID", "Only this session, as sent or as its hash. May be repeated."),
    "users": _flag(_IDS, "--user", "ID", "Only this user, as sent or as its hash. May be repeated."),
    "api_keys": _flag(
        bool, "--key", None, "Only the API keys, or their hashes, read from stdin, one per line."
    ),
}


def with_selection[R](command: Callable[..., R]) -> Callable[..., R]:
    """Give a command the selection flags in place of its `selection: Selection` parameter.

    It also gets `--config`, if it has none, because ids are hashed with the sidecar's secret.
    """
    signature = inspect.signature(command)
    own = [parameter for parameter in signature.parameters.values() if parameter.name != "selection"]
    added = {f"select_{name}": flag for name, flag in _FLAGS.items()}
    added |= {} if "config" in signature.parameters else {"config": ConfigFlag}

    @functools.wraps(command)
    def run(**given: Any) -> R:
        chosen = {name: value for name in _FLAGS if (value := given.pop(f"select_{name}")) is not None}
        chosen["api_keys"] = read_api_keys() if chosen.get("api_keys") else ()
        config = given.pop("config") if "config" in added else given["config"]
        return command(**given, selection=Selection(**chosen, load_keys=functools.partial(keys_of, config)))

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [parameter.replace(kind=keyword) for parameter in own] + [
        inspect.Parameter(name, keyword, annotation=flag, default=False if "api_keys" in name else None)
        for name, flag in added.items()
    ]
    run.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def read_api_keys() -> list[str]:
    """Read keys from stdin, so that none is left in the shell's history. A leading `Bearer` is dropped."""
    if sys.stdin.isatty():
        text = getpass.getpass("API key (not shown): ")
    else:
        data = sys.stdin.buffer.read()
        text = data.decode(
            "utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace"
        )
    if keys := [line.split()[-1] for line in text.splitlines() if line.strip()]:
        return keys
    raise TracetapError("No key on stdin. Pipe it in, or run in a terminal to be asked for it.")


def keys_of(config: Path | None) -> Keys:
    if config is None:  # The settings are slow to import.
        return load_keys()
    from tracetap_capture.settings import load_section
    from tracetap_capture.settings.selection import SelectionSettings

    return load_keys(load_section(SelectionSettings, config).secret)
