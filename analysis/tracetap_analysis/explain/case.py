"""The facts about one request that its explanation is made from."""

from dataclasses import dataclass

from tracetap_analysis.explain import evidence, search
from tracetap_analysis.explain.ahead import Ahead, find_ahead
from tracetap_analysis.explain.senders import Senders
from tracetap_record.fields import timing
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_store.reader import Requests
from tracetap_store.table import RowTable


@dataclass(frozen=True)
class Case:
    record: Record
    request: Row
    trace: list[Row]  # every request with its trace id
    usual: evidence.Usual
    previous: evidence.PreviousTurn | None
    long_prefills: list[evidence.LongPrefill]
    in_flight: int
    ahead: Ahead | None

    @property
    def stall_ms(self) -> float:
        return timing(self.record).get("client_stall_ms") or 0


def gather(trace_id: str, requests: Requests, by: str | None = None) -> Case:
    """Collect the facts about one of `requests`. Its neighbours come from the same sources, selected or not.

    `by` is the label or column that tells senders apart.
    """
    record, trace = search.find_trace(trace_id, requests)
    nearby, senders = search.load_neighbours(Row.of(record), requests.reader, by)
    return case_of(record, trace, search.find_previous_turn(Row.of(record), nearby), nearby, senders)


def case_of(
    record: Record, trace: list[Row], earlier: Record | None, nearby: RowTable, senders: Senders
) -> Case:
    """Build the case. `evidence.load_nearby` must have been called on `nearby`."""
    request = Row.of(record)
    previous = evidence.compare_turns(record, earlier) if earlier else None
    return Case(
        record,
        request,
        trace,
        evidence.find_usual(request, nearby, previous.missed_tokens if previous else 0),
        previous,
        evidence.find_long_prefills(request, nearby),
        evidence.count_in_flight(request, nearby),
        find_ahead(request, nearby, senders),
    )
