"""A card's statistics and plots, computed in one pass and in bounded memory."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate

from tracetap_analysis.figures import Figure, Series
from tracetap_hub.summary import Summary
from tracetap_record import lengths
from tracetap_record.times import parse_timestamp
from tracetap_store.card import Spread, Statistics, TimeRange

MAX_LABELS = 100  # Clients choose model names, so there can be any number of them.
MAX_LOAD_POINTS = 240
BINS_PER_DOUBLING = 2


class _Lengths:
    def __init__(self) -> None:
        self.tokens: Counter[int] = Counter()
        self.bytes: Counter[int] = Counter()  # of the requests that have no token count

    def add(self, tokens: int | None, size_bytes: int | None) -> None:
        if tokens is not None:
            self.tokens[tokens] += 1
        elif size_bytes:
            self.bytes[size_bytes] += 1

    def counts(self, unit: str) -> Counter[int]:
        return self.tokens if unit == "tokens" else self.bytes

    def spread(self, unit: str) -> Spread | None:
        if not (counts := self.counts(unit)):
            return None
        values = sorted(counts)
        ends = list(accumulate(counts[value] for value in values))

        def percentile(rank: int) -> float:
            place = (ends[-1] - 1) * rank / 100
            below, above = (values[bisect_right(ends, at)] for at in (math.floor(place), math.ceil(place)))
            return round(below + (above - below) * (place % 1), 2)

        mean = round(sum(value * count for value, count in counts.items()) / ends[-1], 2)
        return Spread(
            unit=unit,
            requests=ends[-1],
            mean=mean,
            p50=percentile(50),
            p90=percentile(90),
            p99=percentile(99),
        )

    def series(self, name: str, unit: str) -> Series:
        bins: Counter[int] = Counter()
        for value, count in self.counts(unit).items():
            bins[math.floor(math.log2(max(value, 1)) * BINS_PER_DOUBLING)] += count
        places = range(min(bins), max(bins) + 1) if bins else range(0)
        centres = [2 ** ((place + 0.5) / BINS_PER_DOUBLING) for place in places]
        return Series(name, centres, [100 * bins[place] / bins.total() for place in places])


class CardStatistics:
    """Takes the records' summaries in order of arrival."""

    def __init__(self, *, with_strata: bool) -> None:
        self.requests = 0
        self._with_strata = with_strata
        self._first = self._last = ""
        self._start_s, self._bucket_s = 0.0, 1
        self._load: Counter[int] = Counter()
        self._input, self._output = _Lengths(), _Lengths()
        self._flagged = self._with_text = self._with_metrics = 0
        names = ("origins", "scenarios", "flags", "model_versions", "replacements", "strata")
        self._labels: dict[str, Counter[str]] = {name: Counter() for name in names}
        self._block_tokens: Counter[int] = Counter()

    def add(self, row: Summary) -> None:
        self.requests += 1
        self._add_arrival(row)
        self._input.add(row.prompt_tokens, row.input_bytes)
        self._output.add(row.completion_tokens, row.output_bytes)
        self._flagged += row.flagged
        self._with_text += row.has_text
        self._with_metrics += row.has_server_metrics
        self._count("origins", row.origin)
        self._count("scenarios", row.scenario)
        if not row.failed:  # A failed request may name a model that does not exist.
            self._count("model_versions", row.model_version or row.model)
        for flag in row.flags or ():
            self._count("flags", flag)
        for kind, count in (row.scrubbed or {}).items():
            self._count("replacements", kind, count)
        if self._with_strata:
            self._count("strata", lengths.stratum(*row.rough_tokens))
        if row.block_tokens:
            self._block_tokens[row.block_tokens] += 1

    @property
    def unit(self) -> str:
        return "bytes" if self._input.bytes.total() > self._input.tokens.total() else "tokens"

    def time_range(self) -> TimeRange:
        flags = self._labels["flags"]
        clock = "simulated" if flags["simulated_arrival"] else "relative" if flags["relative_time"] else "utc"
        duration_s = parse_timestamp(self._last) - self._start_s
        return TimeRange(start=self._first, end=self._last, duration_s=round(duration_s, 3), clock=clock)

    def statistics(self) -> Statistics:
        return Statistics.model_validate(
            {name: dict(counts.most_common()) for name, counts in self._labels.items()}
            | {
                "input": self._input.spread(self.unit),
                "output": self._output.spread(self.unit),
                "flagged": self._flagged,
                "with_text": self._with_text,
                "with_server_metrics": self._with_metrics,
                "block_tokens": next((size for size, _ in self._block_tokens.most_common(1)), None),
            }
        )

    def lengths_figure(self) -> Figure:
        series = [self._input.series("input", self.unit), self._output.series("output", self.unit)]
        return Figure("lengths", "lines", "Lengths", self.unit, "% of requests", series, log_x=True)

    def load_figure(self) -> Figure:
        buckets = range(max(max(self._load), 1))  # The last one is cut short, and would show a false drop.
        span_s = len(buckets) * self._bucket_s
        unit, unit_s = (
            ("hours", 3600) if span_s > 10_800 else ("minutes", 60) if span_s > 300 else ("seconds", 1)
        )
        times = [bucket * self._bucket_s / unit_s for bucket in buckets]
        series = Series("arrivals", times, [self._load[bucket] / self._bucket_s for bucket in buckets])
        return Figure("load", "lines", "Load", f"{unit} from the start", "requests a second", [series])

    def _add_arrival(self, row: Summary) -> None:
        at_s, self._last = row.arrival_s, row.timestamp
        if not self._first:
            self._first, self._start_s = self._last, at_s
        while (bucket := int((at_s - self._start_s) / self._bucket_s)) >= MAX_LOAD_POINTS:
            finer, self._load, self._bucket_s = self._load, Counter(), 2 * self._bucket_s
            for place, count in finer.items():
                self._load[place // 2] += count
        self._load[bucket] += 1

    def _count(self, table: str, label: str | None, count: int = 1) -> None:
        if label:
            counts = self._labels[table]
            counts[label if label in counts or len(counts) < MAX_LABELS else "other"] += count
