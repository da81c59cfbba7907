"""Parsers for flags that take a duration or a size: `typer.Option(parser=seconds, metavar="TIME")`."""

from collections.abc import Callable
from functools import partial

import typer

from tracetap_record.units import parse_duration, parse_size


def _for_flags[T](parse: Callable[[str], T]) -> Callable[[object], T]:
    def parser(value: object) -> T:
        try:
            return parse(str(value))  # Typer passes a flag's default through the parser too.
        except ValueError as error:
            raise typer.BadParameter(f"'{value}' {error}") from None

    return parser


seconds = _for_flags(parse_duration)
milliseconds = _for_flags(partial(parse_duration, unit="ms"))
size_bytes = _for_flags(parse_size)
