"""From the text of a Prometheus endpoint to the few numbers that a record needs."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

MAX_SAMPLES = 5000  # of the series that we read; 64 ranks of 4 models make about 3,500
MAX_LINE_CHARS = 8192
MAX_VALUE = 2**50  # so that any sum of them fits in 64 bits
GAUGES = ("running", "waiting", "kv_cache_usage")
PHASES = ("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms")
_START_TIME = "process_start_time_seconds"
# Ranks that differ only in these labels work on the same requests, so they repeat each other.
_LOCKSTEP_LABELS = frozenset({"tp_rank", "pp_rank", "moe_ep_rank"})

type Values = dict[str, float]


@dataclass(frozen=True)
class Series:
    """An engine's metric names. Where a role lists several, the first one present is read.

    Roles: the GAUGES; the PHASES, each a histogram in seconds, as `name` or `name stage`; the counters
    `cached_tokens` and `prompt_tokens`; and whatever `settings` needs.
    """

    roles: Mapping[str, Sequence[str]]
    config: Sequence[str] = ()
    settings: Callable[[Sequence[Sample]], dict[str, Any]] = lambda _: {}


@dataclass(frozen=True, slots=True)
class Reading:
    models: dict[str, Values]  # a histogram gives `<role>:sum` and `<role>:count`
    settings: dict[str, Any]
    run: str | None  # tells one engine process from another

    def of(self, model: str | None) -> Values:
        """An engine with one model may be asked for it by an alias or an adapter's name."""
        if len(self.models) == 1:
            return next(iter(self.models.values()))
        return self.models.get(model or "", {})

    def continues(self, earlier: "Reading") -> bool:
        """Whether both can come from one run of one engine, whose counters never fall."""
        return self.run == earlier.run and all(
            self.models.get(model, {}).get(role, value) >= value
            for model, values in earlier.models.items()
            for role, value in values.items()
            if role not in GAUGES
        )


def parse_samples(text: str, names: Iterable[str]) -> dict[str, list[Sample]]:
    """The plausible samples of these series. Raises ValueError if their lines are malformed or too many.

    The parser is slow and vLLM's page has 700 lines, so it gets only the lines that matter.
    """
    wanted = re.compile(rf"\n((?:{'|'.join(map(re.escape, names))})[{{ \t][^\n]*)")
    lines = wanted.findall("\n" + text)
    if len(lines) > MAX_SAMPLES or any(len(line) > MAX_LINE_CHARS for line in lines):
        raise ValueError("too many series")
    found = defaultdict(list)
    try:
        for family in text_string_to_metric_families("\n".join(lines)):
            for sample in family.samples:
                if 0 <= sample.value < MAX_VALUE:
                    found[sample.name].append(sample)
    except (LookupError, OverflowError):
        raise ValueError("malformed series") from None
    return dict(found)


def read_metrics(text: str, series: Series) -> Reading | None:
    """None if the page holds none of the engine's series. Raises ValueError like `parse_samples`."""
    choices = _choices(series)
    names = {name for options in choices.values() for name, _ in options}
    samples = parse_samples(text, [*sorted(names), *series.config, _START_TIME])
    models: dict[str, Values] = defaultdict(dict)
    for role, options in choices.items():
        present = (_staged(samples.get(name, ()), stage) for name, stage in options)
        for model, values in _by_model(next(filter(None, present), []), role in GAUGES).items():
            models[model][role] = fmean(values) if role == "kv_cache_usage" else sum(values)
    if not models:
        return None
    config = [sample for name in series.config for sample in _distinct(samples.get(name, ()))]
    run = str(samples[_START_TIME][0].value) if _START_TIME in samples else None
    return Reading(dict(models), series.settings(config), run)


def _choices(series: Series) -> dict[str, list[tuple[str, str]]]:
    choices = {}
    for role, options in series.roles.items():
        split = [option.partition(" ") for option in options]
        for part in ("sum", "count") if role in PHASES else ("",):
            key, suffix = (f"{role}:{part}", f"_{part}") if part else (role, "")
            choices[key] = [(name + suffix, stage) for name, _, stage in split]
    return choices


def _staged(samples: Iterable[Sample], stage: str) -> list[Sample]:
    return [sample for sample in samples if not stage or sample.labels.get("stage") == stage]


def _distinct(samples: Iterable[Sample]) -> list[Sample]:
    """One sample for each group of ranks in lockstep: the largest, since the others may not count at all."""
    groups: dict[frozenset[tuple[str, str]], Sample] = {}
    for sample in sorted(samples, key=lambda sample: sample.value):
        groups[frozenset(item for item in sample.labels.items() if item[0] not in _LOCKSTEP_LABELS)] = sample
    return list(groups.values())


def _by_model(samples: list[Sample], is_gauge: bool) -> dict[str, list[float]]:
    # SGLang's gauges give the total under an empty `priority`, and its parts under the others.
    totals = [sample for sample in samples if is_gauge and sample.labels.get("priority") == ""]
    values = defaultdict(list)
    for sample in _distinct(totals or samples):
        values[sample.labels.get("model_name", "")].append(sample.value)
    return values
