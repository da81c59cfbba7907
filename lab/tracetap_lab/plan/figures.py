"""A plan's plots, against the axis that the user chose."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from tracetap_analysis.figures import Figure, Mark, Series
from tracetap_analysis.reports import percent
from tracetap_lab.plan.study import Plan, Study
from tracetap_lab.plan.sweep import LoadLevel, TurningPoint, baseline, find_turning_point
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural

type Axis = tuple[str, Callable[[LoadLevel], float]]

AXES: dict[str, Axis] = {
    "prefill": ("offered prefill tokens/s per GPU", lambda load: load.prefill_tokens_per_s_per_gpu),
    "requests": (
        "requests/s per TP{} instance",
        lambda load: load.sizes[baseline(load.sizes)].requests_per_s_per_instance,
    ),
    "utilisation": ("utilisation ρ at TP{}", lambda load: load.sizes[baseline(load.sizes)].utilisation),
}


def axis_named(name: str) -> Axis:
    if (axis := AXES.get(name.lower().replace("z", "s"))) is None:
        raise TracetapError(f"No axis '{name}'. Choose from {', '.join(AXES)}.")
    return axis


def short_name(study: Study) -> str:
    return Path(study.name).name.split(".")[0] if Path(study.name).suffix else study.name


def plan_figures(plan: Plan, axis: Axis) -> Iterator[Figure]:
    plots = _PlanPlots(plan, axis)
    yield plots.best_size()
    yield plots.goodput_gain()
    yield from (plots.ttft(number, study) for number, study in enumerate(plan.studies, 1))


class _PlanPlots:
    def __init__(self, plan: Plan, axis: Axis) -> None:
        self._plan, self._base, self._place = plan, baseline(plan.sizes), axis[1]
        self._figure = partial(
            Figure, kind="lines", x_label=axis[0].format(self._base), log_x=True, wide=True
        )
        self._lanes: dict[int | None, int] = {size: lane for lane, size in enumerate(plan.sizes)}
        self._labels = {
            number: f"TP{number}" + " (extrapolated)" * bool(size.derived_from)
            for number, size in plan.sizes.items()
        }

    def best_size(self) -> Figure:
        series, marks = [], []
        for colour, study in enumerate(self._plan.studies):
            name, x = short_name(study), self._x(study)
            simulated = [self._lanes.get(load.best) for load in study.loads]
            modelled = [self._lanes.get(load.model_best) for load in study.loads]
            series.append(Series(f"{name}, simulator", x, simulated, colour=colour))
            series.append(Series(f"{name}, queueing model", x, modelled, dashed=True, colour=colour))
            if turn := find_turning_point(study.loads):
                lane = (self._lanes[(turn.before or turn.after).best] + self._lanes[turn.size]) / 2
                marks.append(Mark(f"turn of {name}", self._at(turn), lane))
        ticks = [(self._lanes[size], label) for size, label in self._labels.items()]
        title = f"The best size for {plural(self._plan.question.gpus, 'GPU')}"
        return self._figure(
            "best-size", title=title, y_label="best size", series=series, marks=marks, y_ticks=ticks
        )

    def goodput_gain(self) -> Figure:
        series, marks = [], []
        for number, study in enumerate(self._plan.studies):
            name, x = short_name(study), self._x(study)
            for size, label in self._labels.items():
                if size != self._base:
                    gains = [percent(load.gain(size)) for load in study.loads]
                    series.append(
                        Series(f"{name}, {label}", x, gains, dashed=number > 0, colour=self._lanes[size])
                    )
            if turn := find_turning_point(study.loads):
                marks.append(Mark(f"turn of {name}", self._at(turn)))
        title = f"SLO-goodput over TP{self._base} ({self._plan.question.slo})"
        return self._figure("goodput-gain", title=title, y_label="gain (%)", series=series, marks=marks)

    def ttft(self, number: int, study: Study) -> Figure:
        x, series, turn = self._x(study), [], find_turning_point(study.loads)
        for size, label in self._labels.items():
            points, colour = [load.sizes[size] for load in study.loads], self._lanes[size]
            series.append(Series(label, x, [point.ttft_p95_ms for point in points], colour=colour))
            modelled = [point.model_ttft_p95_ms for point in points]
            series.append(Series(f"TP{size}, model", x, modelled, dashed=True, colour=colour))
        return self._figure(
            f"ttft-{number}",
            title=f"p95 TTFT of {short_name(study)}",
            y_label="p95 TTFT (ms)",
            series=series,
            caption="A line ends where its size is overloaded.",
            log_y=True,
            marks=[Mark(f"turn to TP{turn.size}", self._at(turn))] if turn else [],
        )

    def _x(self, study: Study) -> list[float]:
        return [self._place(load) for load in study.loads]

    def _at(self, turn: TurningPoint) -> float:
        return math.sqrt(self._place(turn.before or turn.after) * self._place(turn.after))
