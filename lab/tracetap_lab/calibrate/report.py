"""What a calibration found, and how well it predicts data that was held out."""

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_lab.profile import Profile

_MEASURES = {
    "ttft_ms": "TTFT",
    "tpot_ms": "time per output token",
    "e2e_ms": "total time",
    "prefill_ms": "prefill",
    "step_ms": "decode step",
}
_ERRORS = {"mean_error": "mean (%)", "p50_error": "p50 (%)", "p95_error": "p95 (%)", "max_error": "worst (%)"}


def calibration_report(data: str, profiles: list[Profile], notes: list[Note]) -> Report:
    main = profiles[0]
    if len(profiles) > 1:
        text = f"The file holds {len(profiles)} profiles, and {main.name} is the one that is used."
        notes = [*notes, Note(text, f"For another: --profile FILE:{profiles[-1].name}")]
    return Report(
        title=f"Calibration on {data}",
        notes=notes,
        tables=[_costs(profiles), _limits(profiles), _errors(profiles)],
        figures=[_step_figure(profiles)],
        facts={"source": main.source},
        data={"data": data, "profiles": [profile.model_dump(exclude={"others"}) for profile in profiles]},
    )


def _costs(profiles: list[Profile]) -> Table:
    columns = (
        "profile",
        "base",
        "1k prefill tokens",
        "1M attention pairs",
        "decoding request",
        "1k context tokens",
        "overhead",
        "batch power",
        "prefill curve",
    )
    scales = (1, 1e3, 1e6, 1, 1e3)
    rows = [
        [
            one.name,
            *(float(ms * scale) for ms, scale in zip(one.cost.coefficients, scales, strict=True)),
            float(one.overhead_ms),
            float(one.cost.decoder_power),
            bool(one.cost.prefill_curve),
        ]
        for one in profiles
    ]
    return Table("Cost of a step (ms)", columns, rows)


def _limits(profiles: list[Profile]) -> Table:
    ranges = ("batch_size", "prompt_tokens", "output_tokens")
    rows = [
        [
            one.name,
            one.slots,
            one.token_budget,
            one.kv_tokens,
            *("{:,} to {:,}".format(*one.fit["range"][name]) for name in ranges),
        ]
        for one in profiles
    ]
    columns = ("profile", "slots", "token budget", "KV tokens", "batch", "prompt", "output")
    return Table(
        "Limits, and the range that was fitted", columns, rows, "Beyond that range the profile extrapolates."
    )


def _errors(profiles: list[Profile]) -> Table:
    found = [(one, name, error) for one in profiles for name, error in one.fit["held_out"].items()]
    kinds = [kind for kind in _ERRORS if any(kind in error for _, _, error in found)]
    rows = [
        [
            one.name,
            _MEASURES[name],
            *(percent(error[kind]) for kind in kinds),
            percent(one.fit["whole"].get(name, {}).get("mean_error")),
        ]
        for one, name, error in found
    ]
    columns = ("profile", "measure", *(_ERRORS[kind] for kind in kinds), "final fit, all data: mean (%)")
    caption = (
        "A third of the shapes was held out."
        if "max_error" in kinds
        else "Fitted to the first half of the requests, and simulated for the second."
    )
    return Table("Error on data held out", columns, rows, caption)


def _step_figure(profiles: list[Profile]) -> Figure:
    series = []
    for profile in profiles:
        batches = list(range(1, profile.fit["range"]["batch_size"][1] + 2))
        steps_ms = [profile.cost.decode_step_ms(batch, 1000 * batch) for batch in batches]
        series.append(Series(profile.name, batches, steps_ms))
    title = "A decode step, at 1,000 tokens of context each"
    return Figure("decode-step", "lines", title, "requests in the batch", "step (ms)", series, wide=True)
