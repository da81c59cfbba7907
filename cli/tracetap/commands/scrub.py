"""`tracetap scrub`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from tracetap.output import remark
from tracetap.setting_flags import ConfigFlag
from tracetap_capture.errors import TracetapError
from tracetap_capture.settings import load_section
from tracetap_capture.settings.scrub import ScrubSettings

MAX_TEXT_BYTES = 256 * 2**20


def scrub(
    jsonl: Annotated[bool, typer.Option("--jsonl", help="Read and write one JSON string a line.")] = False,
    names: Annotated[
        bool,
        typer.Option("--names", help="Also find names in free text, with the models of the 'names' extra."),
    ] = False,
    config: ConfigFlag = None,
) -> None:
    """Try the scrubber on any text, from stdin to stdout."""
    from tracetap_capture.keys import load_keys
    from tracetap_capture.scrub import Scrubber

    scrubber = Scrubber(load_keys(), load_section(ScrubSettings, config), names)
    if sys.stdin.isatty():
        remark("Type or paste the text, then press Ctrl-D.")
    if jsonl:
        for text in _json_strings():
            # A lone surrogate can only stand inside the string, where its escape is valid JSON.
            line = json.dumps(scrubber.text(text), ensure_ascii=False) + "\n"
            sys.stdout.buffer.write(line.encode(errors="backslashreplace"))
            sys.stdout.buffer.flush()
    else:
        text = _decoded(sys.stdin.buffer.read(MAX_TEXT_BYTES + 1), "The input")
        sys.stdout.buffer.write(scrubber.text(text).encode())


def _json_strings() -> Iterator[str]:
    for number, data in enumerate(iter(lambda: sys.stdin.buffer.readline(MAX_TEXT_BYTES + 1), b""), 1):
        if not (line := _decoded(data, f"Line {number}").removeprefix("\ufeff").strip()):
            continue
        try:
            text = json.loads(line)
        except (ValueError, RecursionError):
            text = None
        if not isinstance(text, str):
            raise TracetapError(
                f'Line {number} is not a JSON string, such as "some text". For other text, leave out --jsonl.'
            )
        yield text


def _decoded(data: bytes, what: str) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise TracetapError(f"{what} is over {MAX_TEXT_BYTES >> 20} MB. Split it.")
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise TracetapError(f"{what} is not UTF-8. Convert it first, for example with iconv.") from None
