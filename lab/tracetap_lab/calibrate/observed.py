"""When each captured request was scheduled, gave its first token and ended, by replica."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from tracetap_analysis.workload import Request, request_of
from tracetap_lab.simulate.phases import Mask, Phases
from tracetap_record import fields
from tracetap_record.record import Record

MAX_RECORDS = 200_000  # More add time and no accuracy.


@dataclass(frozen=True)
class Observed(Phases):
    """One replica's requests. Times are NaN where the engine gave none."""

    requests: list[Request]

    @property
    def is_timed(self) -> Mask:
        return ~np.isnan(self.finished_s)

    def only(self, chosen: Mask) -> "Observed":
        requests = [request for request, keep in zip(self.requests, chosen, strict=True) if keep]
        columns = {name: column[chosen] for name, column in vars(self).items() if name != "requests"}
        return Observed(**columns, requests=requests)


@dataclass(slots=True)
class Capture:
    replicas: dict[str, Observed] = field(default_factory=dict)
    records: int = 0
    arrivals: int = 0
    """How many requests the sidecars saw meanwhile, going by `arrival_order`."""
    counts: Counter[str] = field(default_factory=Counter)
    """Of records that are `timed`, `simulated`, or seen by a `proxy`."""


def observe(records: Iterable[Record]) -> Capture:
    capture, start_s = Capture(), None
    rows: defaultdict[str, list[tuple[Request, tuple[float, float, float]]]] = defaultdict(list)
    orders: defaultdict[str | None, list[int]] = defaultdict(list)
    for record in islice(records, MAX_RECORDS):
        start_s = fields.arrival_s(record) if start_s is None else start_s
        orders[record.get("instance")].append(record["arrival_order"])
        if request := request_of(record, start_s):
            moments = _moments(record, request.arrival_s)
            replica = (record.get("engine") or {}).get("replica") or record.get("instance") or ""
            rows[replica].append((_as_it_ran(request, record), moments))
            capture.counts["timed"] += not math.isnan(moments[0])
            capture.counts["simulated"] += "simulated_engine" in (record.get("flags") or ())
            capture.counts["proxy"] += fields.timing(record).get("e2e_ms") is not None
    capture.records = sum(map(len, orders.values()))
    capture.arrivals = sum(max(seen) - min(seen) + 1 for seen in orders.values())
    for replica, found in sorted(rows.items(), key=lambda item: -len(item[1])):
        table = [
            (r.arrival_s, *moments, r.prompt_tokens, r.output_tokens, r.cached_tokens) for r, moments in found
        ]
        columns = dict(zip(Phases.__match_args__, np.array(table).T, strict=True))
        capture.replicas[replica] = Observed(**columns, requests=[request for request, _ in found])
    return capture


def _as_it_ran(request: Request, record: Record) -> Request:
    """Where the engine said what it had cached, that counts, and not what the hashes would predict."""
    if fields.usage(record).get("cached_tokens") is None:
        return request
    cached = min(request.cached_tokens, request.prompt_tokens - 1)
    return request._replace(blocks=(), reply_blocks=(), cached_tokens=cached)


def _moments(record: Record, arrival_s: float) -> tuple[float, float, float]:
    """Counted back from the reply's end where a proxy saw it: what precedes the engine's queue is unknown."""
    engine = fields.server_metrics(record)
    prefill_ms, decode_ms = engine.get("prefill_dur_ms"), engine.get("decode_dur_ms")
    if decode_ms is None and (fields.completion_tokens(record) or 0) <= 1:
        decode_ms = 0
    queue_ms, ttft_ms = engine.get("queue_delay_ms"), engine.get("ttft_ms")
    if prefill_ms is None and queue_ms is not None and ttft_ms is not None:
        prefill_ms = ttft_ms - queue_ms
    if prefill_ms is None or decode_ms is None or min(prefill_ms, decode_ms) < 0:
        return (math.nan,) * 3
    if (e2e_ms := fields.timing(record).get("e2e_ms")) is not None:
        queue_ms = e2e_ms - decode_ms - prefill_ms
    elif queue_ms is None and ttft_ms is not None:
        queue_ms = ttft_ms - prefill_ms
    scheduled_s = arrival_s + max(queue_ms or 0, 0) / 1000
    return scheduled_s, scheduled_s + prefill_ms / 1000, scheduled_s + (prefill_ms + decode_ms) / 1000
