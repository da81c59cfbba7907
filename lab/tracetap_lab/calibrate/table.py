"""Calibrating on a table of GPU measurements in Splitwise's columns: a profile for each set-up in it."""

import re
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from tracetap_analysis.reports import Note
from tracetap_lab.calibrate.fitting import DEFAULT_BUDGET
from tracetap_lab.calibrate.kv_capacity import ModelMemory
from tracetap_lab.calibrate.regression import CLEARLY_BETTER, DECODER_POWERS, LINEAR, cost_of, nonnegative_fit
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.phases import Floats, curved_tokens
from tracetap_lab.step_cost import LEAST_PAIR_COST, StepCost, attention_pairs
from tracetap_record.errors import TracetapError
from tracetap_store.importers.cells import BadRow, column_key
from tracetap_store.importers.rows import read_rows

ASSUMED_SLOTS = 128
MIN_SHAPES = 4
HELD_OUT_EVERY = 3
# In 16 bits: gigabytes of weights, and KV bytes a token (2 tensors × layers × KV width × 2 bytes).
_MODELS = {"llama2-70b": (138, 2 * 80 * 1024 * 2), "bloom-176b": (352, 2 * 70 * 14336 * 2)}
_MARKS = {column_key(name) for name in ("prompt_time", "token_time", "prompt_size")}


class Setup(NamedTuple):
    model: str
    hardware: str
    tensor_parallel: int

    @property
    def name(self) -> str:
        return f"{self.model}/{self.hardware}/tp{self.tensor_parallel}"


class BatchShape(NamedTuple):
    prompt: int
    batch: int
    output: int


type Timings = dict[BatchShape, tuple[float, float]]
"""Milliseconds of the whole batch's prefill, and of one decode step."""


def is_table(data: str) -> bool:
    if not Path(data).is_file():
        return False
    with closing(read_rows(Path(data), _is_header)) as rows:  # type: ignore[type-var]
        return any(_is_header(row.keys()) for row in islice(rows, 1))


def calibrate_table(
    path: Path, given: dict[str, int | None], select: str = "", memory: ModelMemory | None = None
) -> tuple[list[Profile], list[Note]]:
    """Fit each set-up.

    The first profile is the middle size of the family with the most sizes (or the faster).
    """
    setups, notes, profiles = _read(path), [], []
    originals: dict[tuple[float, ...], Setup] = {}
    for setup, timings in sorted(setups.items()):
        original = originals.setdefault(tuple(step_ms for _, step_ms in timings.values()), setup)
        if select.lower() not in setup.name.lower():
            continue
        if original != setup and original.tensor_parallel == setup.tensor_parallel:
            notes.append(
                Note(f"{setup.name} was left out: its decode steps are a copy of {original.name}'s.")
            )
            continue
        for shape in _implausible(timings):
            del timings[shape]
            notes.append(
                Note(
                    f"{setup.name}: batch {shape.batch} was left out: it prefills faster than a smaller one."
                )
            )
        if len(timings) < MIN_SHAPES:
            notes.append(Note(f"{setup.name} was left out: it has under {MIN_SHAPES} different shapes."))
        else:
            fields = memory.profile_fields(setup.tensor_parallel, given.get("kv_tokens")) if memory else {}
            profiles.append(_profile(setup, timings).but(source=path.name, **fields).but(**given))
            if memory and not given.get("kv_tokens"):
                profiles[-1] = memory.marked(profiles[-1])
    if unknown := [profile.name for profile in profiles if not profile.kv_tokens]:
        raise TracetapError(
            f"The KV capacity of {', '.join(unknown)} is unknown, and a table does not show it. Give "
            "--kv-tokens N, or --model-config FILE with --gpu-gb N. --select picks some of the set-ups."
        )
    if not profiles:
        names = ", ".join(setup.name for setup in setups)
        raise TracetapError(
            f"{path} cannot support a fit: no chosen set-up has {MIN_SHAPES} shapes. It holds: {names}."
        )
    sizes = Counter(profile.family for profile in profiles)
    family = max(profiles, key=lambda one: (sizes[one.family], -one.cost.base_ms)).family
    main = [profile for profile in profiles if profile.family == family][sizes[family] // 2]
    notes.append(
        Note(
            "A table shows no limits: those not given are defaults, and KV memory is what the weights leave."
        )
    )
    return [main, *(profile for profile in profiles if profile is not main)], notes


def _is_header(keys: set[str]) -> bool:
    return len(keys & _MARKS) >= 2


def _read(path: Path) -> dict[Setup, Timings]:
    """The median of each shape's repeated runs."""
    runs: defaultdict[Setup, defaultdict[BatchShape, list[tuple[float, float]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for row in read_rows(path, _is_header):
        try:
            size = row.count("tensor_parallel") if column_key("tensor_parallel") in row.keys() else 1  # noqa: SIM118
            setup = Setup(
                (row.label("model") or "model").lower(), (row.label("hardware") or "gpu").lower(), size
            )
            shape = BatchShape(row.count("prompt_size"), row.count("batch_size"), row.count("token_size"))
            took_ms = row.number("prompt_time"), row.number("token_time")
            if not all((size, shape.prompt, shape.batch, *took_ms)):
                raise BadRow("sizes and times should be above 0")
        except BadRow as fault:
            raise TracetapError(f"{path}, line {row.line}: {fault}.") from None
        runs[setup][shape].append(took_ms)
    return {
        setup: {
            shape: (median(ms for ms, _ in times), median(ms for _, ms in times))
            for shape, times in sorted(shapes.items())
        }
        for setup, shapes in runs.items()
    }


def _implausible(timings: Timings) -> list[BatchShape]:
    """Find batches that prefill in half the time of a smaller one, and so cannot have run as one batch."""
    return [
        shape
        for shape, (prefill_ms, _) in timings.items()
        if any(
            other.prompt == shape.prompt and other.batch < shape.batch and ms > 2 * prefill_ms
            for other, (ms, _) in timings.items()
        )
    ]


def _profile(setup: Setup, timings: Timings) -> Profile:
    shapes = list(timings)
    held_out = shapes[1::HELD_OUT_EVERY]
    trial = _fit({shape: ms for shape, ms in timings.items() if shape not in held_out})
    cost = _fit(timings)
    fit = {
        "shapes": len(shapes),
        "held_out_shapes": len(held_out),
        "held_out": _errors(trial, {shape: timings[shape] for shape in held_out}),
        "whole": _errors(cost, timings),
        "range": {
            name: [min(values), max(values)]
            for name, values in zip(
                ("prompt_tokens", "batch_size", "output_tokens"), zip(*shapes, strict=True), strict=True
            )
        },
    }
    profile = Profile(
        name=setup.name,
        family=f"{setup.model}/{setup.hardware}",
        cost=cost,
        slots=ASSUMED_SLOTS,
        token_budget=DEFAULT_BUDGET,
        tensor_parallel=setup.tensor_parallel,
        fit=fit,
    )
    if setup.model in _MODELS and (gibibytes := re.search(r"(\d+) ?gb", setup.hardware)):
        weights_gb, kv_bytes = _MODELS[setup.model]
        profile = profile.but(weights_gb=weights_gb, gpu_gb=round(int(gibibytes[1]) * 2**30 / 1e9, 1))
        if (kv_tokens := int(profile.kv_gb(setup.tensor_parallel) * 1e9 / kv_bytes)) > 1:
            profile = profile.but(kv_tokens=kv_tokens)
    return profile


def _terms(timings: Timings, shape: StepCost) -> tuple[Floats, Floats]:
    """What each shape's prefill step and mean decode step hold: a column for each coefficient."""
    prefill = np.array(
        [(1, s.batch * s.prompt, s.batch * attention_pairs(0, s.prompt), 0, 0) for s in timings], float
    )
    prefill[:, 1] = curved_tokens(shape, prefill[:, 1], None)
    decode = [(1, 0, 0, s.batch**shape.decoder_power, s.batch * (s.prompt + s.output / 2)) for s in timings]
    return prefill, np.array(decode, float)


def _fit(timings: Timings) -> StepCost:
    """Fit the step cost. A non-linear term is kept only if it fits clearly better than a straight line."""

    def score(cost: StepCost, measure: str, is_bent: bool) -> float:
        error = max(float(_errors(cost, timings)[measure]["mean_error"]), 0.002)
        return error / CLEARLY_BETTER if is_bent else error

    costs = [_solve(timings, replace(LINEAR, decoder_power=power)) for power in DECODER_POWERS]
    straight = min(costs, key=lambda cost: score(cost, "step_ms", cost.decoder_power != 1))
    curved = _solve(timings, replace(straight, prefill_curve=_prefill_curve(timings, straight)))
    return min(straight, curved, key=lambda cost: score(cost, "prefill_ms", bool(cost.prefill_curve)))


def _solve(timings: Timings, shape: StepCost) -> StepCost:
    """Minimise the relative error. Only decode steps set the base, since most steps are decode steps."""
    (prefill, decode), (prefill_ms, step_ms) = _terms(timings, shape), np.array(list(timings.values())).T
    coefficients = nonnegative_fit(decode / step_ms[:, None], np.ones_like(step_ms))
    coefficients[1:3] = nonnegative_fit(
        prefill[:, 1:3] / prefill_ms[:, None], 1 - coefficients[0] / prefill_ms
    )
    coefficients[2] = max(coefficients[2], LEAST_PAIR_COST * coefficients[1])
    return cost_of(coefficients, shape)


def _prefill_curve(timings: Timings, straight: StepCost) -> tuple[tuple[int, float], ...]:
    """A point for each number of tokens that was measured, fitted together with the cost of attention."""
    terms, prefill_ms = _terms(timings, straight)[0], np.array(list(timings.values()))[:, 0]
    knots = np.unique(terms[:, 1])
    columns = np.column_stack([*(terms[:, 1] * (terms[:, 1] == knot) for knot in knots), terms[:, 2]])
    token_ms = nonnegative_fit(columns / prefill_ms[:, None], 1 - straight.base_ms / prefill_ms)[:-1]
    factors = token_ms / (np.median(token_ms) or 1)
    return tuple((int(knot), round(float(factor), 3)) for knot, factor in zip(knots, factors, strict=True))


def _errors(cost: StepCost, timings: Timings) -> dict[str, Any]:
    errors = {}
    measured = np.array(list(timings.values())).T
    for name, terms, took_ms in zip(("prefill_ms", "step_ms"), _terms(timings, cost), measured, strict=True):
        misses = np.abs(terms @ cost.coefficients / took_ms - 1)
        errors[name] = {
            "mean_error": round(float(misses.mean()), 4),
            "max_error": round(float(misses.max()), 4),
        }
    return errors
