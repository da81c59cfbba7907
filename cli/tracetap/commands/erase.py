"""`tracetap erase`."""

import getpass
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tracetap.output import JsonFlag, print_json, print_table, progress, remark
from tracetap.setting_flags import ConfigFlag
from tracetap_capture.errors import TracetapError

if TYPE_CHECKING:
    from tracetap_exporters.erase import Erasure, Selection

INCOMPLETE = 3  # The exit status when something that was asked for may remain.
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_AGE = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(s|sec|seconds?|m|min|minutes?|h|hours?|d|days?|w|weeks?)")


def _values(flag: str, help: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, metavar="ID", help=f"{help} May be repeated.")
    return option


def erase(
    sources: Annotated[
        list[str], typer.Argument(metavar="SOURCE...", help="A capture folder, s3://BUCKET/PREFIX, or a hub.")
    ],
    key: Annotated[
        bool, typer.Option("--key", help="By API key, or its hash. Reads them from stdin, one a line.")
    ] = False,
    user: Annotated[list[str] | None, _values("--user", "By the user's id as sent, or its hash.")] = None,
    session: Annotated[list[str] | None, _values("--session", "By session, as sent or as recorded.")] = None,
    trace_id: Annotated[list[str] | None, _values("--trace-id", "By trace id.")] = None,
    older_than: Annotated[
        str | None, typer.Option("--older-than", metavar="AGE", help="By age, such as 30d or 12h.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Go ahead. Without this, nothing is changed.")] = False,
    config: ConfigFlag = None,
    json: JsonFlag = False,
) -> None:
    """Remove the records that meet every given condition. Only shows them until you add --yes."""
    from tracetap_capture.keys import load_keys
    from tracetap_capture.settings import load_section
    from tracetap_capture.settings.selection import SelectionSettings
    from tracetap_exporters.erase import Selection

    for number, source in enumerate(sources, 1):
        _check_source(source, f"Source {number}" if key else source)
    secret = load_section(SelectionSettings, config).secret
    selection = Selection(
        load_keys(secret.get_secret_value() if secret else None),
        api_keys=_read_keys() if key else (),
        users=user or (),
        sessions=session or (),
        trace_ids=trace_id or (),
        before_s=None if older_than is None else time.time() - _age_s(older_than),
    )
    if not selection:
        raise TracetapError("Say what to erase: --key, --user, --session, --trace-id or --older-than.")
    if "" in [*(user or ()), *(session or ()), *(trace_id or ())]:
        raise TracetapError("An id is empty. Is a shell variable unset?")
    erasure = _erase(sources, selection, yes)
    is_complete = not erasure.unchanged and not any(erasure.open_segments.values())
    (_print_as_json if json else _print_as_table)(erasure, yes)
    if yes and not is_complete:
        raise typer.Exit(INCOMPLETE)


def _check_source(source: str, name: str) -> None:
    """With --key a stray argument may be the key itself, so `name` is what the message may show."""
    from tracetap_hub.erase import is_hub
    from tracetap_hub.folder import CARD_FILE

    if source.startswith("s3://"):
        return
    if not (folder := Path(source)).is_dir():
        hint = "" if name == source else " --key takes no value: give the key on stdin."
        raise TracetapError(f"{name} is not a capture folder, an s3:// prefix or a hub.{hint}")
    # Rewriting a hub's files as if they were segments would leave its cards and index behind.
    if not is_hub(folder) and any(folder.rglob(CARD_FILE)):
        raise TracetapError(f"{source} holds a hub's datasets. Name the hub itself, and captures apart.")


def _read_keys() -> list[str]:
    text = (
        getpass.getpass("API key: ")
        if sys.stdin.isatty()
        else sys.stdin.buffer.read().decode(errors="replace")
    )
    # As in a request, a scheme such as `Bearer` is not part of the key.
    if keys := [line.split()[-1] for line in text.removeprefix("\ufeff").splitlines() if line.strip()]:
        return keys
    raise TracetapError("No key on stdin. Pipe it in, or run in a terminal to be asked for it.")


def _age_s(age: str) -> float:
    if not (found := _AGE.fullmatch(age.strip().lower())):
        raise TracetapError(
            f"Cannot read the age '{age}'. Give a number and a unit, such as 30d, 12h or 90m."
        )
    return float(found[1]) * _SECONDS[found[2][0]]


def _erase(sources: list[str], selection: "Selection", apply: bool) -> "Erasure":
    from tracetap_exporters.erase import Erasure, erase_from_store
    from tracetap_exporters.store import open_store
    from tracetap_hub.erase import erase_from_hub, is_hub

    erasure = Erasure()
    hubs = [source for source in dict.fromkeys(sources) if is_hub(source)]
    # Folders come before buckets, so that a segment uploaded meanwhile is met in the bucket.
    others = sorted(
        (source for source in dict.fromkeys(sources) if source not in hubs), key=lambda s: "://" in s
    )
    with progress() as report:
        for store in [open_store(source) for source in others]:
            erase_from_store(store, selection, apply, erasure, report)
        for hub in hubs:
            report(f"Reading {hub}", 0, None)
            found = erase_from_hub(hub, selection, apply)
            erasure.counts.update({str(Path(hub, name)): count for name, count in found.datasets.items()})
            erasure.counts.update(found.copies)
            erasure.unchanged |= found.unchanged
    for key_id in sorted(selection.other_secrets):
        erasure.unchanged[f"records with key_id {key_id}"] = (
            "Another secret made their hashes. Erase again with TRACETAP_SECRET set to it."
        )
    return erasure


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
        place: f"Still open, with {count:,} such records so far. Erase again once it is sealed."
        for place, count in erasure.open_segments.items()
    }
    if left := still_open | erasure.unchanged:
        print_table(["Not changed" if applied else "Cannot change", "Why"], left.items())
    total = erasure.counts.total()
    records = f"{total:,} record{'' if total == 1 else 's'}"
    if not total:
        remark("No record to remove." if left else "No record matches.")
    else:
        remark(f"Removed {records}." if applied else f"Would remove {records}. To go ahead, add --yes.")
