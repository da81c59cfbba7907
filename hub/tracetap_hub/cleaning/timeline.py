"""The last step for the records that stay: the fields that depend on other records."""

from collections.abc import Iterable, Iterator

import orjson

from tracetap_hub.cleaning.cleaner import CleaningJob
from tracetap_hub.summary import Entry, Summary
from tracetap_store.jsonl import encode_record


def entries(
    kept: Iterable[tuple[bytes, str | None]], job: CleaningJob, start_s: float, first_order: int = 0
) -> Iterator[Entry]:
    """`kept` has each of the cleaner's lines with its inferred session, in order of arrival."""
    for order, (line, session) in enumerate(kept, first_order):
        _, encoded, body = line.split(b"\t", 2)
        summary = Summary._make(orjson.loads(encoded))
        if session or job.renumbers:
            record = orjson.loads(body)
            if session:
                record["session_id"], summary = session, summary._replace(session_id=session)
            if job.renumbers:
                record["arrival_order"] = order
            body = encode_record(record)
        if not job.pool:  # Samples have no timeline. Appending the field saves parsing the record again.
            body = b'%b,"offset_ms":%d}\n' % (body[:-2], round((summary.arrival_s - start_s) * 1000))
        yield body, summary
