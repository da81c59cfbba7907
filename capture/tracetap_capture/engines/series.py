"""Reading the few numbers that a record needs from an engine's Prometheus page."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

MAX_SAMPLES = 5000  # Counts only the series that are read: about 3,500 for 64 ranks of 4 models.
MAX_LINE_CHARS = 8192
MAX_VALUE = 2**50  # so that any sum of values fits in 64 bits
GAUGES = ("running", "waiting", "kv_cache_usage")
PHASES = ("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms")
_START_TIME = "process_start_time_seconds"
# Ranks that differ only in these labels work on the same requests, so they report the same figures.
_LOCKSTEP_LABELS = frozenset({"tp_rank", "pp_rank", "moe_ep_rank"})

type Values = dict[str, float]


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


@dataclass(frozen=True)
class MetricSeries:
    """An engine's metrics page, which must be cheap for the engine to serve every second."""

    # The series for each quantity. If several are listed, the first one on the page is read. Quantities are
    # the GAUGES, the PHASES (histograms in seconds, as `name` or `name stage`) and the counter `finished`.
    names: Mapping[str, Sequence[str]]
    # Pairs of counters: cached tokens, and the prompt tokens that they are a share of.
    cache_counters: Sequence[tuple[str, str]] = ()
    omits_zero_cached: bool = False  # The cached counter is absent until the first hit.
    config: Sequence[str] = ()  # the series that `settings` reads
    settings: Callable[[Sequence[Sample]], dict[str, Any]] = lambda _: {}
    path: str = "/metrics"
    model_label: str = "model_name"
    start_time_header: str | None = None  # for an engine without `process_start_time_seconds`
    source: str = "scrape"  # `frontend` if the figures cover all workers behind a frontend


def gauge_settings(samples: Sequence[Sample], names: Mapping[str, str]) -> dict[str, Any]:
    """Read settings from gauges. One that differs between models or ranks is left out."""
    values = defaultdict(set)
    for sample in samples:
        if sample.value:
            values[names[sample.name]].add(int(sample.value))
    settings = {name: found.pop() for name, found in values.items() if len(found) == 1}
    if (blocks := settings.pop("kv_blocks", None)) and "block_size" in settings:
        settings["kv_tokens"] = blocks * settings["block_size"]
    return settings


@dataclass(frozen=True, slots=True)
class Reading:
    models: dict[str, Values]  # A histogram gives `<quantity>:sum` and `<quantity>:count`.
    settings: dict[str, Any]
    run: str | None  # differs between two processes of the engine
    source: str = "scrape"

    def of(self, model: str | None) -> Values:
        """The model's figures, with those that have no model label.

        If the engine serves one model, any name matches: clients may use an alias or a LoRA adapter's name.
        """
        named = {name: values for name, values in self.models.items() if name}
        own = next(iter(named.values())) if len(named) == 1 else named.get(model or "", {})
        return self.models.get("", {}) | own

    def continues(self, earlier: "Reading") -> bool:
        """Whether both readings can come from the same engine process, whose counters never decrease."""
        return self.run == earlier.run and all(
            self.models.get(model, {}).get(quantity, value) >= value
            for model, values in earlier.models.items()
            for quantity, value in values.items()
            if quantity not in GAUGES
        )


def parse_samples(text: str, names: Iterable[str]) -> dict[str, list[Sample]]:
    """The plausible samples of these series. Raises ValueError if their lines are malformed or too many.

    The parser is slow and a page can have 700 lines, so it is given only the lines that matter.
    """
    # Imported here because the settings import the adapters, and every command imports the settings.
    from prometheus_client.parser import text_string_to_metric_families

    wanted = re.compile(rf"\n((?:{'|'.join(map(re.escape, names))})[{{ \t][^\n]*)")
    lines = wanted.findall("\n" + text)
    if len(lines) > MAX_SAMPLES or any(len(line) > MAX_LINE_CHARS for line in lines):
        raise ValueError("too many series")
    found = defaultdict(list)
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                if 0 <= sample.value < MAX_VALUE:
                    found[sample.name].append(Sample(sample.name, sample.labels, sample.value))
    except (LookupError, OverflowError):
        raise ValueError("malformed series") from None
    return dict(found)


def read_metrics(text: str, series: MetricSeries) -> Reading | None:
    """None if the page has none of the engine's series. Raises ValueError as `parse_samples` does."""
    choices = _choices(series)
    names = {name for options in choices.values() for name, _ in options}.union(*series.cache_counters)
    samples = parse_samples(text, [*sorted(names), *series.config, _START_TIME])
    for cached, prompt in series.cache_counters:
        if prompt in samples and (cached in samples or series.omits_zero_cached):
            choices |= {"cached_tokens": [(cached, "")], "prompt_tokens": [(prompt, "")]}
            break
    models: dict[str, Values] = defaultdict(dict)
    for quantity, options in choices.items():
        present = next(filter(None, (_staged(samples.get(name, ()), stage) for name, stage in options)), [])
        for model, values in _by_model(present, quantity in GAUGES, series.model_label).items():
            models[model][quantity] = fmean(values) if quantity == "kv_cache_usage" else sum(values)
    for figures in models.values():
        if series.omits_zero_cached and "prompt_tokens" in figures:
            figures.setdefault("cached_tokens", 0)
    config = [sample for name in series.config for sample in _distinct(samples.get(name, ()))]
    if not (models or config):
        return None
    run = str(samples[_START_TIME][0].value) if _START_TIME in samples else None
    return Reading(dict(models), series.settings(config), run, series.source)


def _choices(series: MetricSeries) -> dict[str, list[tuple[str, str]]]:
    """For each value to read, the series that may hold it, as (name, stage)."""
    choices = {}
    for quantity, options in series.names.items():
        split = [option.partition(" ") for option in options]
        for part in ("sum", "count") if quantity in PHASES else ("",):
            key, suffix = (f"{quantity}:{part}", f"_{part}") if part else (quantity, "")
            choices[key] = [(name + suffix, stage) for name, _, stage in split]
    return choices


def _staged(samples: Iterable[Sample], stage: str) -> list[Sample]:
    return [sample for sample in samples if not stage or sample.labels.get("stage") == stage]


def _distinct(samples: Iterable[Sample]) -> list[Sample]:
    """Keep one sample for each group of ranks that share their requests: the largest, as some report 0."""
    groups: dict[frozenset[tuple[str, str]], Sample] = {}
    for sample in sorted(samples, key=lambda sample: sample.value):
        groups[frozenset(item for item in sample.labels.items() if item[0] not in _LOCKSTEP_LABELS)] = sample
    return list(groups.values())


def _by_model(samples: list[Sample], is_gauge: bool, model_label: str) -> dict[str, list[float]]:
    # SGLang's gauges give the total under an empty `priority`, and its parts under the others.
    totals = [sample for sample in samples if is_gauge and sample.labels.get("priority") == ""]
    values = defaultdict(list)
    for sample in _distinct(totals or samples):
        values[sample.labels.get(model_label, "")].append(sample.value)
    return values
