"""A card's figures, gathered in one pass and in bounded memory."""

import math
from bisect import bisect_right
from collections import Counter
from itertools import accumulate

from tracetap_analysis.figures import Figure, Series
from tracetap_record import fields, lengths
from tracetap_record.record import Record
from tracetap_record.times import parse_timestamp
from tracetap_store.card import Spread, Statistics, TimeRange

MAX_LABELS = 100  # Clients choose model names, so there can be any number of them.
MAX_LOAD_POINTS = 240
BINS_PER_DOUBLING = 2


class _Lengths:
    def __init__(self) -> None:
        self.tokens: Counter[int] = Counter()
        self.bytes: Counter[int] = Counter()  # of the requests whose tokens nothing counted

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


class Tally:
    """Takes records in order of arrival."""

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

    def add(self, record: Record) -> None:
        self.requests += 1
        self._add_arrival(record)
        self._add_lengths(record)
        is_flagged = fields.is_flagged(record)
        self._flagged += is_flagged
        self._with_text += lengths.has_text(record)
        self._with_metrics += bool(record.get("server_metrics"))
        self._count("origins", record.get("origin"))
        self._count("scenarios", record.get("scenario"))
        if not (is_flagged and fields.is_failure(record)):  # A mistyped model's name is no version.
            self._count("model_versions", record.get("model_version") or record.get("model"))
        for flag in record.get("flags") or ():
            self._count("flags", flag)
        for kind, count in (record.get("scrubbed") or {}).items():
            self._count("replacements", kind, count)
        if self._with_strata:
            self._count("strata", lengths.stratum(record))
        if size := lengths.block_tokens(record):
            self._block_tokens[size] += 1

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

    def _add_arrival(self, record: Record) -> None:
        at_s, self._last = fields.arrival_s(record), record["timestamp"]
        if not self._first:
            self._first, self._start_s = self._last, at_s
        while (bucket := int((at_s - self._start_s) / self._bucket_s)) >= MAX_LOAD_POINTS:
            finer, self._load, self._bucket_s = self._load, Counter(), 2 * self._bucket_s
            for place, count in finer.items():
                self._load[place // 2] += count
        self._load[bucket] += 1

    def _add_lengths(self, record: Record) -> None:
        if (tokens := fields.prompt_tokens(record)) is not None:
            self._input.tokens[tokens] += 1
        elif size := lengths.input_bytes(record):
            self._input.bytes[size] += 1
        if (tokens := fields.completion_tokens(record)) is not None:
            self._output.tokens[tokens] += 1
        elif size := lengths.output_bytes(record):
            self._output.bytes[size] += 1

    def _count(self, table: str, label: str | None, count: int = 1) -> None:
        if label:
            counts = self._labels[table]
            counts[label if label in counts or len(counts) < MAX_LABELS else "other"] += count
