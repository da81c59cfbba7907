"""Recent scrapes and GPU readings, and what they say about one request's lifetime.

One thread writes and another reads, so the lists are only appended to or replaced, never edited.
"""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from statistics import fmean

from tracetap_capture.engines.figures import phases_of, put, role_of
from tracetap_capture.engines.series import PHASES, Reading, Values
from tracetap_record.fields import arrival_s, ended_s
from tracetap_record.record import Record, Window

HISTORY_S = 900
MAX_LOAD_AGE_S = 3.5  # An older scrape says little about the load at arrival.
STALE_AFTER_READINGS = 5  # A source with a steady interval is stale once it misses this many readings.
SETTLE_S = 0.05  # An engine counts a request a moment after it has answered.
_at_s = attrgetter("at_s")


@dataclass(frozen=True, slots=True)
class Scrape:
    asked_s: float
    at_s: float  # when the answer came
    reading: Reading


@dataclass(frozen=True, slots=True)
class GpuSample:
    at_s: float
    utilisation: float


def _trimmed[T: (Scrape, GpuSample)](items: list[T]) -> list[T]:
    """Drop old items a minute's worth at a time, because each trim copies the list."""
    oldest_s = items[-1].at_s - HISTORY_S
    return items[bisect_left(items, oldest_s, key=_at_s) :] if items[0].at_s < oldest_s - 60 else items


class LoadHistory:
    """Scrapes of a single engine process, so that the counters of any two can be subtracted."""

    def __init__(self) -> None:
        self._scrapes: list[Scrape] = []

    def add(self, scrape: Scrape) -> None:
        self._scrapes.append(scrape)
        self._scrapes = _trimmed(self._scrapes)

    def awaits_scrape(self, record: Record) -> bool:
        """Whether the scrape that ends the record's window is still to come."""
        if not self._scrapes:
            return False
        last = self._scrapes[-1]
        has_windows = "queue_delay_ms:count" in last.reading.of(record.get("model"))
        return has_windows and last.asked_s < ended_s(record) + SETTLE_S

    def annotate(self, record: Record) -> None:
        """Add the load at arrival, and the window from the scrape before the request to the one after it."""
        scrapes, model, arrived_s = self._scrapes, record.get("model"), arrival_s(record)
        if not scrapes:
            return
        first = scrapes[max(0, bisect_right(scrapes, arrived_s, key=_at_s) - 1)]
        closing = bisect_left(scrapes, ended_s(record) + SETTLE_S, key=attrgetter("asked_s"))
        last = scrapes[min(closing, len(scrapes) - 1)]
        before = first.reading.of(model)
        is_fresh = arrived_s - first.at_s <= MAX_LOAD_AGE_S
        if is_fresh and first.at_s <= arrived_s:
            usage = before.get("kv_cache_usage", 2)
            counts = {name: round(before[name]) for name in ("running", "waiting") if name in before}
            put(
                record, first.reading.source, **counts, kv_cache_usage=round(usage, 6) if usage <= 1 else None
            )
        if is_fresh and first.at_s <= ended_s(record):
            put(record, first.reading.source, window=_window(before, last.reading.of(model), role_of(record)))


def _window(before: Values, after: Values, role: str | None) -> Window | None:
    grown = {quantity: value - before[quantity] for quantity, value in after.items() if quantity in before}
    if "finished" in after:  # This counter is absent until the first request finishes.
        finished = after["finished"] - before.get("finished", 0)
    else:
        finished = grown.get("queue_delay_ms:count", 0)
    if round(finished) < 1:
        return None
    window: Window = {"requests": round(finished)}
    for phase in PHASES:
        count, total_s = grown.get(f"{phase}:count", 0), grown.get(f"{phase}:sum")
        mean_ms = round(1000 * total_s / count, 3) if count >= 1 and total_s is not None else None
        window[phase] = mean_ms if phase in phases_of(role) else None  # type: ignore[literal-required]
    cached, prompt = grown.get("cached_tokens"), grown.get("prompt_tokens")
    window["kv_cache_hit_ratio"] = None
    # A decode worker's counters treat transferred tokens as cache hits.
    if role != "decode" and cached is not None and prompt and cached <= prompt:
        window["kv_cache_hit_ratio"] = round(cached / prompt, 6)
    return window


class GpuHistory:
    def __init__(self, source: str, max_age_s: float) -> None:
        self._source, self._max_age_s = source, max_age_s
        self._samples: list[GpuSample] = []

    def add(self, sample: GpuSample) -> None:
        self._samples.append(sample)
        self._samples = _trimmed(self._samples)

    def annotate(self, record: Record) -> None:
        """Add GPU utilisation. A request between two readings gets the earlier one, if that is recent."""
        samples, end_s = self._samples, ended_s(record)
        stop = bisect_right(samples, end_s, key=_at_s)
        start = min(bisect_left(samples, arrival_s(record), key=_at_s), stop - 1)
        recent = samples[max(0, stop - STALE_AFTER_READINGS) : stop]
        if recent and (age_s := end_s - recent[-1].at_s) <= self._fresh_for_s(recent):
            put(
                record,
                self._source,
                gpu_util=round(fmean([sample.utilisation for sample in samples[start:stop]]), 4),
                gpu_samples=stop - start,
                gpu_age_ms=round(age_s * 1000, 1),
            )

    def _fresh_for_s(self, recent: list[GpuSample]) -> float:
        if len(recent) < STALE_AFTER_READINGS:
            return self._max_age_s
        interval_s = max(later.at_s - earlier.at_s for earlier, later in pairwise(recent))
        return min(self._max_age_s, STALE_AFTER_READINGS * interval_s)
