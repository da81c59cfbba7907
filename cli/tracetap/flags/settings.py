"""Command-line flags generated from the settings' own definition."""

import inspect
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel, ByteSize, SecretStr
from pydantic.fields import FieldInfo

from tracetap_capture.settings import flag_name
from tracetap_capture.settings.section import Section, duration_unit, plain_type


def with_setting_flags[F: Callable[..., None]](*sections: type[Section]) -> Callable[[F], F]:
    """Give a command one flag for each setting. They arrive in its `**flags`, as None where not given."""

    def decorate(command: F) -> F:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        taken = {parameter.name for parameter in own}
        flags = [flag for section in sections for flag in _flags(section) if flag.name not in taken]
        command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
        command.__annotations__ |= {flag.name: flag.annotation for flag in flags}
        return command

    return decorate


def has_flag(field: FieldInfo) -> bool:
    """False for secrets, which would show in the process list, and for nested settings."""
    kind = plain_type(field.annotation)
    inner = plain_type(get_args(kind)[0]) if get_origin(kind) in (list, tuple) else kind
    nested = isinstance(inner, type) and issubclass(inner, BaseModel | SecretStr)
    return not nested and get_origin(inner) is not dict


def default_text(field: FieldInfo) -> str:
    default = None if field.is_required() else field.get_default(call_default_factory=True)
    if isinstance(default, ByteSize):
        return default.human_readable().replace(".0", "")
    if isinstance(default, list | tuple):
        return ", ".join(map(str, default))
    return (
        str(default).lower() if isinstance(default, bool) else "" if default in (None, {}) else str(default)
    )


def _flags(section: type[Section]) -> Iterator[inspect.Parameter]:
    for name, field in section.model_fields.items():
        if not has_flag(field):
            continue
        kind, flag = plain_type(field.annotation), flag_name(name)
        # Values stay text here: the settings validate them, the same way wherever they came from.
        parsed: Any = bool if kind is bool else list[str] if get_origin(kind) in (list, tuple) else str
        option = typer.Option(
            f"{flag}/--no-{flag[2:]}" if kind is bool else flag,
            help=field.description,
            metavar=None if kind is bool else _metavar(name, kind),
            show_default=default_text(field) or False,
            rich_help_panel=section.__doc__,
        )
        yield inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[parsed | None, option]
        )


def _metavar(name: str, kind: Any) -> str:
    if get_origin(kind) is Literal:
        return "|".join(map(str, get_args(kind)))
    if name.endswith(("listen", "admin")):
        return "HOST:PORT"
    if duration_unit(name):
        return "TIME"
    if name.endswith(("upstream", "url", "endpoint")):
        return "URL"
    return {Path: "PATH", ByteSize: "SIZE", int: "N", float: "X"}.get(kind, "TEXT")
