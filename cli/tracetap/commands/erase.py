"""`tracetap erase`."""

import time
from typing import TYPE_CHECKING, Annotated

import typer

from tracetap.flags.config import ConfigFlag
from tracetap.flags.selection import read_api_keys
from tracetap.output import JsonFlag, print_json, print_table, progress, remark
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_record.times import parse_age_s

if TYPE_CHECKING:
    from tracetap_store.erase import Erasure

INCOMPLETE = 3  # The exit status when something that was asked for may remain.


def _values(flag: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, metavar="ID", help=f"{help} May be repeated.")
    return option


def erase(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="A capture folder, s3://BUCKET/PREFIX, or a hub.")
    ],
    key: Annotated[
        bool,
        typer.Option(
            "--key", help="Erase the records of API keys, or their hashes, read from stdin, one per line."
        ),
    ] = False,
    user: Annotated[
        list[str] | None, _values("--user", "Erase this user's records. Give the id as sent, or its hash.")
    ] = None,
    session: Annotated[
        list[str] | None, _values("--session", "Erase this session. Give the id as sent, or its hash.")
    ] = None,
    trace_id: Annotated[
        list[str] | None, _values("--trace-id", "Erase the records with this trace id.")
    ] = None,
    older_than: Annotated[
        str | None,
        typer.Option(
            "--older-than", metavar="AGE", help="Erase records older than this, such as 30d or 12h."
        ),
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Really erase. Without this, nothing is changed.")
    ] = False,
    config: ConfigFlag = None,
    json: JsonFlag = False,
) -> None:
    """Remove the records that meet every given condition. Without --yes, only show what would be removed."""
    from tracetap_capture.settings import load_section
    from tracetap_capture.settings.selection import SelectionSettings
    from tracetap_hub.erase_sources import check_sources, erase_sources
    from tracetap_record.keys import load_keys
    from tracetap_store.erase_selection import EraseSelection

    check_sources(sources, by_key=key)
    selection = EraseSelection(
        load_keys(load_section(SelectionSettings, config).secret),
        api_keys=read_api_keys() if key else (),
        users=user or (),
        sessions=session or (),
        trace_ids=trace_id or (),
        before_s=None if older_than is None else _before_s(older_than),
    )
    if not selection:
        raise TracetapError("Say what to erase: --key, --user, --session, --trace-id or --older-than.")
    if "" in [*(user or ()), *(session or ()), *(trace_id or ())]:
        raise TracetapError("An id is empty. Is a shell variable unset?")
    with progress() as report:
        erasure = erase_sources(sources, selection, yes, report)
    is_complete = not erasure.unchanged and not erasure.open_segments
    (_print_as_json if json else _print_as_table)(erasure, yes)
    if yes and not is_complete:
        raise typer.Exit(INCOMPLETE)


def _before_s(age: str) -> float:
    if (age_s := parse_age_s(age)) is None:
        raise TracetapError(
            f"Cannot read the age '{age}'. Give a number and a unit, such as 30d, 12h or 90m."
        )
    return time.time() - age_s


def _print_as_json(erasure: "Erasure", applied: bool) -> None:
    print_json(
        {
            "applied": applied,
            "records": erasure.counts.total(),
            "places": erasure.counts,
            "open_segments": erasure.open_segments,
            "unchanged": erasure.unchanged,
        }
    )


def _print_as_table(erasure: "Erasure", applied: bool) -> None:
    if erasure.counts:
        print_table(["Removed from" if applied else "Would remove from", "Records"], erasure.counts.items())
    still_open = {
        place: (
            f"It is open, and its sidecar did not seal it in time. Matching records: {count:,}. "
            "Erase again once it is sealed."
        )
        for place, count in erasure.open_segments.items()
    }
    if left := still_open | erasure.unchanged:
        print_table(["Not changed" if applied else "Cannot change", "Why"], left.items())
    total = erasure.counts.total()
    records = f"{plural(total, 'record')}"
    if not total:
        remark("Nothing is removed. See the list above." if left else "No record matches.")
    else:
        remark(f"Removed {records}." if applied else f"Would remove {records}. To go ahead, add --yes.")
