"""`tracetap doctor`"""

from collections import defaultdict
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracetap.flags.config import ConfigFlag
from tracetap.flags.settings import with_setting_flags
from tracetap.output import JsonFlag, print_json, print_table, printable, remark
from tracetap_capture.settings import load_settings
from tracetap_capture.settings.engine import EngineSettings
from tracetap_record.units import with_scheme

if TYPE_CHECKING:
    from tracetap_capture.recorder.checkup import Checkup
    from tracetap_store.missing import Missing

INCOMPLETE_STATUS = 3


@with_setting_flags(EngineSettings)
def doctor(
    upstream: Annotated[str | None, typer.Option(metavar="URL", help="The inference server.")] = None,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Model to send the request to. Default: the first that the engine lists."
        ),
    ] = None,
    admin: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="A running sidecar's admin address, to list the routes that it serves but does not capture.",
        ),
    ] = None,
    config: ConfigFlag = None,
    json: JsonFlag = False,
    **flags: Any,
) -> None:
    """Send one small request to an engine, and show which record fields it fills and how to get the rest.

    Exits with 0 if records will have timings and token counts, 3 if not, and 1 if the request fails.
    """
    from tracetap_capture.recorder.checkup import examine

    settings = load_settings(config, upstream=upstream, **flags)
    checkup = examine(settings, model)
    missing = _ask_sidecar(admin or settings.admin) if admin or "admin" in settings.model_fields_set else None
    if json:
        uncaptured = missing.uncaptured if missing else None
        print_json({"complete": checkup.is_complete, **asdict(checkup), "uncaptured": uncaptured})
    else:
        _print(checkup)
        if missing:
            print(printable(missing.uncaptured_sentence() or "The sidecar has served no uncaptured route."))
        else:
            print("To list the routes that a running sidecar does not capture, give its --admin address.")
    if not checkup.is_complete:
        raise typer.Exit(INCOMPLETE_STATUS)


def _ask_sidecar(address: str) -> "Missing | None":
    from tracetap_store.sidecar_client import SidecarClient

    if health := SidecarClient(with_scheme(address)).health():
        return health.missing
    remark(f"No sidecar answers at {address}, so uncaptured routes are not listed.", "yellow")
    return None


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
