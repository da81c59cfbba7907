"""A plan's tables and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_lab.plan.figures import Axis, plan_figures, short_name
from tracetap_lab.plan.sizes import derived_sizes_note
from tracetap_lab.plan.study import Plan, Study
from tracetap_lab.plan.sweep import LoadLevel, TurningPoint, baseline, find_turning_point
from tracetap_lab.simulate.extrapolation import range_text
from tracetap_record.plurals import plural


def plan_report(plan: Plan, axis: Axis) -> Report:
    question = plan.question
    headline: dict[str, object] = {}
    for study in plan.studies:
        load = study.as_recorded
        offered = f"{load.prefill_tokens_per_s_per_gpu:,.0f} prefill tokens/s per GPU"
        verdict = "" if load.meets(question.attain) or not load.best else " (misses the SLO)"
        verdict += " (extrapolated)" if load.best and plan.sizes[load.best].derived_from else ""
        headline |= {
            f"{short_name(study)}: best as recorded": f"{_size(load.best)}{verdict}, at {offered}",
            f"{short_name(study)}: SLO met (%)": range_text([100 * share for share in study.attainments]),
            f"{short_name(study)}: turning point": _turn_text(find_turning_point(study.loads)),
            f"{short_name(study)}: by the queueing model": _turn_text(
                find_turning_point(study.loads, by_model=True)
            ),
        }
    return Report(
        title=f"Tensor parallelism on {plural(question.gpus, 'GPU')}",
        subtitle=f"Ranked by the share of requests that meet the SLO ({question.slo}), then by p95 TTFT.",
        headline=headline,
        notes=[*plan.notes, *derived_sizes_note(plan.sizes, question.scaling)],
        caveats=list(_caveats(plan)),
        tables=[table for study in plan.studies for table in _tables(plan, study, axis) if table.rows],
        figures=list(plan_figures(plan, axis)),
        facts={f"TP{number}": size.profile.name for number, size in plan.sizes.items()},
        data={
            "gpus": question.gpus,
            "slo": asdict(question.slo),
            "attain": question.attain,
            "meets_slo": all(study.as_recorded.meets(question.attain) for study in plan.studies),
            "scaling": asdict(question.scaling),
            "baseline_size": baseline(plan.sizes),
            "sizes": [
                {
                    "size": number,
                    "instances": question.gpus // number,
                    "profile": size.profile.name,
                    "extrapolated": bool(size.derived_from),
                }
                for number, size in plan.sizes.items()
            ],
            "workloads": list(map(_study_json, plan.studies)),
        },
    )


def _tables(plan: Plan, study: Study, axis: Axis) -> Iterator[Table]:
    name, base = short_name(study), baseline(plan.sizes)
    x_label, place = axis[0].format(base), axis[1]
    labels = [f"TP{number}{'*' if size.derived_from else ''}" for number, size in plan.sizes.items()]
    yield Table(
        f"{name}: requests that meet the SLO (%)",
        (x_label, *labels, "best"),
        [
            [x, *(percent(one.slo_attainment) for one in load.sizes.values()), _size(load.best)]
            for x, load in [
                ("as recorded", study.as_recorded),
                *((range_text([place(load)]), load) for load in study.loads),
            ]
        ],
        f"Below the first row: the first {study.requests:,} requests, played faster or slower.",
    )
    yield Table(
        f"{name}: p95 TTFT (ms), simulator / queueing model",
        (x_label, *labels, "model's best"),
        [
            [
                place(load),
                *(f"{_ms(p.ttft_p95_ms)} / {_ms(p.model_ttft_p95_ms)}" for p in load.sizes.values()),
                _size(load.model_best),
            ]
            for load in study.loads
        ],
        "The queueing model predicts only TTFT, and ranks by that.",
    )
    yield Table(
        f"{name}: SLO-goodput",
        (
            x_label,
            f"TP{base} (tokens/s per GPU)",
            *(f"{label} gain (%)" for label, size in zip(labels, plan.sizes, strict=True) if size != base),
        ),
        [
            [
                place(load),
                load.sizes[base].goodput_per_gpu,
                *(percent(load.gain(size)) for size in plan.sizes if size != base),
            ]
            for load in study.loads
        ],
        f"SLO: {plan.question.slo}.",
    )
    rows = []
    for window in study.windows:
        load = window.load
        point = load.sizes[load.best or base]
        rows.append(
            [
                round(window.start_s),
                window.requests,
                place(load),
                _size(load.best),
                point.utilisation,
                point.second_moment_s2,
                window.burstiness,
            ]
        )
    yield Table(
        f"{name}: time windows, as recorded",
        ("from (s)", "requests", x_label, "best", "ρ", "E[S²] (s²)", "burstiness"),
        rows,
        "ρ and E[S²] are the best size's. Burstiness is the gaps' coefficient of variation.",
    )
    rows = [[change, _turn_text(turn)] for change, turn in study.sensitivity.items()]
    yield Table(
        f"{name}: the turning point with other extrapolation terms", ("change", "turning point"), rows
    )


def _caveats(plan: Plan) -> Iterator[Note]:
    question = plan.question
    for study in plan.studies:
        if not study.as_recorded.meets(question.attain):
            best = (
                f"at best {study.attainments[0]:.0%} of the requests do, and {100 * question.attain:g}% must"
            )
            yield Note(
                f"No layout of {plural(question.gpus, 'GPU')} meets the SLO ({question.slo}) "
                f"for {short_name(study)}: "
                f"{best if study.as_recorded.best else 'every size is overloaded'}.",
                "For the number of GPUs that it takes, run: tracetap size",
                "slo_not_met",
                is_warning=True,
            )
    yield from (study.extrapolation.note() for study in plan.studies if study.extrapolation)
    yield from plan.caveats


def _study_json(study: Study) -> dict[str, Any]:
    return {
        "data": study.name,
        "requests": study.requests,
        "burstiness": study.burstiness,
        "as_recorded": _load_json(study.as_recorded),
        "extrapolation": study.extrapolation and study.extrapolation.json(),
        "turning_point": _turn_json(find_turning_point(study.loads)),
        "model_turning_point": _turn_json(find_turning_point(study.loads, by_model=True)),
        "sensitivity": {change: _turn_json(turn) for change, turn in study.sensitivity.items()},
        "loads": list(map(_load_json, study.loads)),
        "windows": [
            {
                "start_s": one.start_s,
                "requests": one.requests,
                "burstiness": one.burstiness,
                **_load_json(one.load),
            }
            for one in study.windows
        ],
    }


def _load_json(load: LoadLevel) -> dict[str, Any]:
    return {
        "speed": load.speed,
        "prefill_tokens_per_s_per_gpu": load.prefill_tokens_per_s_per_gpu,
        "best_size": load.best,
        "model_best_size": load.model_best,
        "sizes": [
            {"size": size, **asdict(point), "goodput_gain": load.gain(size)}
            for size, point in load.sizes.items()
        ],
    }


def _turn_json(turn: TurningPoint | None) -> dict[str, Any] | None:
    if turn is None:
        return None
    between = [load and load.prefill_tokens_per_s_per_gpu for load in (turn.before, turn.after)]
    return {
        "size": turn.size,
        "prefill_tokens_per_s_per_gpu": turn.prefill_tokens_per_s_per_gpu,
        "between": between,
    }


def _turn_text(turn: TurningPoint | None) -> str:
    if turn is None:
        return "none"
    if turn.before is None:
        return f"TP{turn.size} leads from the lightest load"
    low, high = (load.prefill_tokens_per_s_per_gpu for load in (turn.before, turn.after))
    return f"to TP{turn.size}, between {low:,.0f} and {high:,.0f} prefill tokens/s per GPU"


def _size(size: int | None) -> str:
    return f"TP{size}" if size else "all overloaded"


def _ms(value: float | None) -> str:
    return "overloaded" if value is None else f"{value:,.0f}"
