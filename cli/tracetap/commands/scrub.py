"""`tracetap scrub`."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

import orjson
import typer

from tracetap.flags.config import ConfigFlag
from tracetap.output import remark
from tracetap_capture.settings import load_section
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_record.errors import TracetapError

MAX_TEXT_BYTES = 256 * 2**20


def scrub(
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Read and write one JSON string per line.")] = False,
    names: Annotated[
        bool,
        typer.Option("--names", help="Also find names in free text, with the models of the 'names' extra."),
    ] = False,
    config: ConfigFlag = None,
) -> None:
    """Try the scrubber on any text, from stdin to stdout."""
    from tracetap_capture.scrub import Scrubber
    from tracetap_record.keys import load_keys

    keys = load_keys(load_section(SelectionSettings, config).secret)
    scrubber = Scrubber(keys, load_section(ScrubSettings, config), names)
    if sys.stdin.isatty():
        remark("Type or paste the text, then press Ctrl-D.")
    if jsonl:
        for text in _json_strings():
            sys.stdout.buffer.write(_encoded(scrubber.text(text)) + b"\n")
            sys.stdout.buffer.flush()
    else:
        text = _decoded(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "The input")
        sys.stdout.buffer.write(scrubber.text(text).encode())


def _json_strings() -> Iterator[str]:
    for number, line in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_TEXT_BYTES + 1), b""), 1):
        if line.isspace():
            continue
        if not isinstance(text := _parsed(line, number), str):
            raise TracetapError(
                f'Line {number} is not a JSON string, such as "some text". For other text, leave out --jsonl.'
            )
        yield text


# orjson is several times as fast as `json`, but refuses half of a surrogate pair, which is left when
# JavaScript cuts a string.
def _parsed(line: bytes, number: int) -> object:
    with suppress(orjson.JSONDecodeError):
        return orjson.loads(line)
    with suppress(ValueError, RecursionError):
        return json.loads(_decoded(line, f"Line {number}").removeprefix("\ufeff"))
    return None


def _encoded(text: str) -> bytes:
    try:
        return orjson.dumps(text)
    except orjson.JSONEncodeError:
        return json.dumps(text).encode()


def _decoded(data: bytes, what: str) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise TracetapError(f"{what} is over {MAX_TEXT_BYTES >> 20} MB. Split it.")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise TracetapError(f"{what} is not UTF-8. Convert it first, for example with iconv.") from None
