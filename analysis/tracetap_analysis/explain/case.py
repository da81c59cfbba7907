"""All that is known of one request."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracetap_analysis.explain import evidence, search
from tracetap_record.fields import timing
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_store.reader import Requests


@dataclass(frozen=True)
class Case:
    record: Record
    request: Row
    trace: list[Row]  # every request with its trace id
    usual: evidence.Usual
    previous: evidence.PreviousTurn | None
    long_prefills: list[evidence.LongPrefill]
    in_flight: int

    @property
    def stall_ms(self) -> float:
        return timing(self.record).get("client_stall_ms") or 0


def gather(trace_id: str, requests: Requests) -> Case:
    """The request must be among `requests`. Its neighbours come from the same sources, selected or not."""
    record, trace = search.find_trace(trace_id, requests)
    return case_of(record, trace, *search.find_context(Row.of(record), requests.reader))


def case_of(record: Record, trace: list[Row], earlier: Record | None, neighbours: Sequence[Row]) -> Case:
    request = Row.of(record)
    previous = evidence.compare_turns(record, earlier) if earlier else None
    return Case(
        record,
        request,
        trace,
        evidence.find_usual(request, neighbours, previous.missed_tokens if previous else 0),
        previous,
        evidence.find_long_prefills(request, neighbours),
        evidence.count_in_flight(request, neighbours),
    )
