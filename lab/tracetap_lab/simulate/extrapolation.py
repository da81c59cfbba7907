"""How much of a load lies beyond what its profile was fitted on, and how far off the result may then be.

The bounds are a sensitivity test, not a confidence interval. If a share b of the prompt tokens (or of the
batch places) lies beyond the fitted maximum, the costs that grow with them are multiplied and divided by
1 + b. The upper bound thus lets the part that was never measured cost twice what the model says.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tracetap_analysis.reports import Note
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, SimulatedPhases
from tracetap_lab.simulate.phases import Floats
from tracetap_lab.step_cost import LEAST_PAIR_COST
from tracetap_record.rounding import rounded

NOTABLE_SHARE = 0.01
SMALLEST_FACTOR = 1.1


@dataclass(frozen=True, slots=True)
class Extrapolation:
    profile_name: str
    share: float
    """Of the requests."""
    reasons: list[str]
    factors: dict[str, float]
    """By the name of a cost coefficient."""

    def bounds(self, cluster: Cluster) -> list[Cluster]:
        """The same cluster with the cheaper costs, and with the dearer ones."""
        profile, cheaper = cluster.profile, {name: 1 / factor for name, factor in self.factors.items()}
        pair_ms = max(profile.cost.attention_pair_ms, LEAST_PAIR_COST * profile.cost.prefill_token_ms)
        dearer = replace(profile.cost, attention_pair_ms=pair_ms).scaled(**self.factors)
        costs = (profile.cost.scaled(**cheaper), dearer)
        return [replace(cluster, profile=profile.but(cost=cost)) for cost in costs]

    def note(self, *, has_ranges: bool = True) -> Note:
        return Note(
            f"{self.share:.0%} of the requests lie outside the range that {self.profile_name} was fitted on "
            f"({'; '.join(self.reasons)}). "
            f"The results are extrapolated{', so the headline gives ranges' * has_ranges}.",
            "For a firmer answer, calibrate on traffic like this.",
            "outside_fitted_range",
            is_warning=True,
        )

    def json(self) -> dict[str, Any]:
        return {"share_of_requests": self.share, "reasons": self.reasons, "cost_factors": self.factors}


def find_extrapolation(profile: Profile, phases: SimulatedPhases) -> Extrapolation | None:
    return extrapolation_of(profile, phases.prompt_tokens, phases.output_tokens, phases.batch_size)


def extrapolation_of(
    profile: Profile, prompts: Floats, outputs: Floats, batches: Floats
) -> Extrapolation | None:
    if not (fitted := profile.fitted_range()):
        return None
    batch, prompt, output = (fitted[name][1] for name in ("batch_size", "prompt_tokens", "output_tokens"))
    contexts = prompts + outputs
    measures = (
        ("prompts", "tokens", prompts, prompt, ("prefill_token_ms", "attention_pair_ms")),
        ("contexts", "tokens", contexts, prompt + output, ("context_token_ms",)),
        ("batches", "requests", batches, batch, ("decoder_ms", "context_token_ms")),
    )
    outside, reasons, factors = np.zeros(len(contexts), bool), [], dict[str, float]()
    for what, unit, values, highest, coefficients in measures:
        if (values > highest).any():
            outside |= values > highest
            reasons.append(f"{what} reach {values.max():,.0f} {unit}, fitted up to {highest:,}")
            factor = round(1 + float((values - highest).clip(0).sum() / values.sum()), 2)
            factors |= {name: max(factor, factors.get(name, SMALLEST_FACTOR)) for name in coefficients}
    share = float(outside.mean())
    return Extrapolation(profile.name, share, reasons, factors) if share >= NOTABLE_SHARE else None


def range_text(values: Sequence[float]) -> str:
    """Such as "41.5 to 60.2", or one figure if the ends look the same. Infinity stands for an overload."""
    ends = ["overloaded" if math.isinf(end) else rounded(end) for end in (min(values), max(values))]
    return " to ".join(dict.fromkeys(ends))
