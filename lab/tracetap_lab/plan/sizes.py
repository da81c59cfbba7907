"""A profile for each tensor-parallel size that the budget allows: measured, or derived from the nearest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tracetap_analysis.reports import Note
from tracetap_lab.profile import Profile
from tracetap_record.errors import TracetapError

USUAL_SIZES = (1, 2, 4, 8)


@dataclass(frozen=True, slots=True)
class Scaling:
    """On t GPUs, work takes 1 / speedup^log2(t) + comm · log2(t) of its time on one.

    The defaults are round figures near what Llama-2-70B shows from 2 to 8 H100s in Splitwise's table.
    """

    speedup: float = 1.8
    token_comm: float = 0.03
    step_comm: float = 0.15

    def time_share(self, size: int, comm: float) -> float:
        doublings = math.log2(size)
        return float(self.speedup**-doublings) + comm * doublings

    def variations(self) -> dict[str, "Scaling"]:
        return {
            "speed-up -10%": replace(self, speedup=self.speedup * 0.9),
            "speed-up +10%": replace(self, speedup=self.speedup * 1.1),
            "communication halved": Scaling(self.speedup, self.token_comm / 2, self.step_comm / 2),
            "communication doubled": Scaling(self.speedup, self.token_comm * 2, self.step_comm * 2),
        }


class Size(NamedTuple):
    profile: Profile
    derived_from: int | None
    """The measured size that this one is extrapolated from."""


def choose_sizes(
    profiles: Sequence[Profile],
    gpus: int,
    wanted: Sequence[int] | None,
    scaling: Scaling,
    largest_tokens: int,
) -> tuple[dict[int, Size], list[Note]]:
    measured = _by_size(profiles)
    candidates = sorted(set(wanted or (*USUAL_SIZES, *measured)))
    sizes, reasons = {}, {}
    for size in candidates:
        nearest = min(measured, key=lambda known: abs(math.log2(known / size)))
        profile = measured.get(size) or _derive(measured[nearest], size, scaling)
        if gpus % size:
            reasons[size] = f"it does not divide {gpus} GPUs"
        elif profile.weights_gb and profile.gpu_gb and profile.kv_gb(size) <= 0 and size not in measured:
            reasons[size] = (
                f"{profile.weights_gb:g} GB of weights do not fit in {size} × {profile.gpu_gb:g} GB"
            )
        elif profile.kv_tokens and profile.kv_tokens < largest_tokens:
            reasons[size] = (
                f"a request of {largest_tokens:,} tokens exceeds its KV memory of {profile.kv_tokens:,}"
            )
        else:
            sizes[size] = Size(profile, None if size in measured else nearest)
    if not sizes:
        why = "; ".join(f"TP{size}: {reason}" for size, reason in reasons.items())
        raise TracetapError(f"No tensor-parallel size can use {gpus} GPUs ({why}). Change --gpus or --sizes.")
    notes = [
        Note(f"TP{size} is left out: {reason}.", kind="size_left_out") for size, reason in reasons.items()
    ]
    smallest = sizes[min(sizes)]
    if min(sizes) < min(measured) and not (smallest.profile.weights_gb and smallest.profile.gpu_gb):
        text = f"Nothing says whether the model fits in fewer than {min(measured)} GPUs."
        notes.append(Note(text, "Give --weights-gb and --gpu-gb.", "fit_unknown", is_warning=True))
    return sizes, notes


def parse_sizes(text: str) -> list[int]:
    words = [word.strip().lower().removeprefix("tp") for word in text.split(",")]
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise TracetapError(f"Bad --sizes '{text}'. Give numbers of GPUs, such as 2,4,8.")
    return list(map(int, words))


def _by_size(profiles: Sequence[Profile]) -> dict[int, Profile]:
    measured: dict[int, Profile] = {}
    for profile in profiles:
        other = measured.setdefault(profile.tensor_parallel, profile)
        if other.cost != profile.cost:
            raise TracetapError(
                f"{other.name} and {profile.name} are both for TP{profile.tensor_parallel}. Give one profile "
                "for each size; tracetap calibrate --tensor-parallel N sets a profile's."
            )
    return measured


def _derive(source: Profile, size: int, scaling: Scaling) -> Profile:
    known = source.tensor_parallel
    per_step, per_token = (
        scaling.time_share(size, comm) / scaling.time_share(known, comm)
        for comm in (scaling.step_comm, scaling.token_comm)
    )
    cost = replace(source.cost.faster(1 / per_token), base_ms=source.cost.base_ms * per_step)
    has_memory = source.weights_gb and source.kv_gb(known) > 0
    room = source.kv_gb(size) / source.kv_gb(known) if has_memory else size / known
    kv_tokens = source.kv_tokens and max(2, int(source.kv_tokens * room))
    return source.but(name=f"{source.name} as TP{size}", cost=cost, tensor_parallel=size, kv_tokens=kv_tokens)
