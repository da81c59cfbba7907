"""How far synthetic load is from its source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import ks_2samp

from tracetap_analysis.cache.capacity import leading
from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table
from tracetap_analysis.stats import ratio
from tracetap_analysis.workload import Request, Workload
from tracetap_lab.plan.queueing import burstiness
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, largest_tokens, play
from tracetap_lab.simulate.phases import Floats
from tracetap_lab.simulate.summary import overload
from tracetap_lab.simulate.traffic import Traffic
from tracetap_lab.synth.generate import think_times_s
from tracetap_lab.synth.model import common_blocks, sessions_of

MAX_SIMULATED = 100_000
_SAMPLES = {
    "prompt_tokens": "prompt tokens",
    "output_tokens": "output tokens",
    "gap_s": "gap between arrivals (s)",
    "turns": "turns in a session",
    "think_s": "time between turns (s)",
}
_FIGURES = {
    "requests": "requests",
    "requests_per_s": "requests/s",
    "gap_cv": "gaps' coefficient of variation",
    "length_correlation": "correlation of log prompt and log output",
    "reusable_ratio": "share of prompt tokens sent before",
    "ttft_p95_ms": "simulated p95 TTFT (ms)",
}


@dataclass(frozen=True, slots=True)
class _Traits:
    samples: dict[str, Floats]
    figures: dict[str, Any]


def synth_report(
    source: Workload, made: Sequence[Request], duration_s: float, profile: Profile, is_rescaled: bool
) -> Report:
    real, fake = _traits(source.requests, source.span_s, profile), _traits(made, duration_s, profile)
    if is_rescaled:
        fake.samples["gap_s"] *= fake.figures["requests_per_s"] / real.figures["requests_per_s"]
    both = [name for name in _SAMPLES if len(real.samples[name]) and len(fake.samples[name])]
    distances = {
        name: float(ks_2samp(real.samples[name], fake.samples[name], method="asymp").statistic)
        for name in both
    }
    notes = [*source.notes(), *_notes(real, fake, profile, is_rescaled)]
    return Report(
        title=f"Synthetic load from {source.name}",
        notes=notes,
        tables=[
            Table(
                "Distance from the source",
                ("of", "Kolmogorov-Smirnov"),
                [[_SAMPLES[name], d] for name, d in distances.items()],
            ),
            Table(
                "Side by side",
                ("", "source", "synthetic"),
                [[label, real.figures[name], fake.figures[name]] for name, label in _FIGURES.items()],
            ),
        ],
        figures=[
            Figure(
                name,
                "cdf",
                _SAMPLES[name].capitalize(),
                _SAMPLES[name],
                "share",
                [
                    Series(label, one.samples[name].clip(0.001).tolist(), dashed=one is fake)
                    for label, one in (("source", real), ("synthetic", fake))
                ],
                log_x=True,
            )
            for name in both
        ],
        data={
            "data": source.name,
            "ks_distance": distances,
            "source": real.figures,
            "synthetic": fake.figures,
        },
    )


def _notes(real: _Traits, fake: _Traits, profile: Profile, is_rescaled: bool) -> Iterator[Note]:
    if is_rescaled:
        yield Note("Gaps are compared at equal rates.")
    missing = None in (real.figures["ttft_p95_ms"], fake.figures["ttft_p95_ms"])
    cure = "A missing TTFT means that the load is too much for that replica." if missing else ""
    yield Note(f"TTFT is simulated on one replica of {profile.name}.", cure)


def _traits(requests: Sequence[Request], duration_s: float, profile: Profile) -> _Traits:
    arrivals_s, prompts, outputs = np.array([request[:3] for request in requests], float).T
    sessions = sessions_of(requests, common_blocks(requests))
    thinks_s = [think_s for session in sessions for think_s in think_times_s(session)]
    samples = {
        "prompt_tokens": prompts,
        "output_tokens": outputs,
        "gap_s": np.diff(arrivals_s).round(3),
        "turns": np.array([len(session) for session in sessions if thinks_s], float),
        "think_s": np.array(thinks_s).round(3),
    }
    both_vary = np.ptp(prompts) and np.ptp(outputs)
    figures = {
        "requests": len(requests),
        "requests_per_s": len(requests) / duration_s,
        "gap_cv": burstiness(requests),
        "length_correlation": float(np.corrcoef(np.log(prompts), np.log(outputs))[0, 1])
        if both_vary
        else None,
        "reusable_ratio": _reusable_ratio(requests),
        "ttft_p95_ms": _ttft_p95_ms(requests[:MAX_SIMULATED], profile),
    }
    return _Traits(samples, figures)


def _reusable_ratio(requests: Sequence[Request]) -> float | None:
    seen: set[int] = set()
    reusable = 0
    for request in requests:
        reusable += min(leading(request.blocks, seen) * request.block_tokens, request.prompt_tokens)
        seen.update(request.blocks, request.reply_blocks)
    return ratio(reusable, sum(request.prompt_tokens for request in requests)) if seen else None


def _ttft_p95_ms(requests: Sequence[Request], profile: Profile) -> float | None:
    if largest_tokens(requests) > profile.kv_capacity:
        return None
    cluster = Cluster(profile)
    outcome = play(requests, cluster)
    return (
        None if overload(Traffic(requests), cluster, outcome) else float(np.percentile(outcome.ttft_ms, 95))
    )
