"""A card's statistics and plots, computed by DuckDB from the summaries of its records."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import IO

from tracetap_analysis.aggregates import distribution_sql, unpack_distribution
from tracetap_analysis.figures import Figure, Series
from tracetap_hub.summary import ScratchTables
from tracetap_record import lengths
from tracetap_record.times import format_timestamp
from tracetap_store.card import Card, Spread, Statistics, TimeRange

MAX_LABELS = 100  # Clients choose model names, so there can be any number of them.
MAX_NAMED_VERSIONS = 5
MAX_LOAD_POINTS = 240
BINS_PER_DOUBLING = 2
_COLUMNS = {
    **dict.fromkeys(("request_id", "origin", "scenario", "model_version"), "STRING"),
    **dict.fromkeys(("input_tokens", "output_tokens", "input_bytes", "output_bytes"), "UBIGINT"),
    **dict.fromkeys(("flagged", "has_text", "has_metrics"), "BOOLEAN"),
    "arrival": "TIMESTAMP",
    "block_tokens": "UBIGINT",
    "flags": "STRING[]",
    "scrubbed": "MAP(STRING, UBIGINT)",
}
_TOTALS = """
    SELECT count(*), epoch_ms(min(arrival)), epoch_ms(max(arrival)), count(input_bytes) > count(input_tokens),
        {'flagged': count_if(flagged), 'with_text': count_if(has_text),
         'with_server_metrics': count_if(has_metrics), 'block_tokens': (
            SELECT block_tokens FROM summaries WHERE block_tokens > 0
            GROUP BY 1 ORDER BY count(*) DESC, min(arrival), 1 LIMIT 1)}
    FROM summaries"""
_LABELS = """
    SELECT kind, label, sum(n) FROM (
        SELECT 'origins' AS kind, origin AS label, 1 AS n, arrival FROM summaries
        UNION ALL SELECT 'scenarios', scenario, 1, arrival FROM summaries
        UNION ALL SELECT 'model_versions', model_version, 1, arrival FROM summaries
        UNION ALL SELECT 'flags', unnest(flags), 1, arrival FROM summaries
        UNION ALL SELECT 'replacements', unnest(map_keys(scrubbed)), unnest(map_values(scrubbed)), arrival
        FROM summaries)
    WHERE label != '' GROUP BY ALL ORDER BY min(arrival), label"""


class CardStatistics(ScratchTables):
    def __init__(self, summaries: IO[bytes], scratch: Path | None = None) -> None:
        super().__init__(scratch)
        self.load("summaries", summaries, _COLUMNS, is_strict=False)  # A bad value must not stop an erasure.
        [(self.requests, self._start_ms, self._end_ms, in_bytes, self._totals)] = self.stream(_TOTALS)
        self._unit = "bytes" if in_bytes else "tokens"

    def filled(self, card: Card, *, with_strata: bool = False) -> Card:
        """A copy of the card with these figures. There must be at least one request."""
        labels: dict[str, Counter[str]] = defaultdict(Counter)
        for kind, label, count in self.stream(_LABELS):
            labels[kind][label if len(labels[kind]) < MAX_LABELS else "other"] += count
        if with_strata:
            rough = "coalesce({0}_tokens, {0}_bytes // {1}, 0)".format
            sizes = ", ".join(rough(side, lengths.BYTES_PER_TOKEN) for side in ("input", "output"))
            labels["strata"].update(
                lengths.stratum(*row) for row in self.stream(f"SELECT {sizes} FROM summaries")
            )
        statistics = Statistics.model_validate(
            {side: self._spread(side) for side in ("input", "output")}
            | {kind: dict(counts.most_common()) for kind, counts in labels.items()}
            | self._totals
        )
        flags, versions = statistics.flags, statistics.model_versions
        named = [f"{name} ({count:,})" for name, count in versions.items()][:MAX_NAMED_VERSIONS]
        mixed = f"{len(versions)} mixed: {', '.join(named)}"
        clock = "relative" if "relative_time" in flags else "utc"
        figures = {
            "time_range": TimeRange(
                start=format_timestamp(self._start_ms / 1000),
                end=format_timestamp(self._end_ms / 1000),
                duration_s=(self._end_ms - self._start_ms) / 1000,
                clock="simulated" if "simulated_arrival" in flags else clock,
            ),
            "request_count": self.requests,
            "mean_input_length": statistics.input and statistics.input.mean,
            "mean_output_length": statistics.output and statistics.output.mean,
            "model_version": mixed if len(named) > 1 else next(iter(versions), "not recorded by the source"),
            "mixed_model_versions": len(versions) > 1,
            "length_unit": self._unit,
            "statistics": statistics,
        }
        return card.model_copy(update=figures)

    def lengths_figure(self) -> Figure:
        series = [self._histogram("input"), self._histogram("output")]
        return Figure("lengths", "lines", "Lengths", self._unit, "% of requests", series, log_x=True)

    def load_figure(self) -> Figure:
        duration_s = (self._end_ms - self._start_ms) // 1000
        bucket_s = 2 ** (duration_s // MAX_LOAD_POINTS).bit_length()
        counts = self._counts(f"(epoch_ms(arrival) - {self._start_ms}) // {1000 * bucket_s}")
        buckets = range(max(*counts, 1))  # The last one is cut short, and would show a false drop.
        span_s = len(buckets) * bucket_s
        unit, unit_s = (
            ("hours", 3600) if span_s > 10_800 else ("minutes", 60) if span_s > 300 else ("seconds", 1)
        )
        times = [bucket * bucket_s / unit_s for bucket in buckets]
        series = Series("arrivals", times, [counts[bucket] / bucket_s for bucket in buckets])
        return Figure("load", "lines", "Load", f"{unit} from the start", "requests a second", [series])

    def _spread(self, side: str) -> Spread | None:
        sql = f"SELECT {distribution_sql(f'{side}_{self._unit}')} FROM summaries"
        if not (found := unpack_distribution(self.value(sql)))["count"]:
            return None
        figures = {name: round(found[name], 2) for name in ("mean", "p50", "p90", "p99")}
        return Spread(unit=self._unit, requests=found["count"], **figures)

    def _histogram(self, side: str) -> Series:
        length = f"{side}_{self._unit}"
        bins = self._counts(f"floor(log2({length} + ({length} = 0)::INT) * {BINS_PER_DOUBLING})::INT")
        places = range(min(bins), max(bins) + 1) if bins else range(0)
        centres = [2 ** ((place + 0.5) / BINS_PER_DOUBLING) for place in places]
        return Series(side, centres, [100 * bins[place] / bins.total() for place in places])

    def _counts(self, value: str) -> Counter[int]:
        rows = self.stream(f"SELECT {value} AS n, count(*) FROM summaries WHERE n IS NOT NULL GROUP BY n")
        return Counter(dict(rows))
