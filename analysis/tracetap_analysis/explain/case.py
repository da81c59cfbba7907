"""All that is known of one request."""

from collections.abc import Sequence
from dataclasses import dataclass

from tracetap_analysis.explain import evidence, search
from tracetap_analysis.explain.request import Request
from tracetap_record.fields import timing
from tracetap_record.record import Record


@dataclass(frozen=True)
class Case:
    record: Record
    request: Request
    trace: list[Request]  # every request with its trace id
    usual: evidence.Usual
    previous: evidence.PreviousTurn | None
    long_prefills: list[evidence.LongPrefill]
    in_flight: int

    @property
    def stall_ms(self) -> float:
        return timing(self.record).get("client_stall_ms") or 0


def gather(trace_id: str, sources: Sequence[str], period: search.Period = (None, None)) -> Case:
    record, trace = search.find_trace(trace_id, sources, period)
    request = Request.of(record)
    earlier = search.find_previous_turn(record, sources)
    previous = evidence.compare_turns(record, earlier) if earlier else None
    neighbours = search.find_neighbours(request, sources)
    return Case(
        record,
        request,
        trace,
        evidence.find_usual(request, neighbours, previous.missed_tokens if previous else 0),
        previous,
        evidence.find_long_prefills(request, neighbours),
        evidence.count_in_flight(request, neighbours),
    )
