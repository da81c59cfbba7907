"""A plan's plots, against the axis that the user chose."""

from collections.abc import Callable, Iterator
from pathlib import Path

from tracetap_capture.errors import TracetapError
from tracetap_hub.figures import Figure, Mark, Series
from tracetap_lab.plan.study import Plan, Study
from tracetap_lab.plan.sweep import Load, baseline, find_turn
from tracetap_lab.reports import percent

type Axis = tuple[str, Callable[[Load], float]]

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
    base = baseline(plan.sizes)
    x_label, place = axis[0].format(base), axis[1]
    labels = {
        number: f"TP{number}" + (" (extrapolated)" if size.derived_from else "")
        for number, size in plan.sizes.items()
    }
    lanes = {number: float(lane) for lane, number in enumerate(plan.sizes)}
    best, gains, marks = [], [], []
    for colour, study in enumerate(plan.studies):
        name, x = short_name(study), [place(load) for load in study.loads]
        best.append(
            Series(
                f"{name}, simulator", x, [lanes.get(load.best or 0) for load in study.loads], colour=colour
            )
        )
        by_model = [lanes.get(load.model_best or 0) for load in study.loads]
        best.append(Series(f"{name}, queueing model", x, by_model, dashed=True, colour=colour))
        gains += [
            Series(
                f"{name}, {labels[size]}",
                x,
                [percent(load.gain(size)) for load in study.loads],
                dashed=colour > 0,
                colour=int(lanes[size]),
            )
            for size in plan.sizes
            if size != base
        ]
        if turn := find_turn(study.loads):
            marks.append(
                Mark(f"turn of {name}", x=(place(turn.before or turn.after) * place(turn.after)) ** 0.5)
            )
    ticks = [(lanes[size], label) for size, label in labels.items()]
    title = f"The best size for {plan.question.gpus} GPUs"
    yield Figure(
        "best-size",
        "lines",
        title,
        x_label,
        "lowest p95 TTFT",
        best,
        log_x=True,
        wide=True,
        marks=marks,
        y_ticks=ticks,
    )
    title, caption = f"SLO-goodput over TP{base}", f"SLO: {plan.question.slo}."
    yield Figure(
        "goodput-gain",
        "lines",
        title,
        x_label,
        "gain (%)",
        gains,
        caption,
        log_x=True,
        wide=True,
        marks=marks,
    )
    for number, study in enumerate(plan.studies, 1):
        yield _ttft_figure(number, study, labels, (x_label, place))


def _ttft_figure(number: int, study: Study, labels: dict[int, str], axis: Axis) -> Figure:
    x_label, place = axis
    x, series = [place(load) for load in study.loads], []
    for colour, (size, label) in enumerate(labels.items()):
        points = [load.sizes[size] for load in study.loads]
        series.append(Series(label, x, [point.ttft_p95_ms for point in points], colour=colour))
        series.append(
            Series(
                f"TP{size}, model",
                x,
                [point.model_ttft_p95_ms for point in points],
                dashed=True,
                colour=colour,
            )
        )
    turn = find_turn(study.loads)
    marks = (
        [Mark(f"turn to TP{turn.size}", x=(place(turn.before or turn.after) * place(turn.after)) ** 0.5)]
        if turn
        else []
    )
    title, caption = f"p95 TTFT of {short_name(study)}", "A line ends where its size is overloaded."
    return Figure(
        f"ttft-{number}",
        "lines",
        title,
        x_label,
        "p95 TTFT (ms)",
        series,
        caption,
        log_x=True,
        log_y=True,
        wide=True,
        marks=marks,
    )
