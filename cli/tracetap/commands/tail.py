from typing import Annotated

import typer

from tracetap.flags.sources import SourcesArgument, WhereFlag
from tracetap.output import remark


def tail(
    sources: SourcesArgument,
    json: Annotated[bool, typer.Option("--json", help="Print whole records, one a line.")] = False,
    where: WhereFlag = None,
    text: Annotated[bool, typer.Option("--text", help="Also show the last message and the answer.")] = False,
    from_start: Annotated[bool, typer.Option("--from-start", help="Begin with what is there.")] = False,
    no_follow: Annotated[bool, typer.Option("--no-follow", help="Print what is there, and end.")] = False,
) -> None:
    """Follow captures, one line a request.

    A sidecar that asks for a token gets the one in TRACETAP_TAIL_TOKEN.
    """
    from tracetap.views.stream import RecordPrinter
    from tracetap_record.where import compile_where
    from tracetap_store.follow import Notice, follow
    from tracetap_store.sources import read_source

    matches, printer = compile_where(where or "true"), RecordPrinter(json=json, text=text)
    stored = (record for source in sources for record in read_source(source))
    for item in stored if no_follow else follow(sources, from_start=from_start):
        if isinstance(item, Notice):
            remark(item.text, "yellow" if item.missed else "dim")
        elif item is not None and matches(item):
            printer.show(item)
    if not printer.shown:
        remark("No record matches." if where else "No records yet.", "dim")
