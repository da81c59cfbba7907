"""The last step for the records that stay: the fields that depend on other records."""

from collections.abc import Iterable, Iterator

import orjson

from tracetap_hub.cleaning.cleaner import CleaningJob
from tracetap_hub.summary import Entry


def entries(
    kept: Iterable[tuple[bytes, float, str | None]], job: CleaningJob, start_s: float, first_order: int = 0
) -> Iterator[Entry]:
    """`kept` has each of the cleaner's lines with its arrival and inferred session, in order of arrival."""
    for order, (line, arrival_s, session) in enumerate(kept, first_order):
        body, _, summary = line.rpartition(b"\t")
        if session:
            summary, body = _with(summary, session_id=session) + b"\n", _with(body, session_id=session)
        if job.renumbers:
            body = _with(body, arrival_order=order)
        if job.pool:  # Samples have no timeline.
            yield body + b"\n", summary
        else:  # Appending the field saves parsing the record again.
            yield b'%b,"offset_ms":%d}\n' % (body[:-1], round((arrival_s - start_s) * 1000)), summary


def _with(encoded: bytes, **fields: object) -> bytes:
    return orjson.dumps(orjson.loads(encoded) | fields)
