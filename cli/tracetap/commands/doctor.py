"""`tracetap doctor`"""

from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracetap.flags.config import ConfigFlag
from tracetap.flags.settings import with_setting_flags
from tracetap.output import JsonFlag, print_json, print_table, printable
from tracetap_capture.settings import load_settings
from tracetap_capture.settings.engine import EngineSettings

if TYPE_CHECKING:
    from tracetap_capture.recorder.checkup import Checkup

INCOMPLETE_STATUS = 3


@with_setting_flags(EngineSettings)
def doctor(
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="The inference server.")] = None,
    model: Annotated[
        str | None,
        typer.Option(help="Model to send the request to. Default: the first that the engine lists."),
    ] = None,
    config: ConfigFlag = None,
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Send one small request to an engine, and show which record fields it fills and how to get the rest.

    Exits with 0 if records will have timings and token counts, 3 if not, and 1 if the request fails.
    """
    from tracetap_capture.recorder.checkup import examine

    checkup = examine(load_settings(config, upstream=upstream, **flags), model)
    if json:
        print_json({"complete": checkup.is_complete, **asdict(checkup)})
    else:
        _print(checkup)
    if not checkup.is_complete:
        raise typer.Exit(INCOMPLETE_STATUS)


def _print(checkup: "Checkup") -> None:
    engine = checkup.engine
    name = f"{engine.name} {engine.version or ''}".strip() if engine and engine.name else "not recognised"
    print(
        printable(
            f"Engine: {name}. Sent one request for {checkup.model or 'its model'} to {checkup.endpoint}."
        )
    )
    if engine and engine.settings:
        print("Settings:", ", ".join(f"{key}={value}" for key, value in engine.settings.items()))
    rows = [
        (check.field, check.filled, check.source, None if isinstance(check.value, dict) else check.value)
        for check in checkup.fields
    ]
    print_table(("field", "filled", "source", "this request"), rows)
    missing = defaultdict(list)
    for check in checkup.fields:
        if not check.filled:
            missing[check.advice or "This engine does not report it."].append(check.field)
    for advice, fields in missing.items():
        print(f"{', '.join(fields)}:\n  {printable(advice)}")
    if checkup.note:
        print(checkup.note)
