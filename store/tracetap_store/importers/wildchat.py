"""WildChat: conversations with the time at which each answer ended."""

from collections.abc import Iterator
from itertools import accumulate

from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    SIMULATED_ARRIVAL,
    ImportContext,
    ImportFormat,
    arrival,
    counted,
)
from tracetap_store.importers.conversations import answered_turns, new_session


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    """The set says when answers ended, never when requests arrived. Those times still keep the daily rhythm.

    Its `hashed_ip`, `header` and `state` together identify people, and are never read.
    """
    turns, session = answered_turns(row), new_session(context)
    last_s = context.unix_s("timestamp", row.need("timestamp"))
    before_last_s = list(accumulate((context.turn_gap_s() for _ in turns[1:]), initial=0.0))
    for turn in turns:
        ended, made_up_s = turn.source.get("timestamp"), last_s - before_last_s.pop()
        if isinstance(given := turn.source.get("usage"), dict):
            usage = FileRow(row.line, given)
            if usage.get("prompt_tokens") is not None:
                counts = counted(usage.count("prompt_tokens"), usage.count("completion_tokens"))
                turn.completion["usage"] = counts["usage"]
        sampling = {
            n: turn.source.number(n) for n in ("temperature", "top_p") if turn.source.get(n) is not None
        }
        yield arrival(
            made_up_s if ended is None else context.unix_s("timestamp", ended),
            SIMULATED_ARRIVAL,
            session_id=session,
            model=row.label("model"),
            sampling=sampling or None,
            messages=turn.prompt,
            completion=turn.completion,
        )


FORMAT = ImportFormat(
    "wildchat",
    ("conversation,conversation_hash", "conversation,timestamp,detoxify_moderation"),
    _convert,
    "ODC-By-1.0",
    "WildChat (allenai)",
)
