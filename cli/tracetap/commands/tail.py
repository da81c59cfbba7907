"""`tracetap tail`"""

from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import progress, remark, warn_of_missing


@with_selection
def tail(
    sources: SourcesArgument,
    selection: Selection,
    json: Annotated[bool, typer.Option("--json", help="Print whole records, one per line.")] = False,
    text: Annotated[bool, typer.Option("--text", help="Also show the last message and the answer.")] = False,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Print the stored records first. Implied by --since.")
    ] = False,
    no_follow: Annotated[
        bool, typer.Option("--no-follow", help="Print the stored records and exit. Implied by --until.")
    ] = False,
    hub: HubFlag = DEFAULT_HUB,
) -> None:
    """Print a line for each request as it is recorded. Times are in UTC.

    If a sidecar asks for a token, set TRACETAP_TAIL_TOKEN.
    """
    from tracetap.views.stream import RecordPrinter
    from tracetap_store.follow import FollowNotice
    from tracetap_store.follow_selection import can_grow, follow_selection
    from tracetap_store.reader import open_requests

    printer = RecordPrinter(json=json, text=text)
    if no_follow or selection.until is not None or not any(can_grow(source, hub) for source in sources):
        with progress() as update:
            requests = open_requests(sources, selection, hub, update)
        warn_of_missing(requests)
        for record in requests.records(halves=True):
            printer.show(record)
        if not printer.shown:
            remark("No record matches." if selection else "No records yet.", "dim")
        return
    for item in follow_selection(sources, selection, hub, from_start=from_start or bool(selection.since)):
        if isinstance(item, FollowNotice):
            remark(item.text, "yellow" if item.is_warning else "dim")
        elif item is not None:
            printer.show(item)
