"""When each captured request was scheduled, gave its first token and ended, by replica."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

import numpy as np

from tracetap_analysis.workload import Request, request_of
from tracetap_lab.simulate.phases import Mask, Phases
from tracetap_record import fields
from tracetap_record.record import Record
from tracetap_record.selection import Selection
from tracetap_store.parts import FilePart
from tracetap_store.reader import Requests, open_requests

MAX_RECORDS = 200_000  # More add time and no accuracy.
GAP_BETWEEN_RUNS_S = 600.0

type _Times = tuple[float, float, float]
"""Seconds from a request's arrival until it was scheduled, gave its first token, and ended."""
_UNTIMED: _Times = (math.nan, math.nan, math.nan)


@dataclass(frozen=True)
class Observed(Phases):
    """One replica's requests. Unknown times are NaN."""

    requests: list[Request]

    @property
    def is_timed(self) -> Mask:
        return ~np.isnan(self.finished_s)

    def only(self, chosen: Mask) -> "Observed":
        requests = [request for request, keep in zip(self.requests, chosen, strict=True) if keep]
        columns = {name: column[chosen] for name, column in vars(self).items() if name != "requests"}
        return Observed(**columns, requests=requests)


@dataclass(slots=True)
class ObservedCapture:
    replicas: dict[str, Observed] = field(default_factory=dict)
    records: int = 0
    arrivals: int = 0
    """How many requests the sidecars saw in that time, going by `arrival_order`."""
    counts: Counter[str] = field(default_factory=Counter)
    """Records by kind: `simulated`, with `cached` counts, or timed by `engine`, `proxy` or `client`."""
    peak_kv_usage: float = 0.0
    """The fullest that the engine said its KV memory was, or 0 if it never said."""

    @property
    def is_client_side(self) -> bool:
        """Whether to fit on TTFT and total time alone, because the engine timed too few of the requests."""
        return self.counts["engine"] < 0.9 * self.counts["client"]

    @property
    def timed(self) -> int:
        return self.counts["client" if self.is_client_side else "engine"]


def runs_of(requests: Requests, selection: Selection) -> list[Iterator[Record]]:
    """Plain files are read one by one, because separate benchmark runs often reuse times and ids."""
    if not requests.count():
        raise requests.nothing_found()
    parts = requests.reader.parts
    if len(parts) == 1 or not all(isinstance(part, FilePart) for part in parts):
        return [requests.records()]
    opened = [open_requests(part.name, selection) for part in parts]
    by_start = sorted(opened, key=lambda one: one.value("SELECT min(arrival_s) FROM requests") or 0)
    return [one.records() for one in by_start]


def observe(runs: Iterable[Iterable[Record]]) -> ObservedCapture:
    """A run that overlaps earlier ones in time is a separate experiment, and is moved to after them."""
    capture, start_s, end_s = ObservedCapture(), None, -math.inf
    rows: defaultdict[str, list[tuple[Request, _Times, _Times]]] = defaultdict(list)
    spans: dict[str, tuple[float, float]] = {}  # of each sidecar whose records name no replica, in Unix time
    for run in runs:
        orders: defaultdict[str | None, list[int]] = defaultdict(list)
        shift_s = None
        for record in islice(run, MAX_RECORDS - capture.records):
            start_s = fields.arrival_s(record) if start_s is None else start_s
            if shift_s is None:
                first_s = fields.arrival_s(record) - start_s
                shift_s = end_s + GAP_BETWEEN_RUNS_S - first_s if first_s < end_s else 0.0
            orders[record.get("instance")].append(record["arrival_order"])
            if request := request_of(record, start_s - shift_s):
                by_engine, by_client = _engine_times(record), _client_times(record)
                if not (replica := (record.get("engine") or {}).get("replica")):
                    replica, at_s = record.get("instance") or "", fields.arrival_s(record)
                    spans[replica] = spans.get(replica, (at_s,))[0], at_s
                rows[replica].append((_as_it_ran(request, record), by_engine, by_client))
                end_s = max(end_s, request.arrival_s)
                capture.counts["engine"] += by_engine is not _UNTIMED
                capture.counts["client"] += by_client is not _UNTIMED
                capture.counts["cached"] += fields.usage(record).get("cached_tokens") is not None
                capture.counts["simulated"] += "simulated_engine" in (record.get("flags") or ())
                kv_usage = fields.server_metrics(record).get("kv_cache_usage") or 0.0
                capture.peak_kv_usage = max(capture.peak_kv_usage, kv_usage)
                capture.counts["proxy"] += fields.timing(record).get("e2e_ms") is not None
        capture.records += sum(map(len, orders.values()))
        capture.arrivals += sum(max(seen) - min(seen) + 1 for seen in orders.values())
    if len(spans) == len(rows) > 1 and all(
        one[1] < other[0] for one, other in pairwise(sorted(spans.values()))
    ):
        # Sidecars or replays that never ran at the same time are assumed to be in front of one engine.
        rows = defaultdict(list, {"": sorted(chain(*rows.values()), key=lambda row: row[0].arrival_s)})
    for replica, found in sorted(rows.items(), key=lambda item: -len(item[1])):
        requests = [row[0] for row in found]
        counts = np.array(
            [(r.arrival_s, r.prompt_tokens, r.output_tokens, r.cached_tokens) for r in requests]
        ).T
        times = counts[0] + np.array([row[2] if capture.is_client_side else row[1] for row in found]).T
        columns = dict(zip(Phases.__match_args__, (counts[0], *times, *counts[1:]), strict=True))
        capture.replicas[replica] = Observed(**columns, requests=requests)
    return capture


def _as_it_ran(request: Request, record: Record) -> Request:
    """If the engine reported its cached tokens, use them and not what the hashes would predict."""
    if fields.usage(record).get("cached_tokens") is None:
        return request
    cached = min(request.cached_tokens, request.prompt_tokens - 1)
    return request._replace(blocks=(), reply_blocks=(), cached_tokens=cached)


def _client_times(record: Record) -> _Times:
    """A client cannot see when a request was scheduled. `client_side.py` estimates that."""
    ttft_ms, e2e_ms = fields.timing(record).get("ttft_ms"), fields.timing(record).get("e2e_ms")
    if ttft_ms is None or e2e_ms is None or not 0 < ttft_ms <= e2e_ms or record.get("stream") is False:
        return _UNTIMED
    return math.nan, ttft_ms / 1000, e2e_ms / 1000


def _engine_times(record: Record) -> _Times:
    """The engine's times, counted back from the reply's end, since the time before the queue is unknown."""
    engine = fields.server_metrics(record)
    prefill_ms, decode_ms = engine.get("prefill_dur_ms"), engine.get("decode_dur_ms")
    if decode_ms is None and (fields.completion_tokens(record) or 0) <= 1:
        decode_ms = 0
    queue_ms, ttft_ms = engine.get("queue_delay_ms"), engine.get("ttft_ms")
    if prefill_ms is None and queue_ms is not None and ttft_ms is not None:
        prefill_ms = ttft_ms - queue_ms
    if prefill_ms is None or decode_ms is None or min(prefill_ms, decode_ms) < 0:
        return _UNTIMED
    if (e2e_ms := fields.timing(record).get("e2e_ms")) is not None:
        queue_ms = e2e_ms - decode_ms - prefill_ms
    elif queue_ms is None and ttft_ms is not None:
        queue_ms = ttft_ms - prefill_ms
    queue_s = max(queue_ms or 0, 0) / 1000
    return queue_s, queue_s + prefill_ms / 1000, queue_s + (prefill_ms + decode_ms) / 1000
