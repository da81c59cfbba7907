"""A profile for each tensor-parallel size that the budget allows: measured, or derived from the nearest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tracetap_analysis.reports import Note
from tracetap_lab.profile import Profile
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural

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


class SizeProfile(NamedTuple):
    profile: Profile
    derived_from: int | None
    """The measured size that this one is extrapolated from."""


def choose_sizes(
    profiles: Sequence[Profile],
    gpus: int,
    wanted: Sequence[int] | None,
    scaling: Scaling,
    largest_tokens: int,
) -> tuple[dict[int, SizeProfile], list[Note]]:
    """`gpus` is the budget that a size must divide. 0 means that there is none."""
    measured = _by_size([profile.with_kv_tokens(largest_tokens) for profile in profiles])
    candidates = sorted(set(wanted or (*USUAL_SIZES, *measured)))
    sizes, reasons = {}, {}
    for size in candidates:
        nearest = min(measured, key=lambda known: abs(math.log2(known / size)))
        profile = measured.get(size) or _derive(measured[nearest], size, scaling)
        if gpus % size:
            reasons[size] = f"it does not divide {plural(gpus, 'GPU')}"
        elif profile.weights_gb and profile.gpu_gb and profile.kv_gb(size) <= 0 and size not in measured:
            reasons[size] = (
                f"{profile.weights_gb:g} GB of weights do not fit in {size} × {profile.gpu_gb:g} GB"
            )
        elif profile.kv_capacity < largest_tokens:
            reasons[size] = (
                f"a request of {largest_tokens:,} tokens exceeds its KV memory of {profile.kv_capacity:,}"
            )
        else:
            sizes[size] = SizeProfile(profile, None if size in measured else nearest)
    if not sizes:
        why = "; ".join(f"TP{size}: {reason}" for size, reason in reasons.items())
        if not gpus:
            raise TracetapError(
                f"No tensor-parallel size can serve this traffic ({why}). Change --sizes or --kv-tokens."
            )
        raise TracetapError(
            f"No tensor-parallel size can use {plural(gpus, 'GPU')} ({why}). Change --gpus or --sizes."
        )
    notes = [
        Note(f"TP{size} is left out: {reason}.", kind="size_left_out") for size, reason in reasons.items()
    ]
    smallest = sizes[min(sizes)]
    if min(sizes) < min(measured) and not (smallest.profile.weights_gb and smallest.profile.gpu_gb):
        text = f"It is not known whether the model fits in fewer than {plural(min(measured), 'GPU')}."
        notes.append(Note(text, "Give --weights-gb and --gpu-gb.", "fit_unknown", is_warning=True))
    return sizes, notes


def derived_sizes_note(sizes: Mapping[int, SizeProfile], scaling: Scaling) -> list[Note]:
    derived = [
        f"TP{number} from TP{size.derived_from}" for number, size in sizes.items() if size.derived_from
    ]
    text = (
        f"* Extrapolated, not measured: {', '.join(derived)}. Each doubling of GPUs is taken to compute "
        f"{scaling.speedup:g} times faster, and to add communication worth {scaling.token_comm:.0%} of "
        f"one GPU's time for each token and {scaling.step_comm:.0%} for each step."
    )
    return [Note(text, "Calibrate on those sizes to replace this.", "extrapolated")] if derived else []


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
    kv_tokens = max(2, int(source.kv_capacity * room))
    return source.but(name=f"{source.name} as TP{size}", cost=cost, tensor_parallel=size, kv_tokens=kv_tokens)
