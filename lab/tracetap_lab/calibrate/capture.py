"""Calibrating on records: whether they can support a fit, the fit for each replica, and its error."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tracetap_analysis.reports import Note
from tracetap_lab.calibrate.fitting import MEASURES, Known, fit_replica
from tracetap_lab.calibrate.observed import Capture, Observed, observe
from tracetap_lab.calibrate.regression import Load
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.phases import Mask
from tracetap_lab.simulate.summary import overload, unflagged
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.data import DataInfo

MIN_REQUESTS = 20
MAX_MISSING_SHARE = 0.25
NOTABLE_SHARE = 0.02
LIMITS = ("slots", "token_budget", "kv_tokens")


def calibrate_capture(
    records: Iterable[Record], info: DataInfo, given: dict[str, int | None], progress: Progress = no_progress
) -> tuple[list[Profile], list[Note]]:
    """A profile for each replica that has enough requests, the busiest first."""
    capture = observe(records)
    notes = list(_check_support(capture, info))
    declared = {name: info.engine_settings.get(name) for name in (*LIMITS, "prefix_cache", "tensor_parallel")}
    limits = {name: value for part in (declared, given) for name, value in part.items() if value is not None}
    known = Known(limits, has_overhead=capture.counts["proxy"] > 0)
    credits = ", ".join(source.credit for source in info.sources if source.credit)
    profiles = []
    for number, (replica, seen) in enumerate(capture.replicas.items()):
        progress("Fitting", number, len(capture.replicas))
        stem = Path(info.name).name.split(".")[0] or "capture"
        name = f"{stem}/{replica}" if len(capture.replicas) > 1 else stem
        usable = seen.is_timed & unflagged(seen.requests)
        if usable.sum() < MIN_REQUESTS:
            notes.append(
                Note(f"{name} was left out: it has only {usable.sum()} sound requests with timings.")
            )
            continue
        source = Path(info.name).name + (f" ({credits})" if credits else "")
        profiles.append(_fit_and_judge(seen, usable, known).but(name=name, source=source))
        notes += _cautions(profiles[-1])
    if not profiles:
        raise TracetapError(
            f"{info.name} cannot support a fit: no replica has {MIN_REQUESTS} sound requests with the "
            "engine's timings. Capture for longer."
        )
    return profiles, notes


def _check_support(capture: Capture, info: DataInfo) -> Iterator[Note]:
    """Every request slows the others down, so a fit needs nearly all of them."""
    refusal = f"{info.name} cannot support a fit"
    if not capture.counts["timed"]:
        raise TracetapError(
            f"{refusal}: no record has token counts with server_metrics.prefill_dur_ms and decode_dur_ms. "
            "To see what makes an engine report them: tracetap doctor --upstream URL"
        )
    if info.sample_rate < 1:
        raise TracetapError(
            f"{refusal}: it was sampled at a rate of {info.sample_rate:g}, so the other load is unknown. "
            "Capture every request; --content none keeps that small."
        )
    noise = sum(manifest.counts.left_out.get("noise", 0) for manifest in info.manifests)
    expected = max(capture.arrivals - noise, capture.records)
    missing = 1 - capture.counts["timed"] / expected
    untimed = capture.records - capture.counts["timed"]
    text = (
        f"{missing:.0%} of its requests are unknown load ({expected - capture.records:,} are missing from "
        f"arrival_order, as when sampled or filtered; {untimed:,} lack timings)"
    )
    if missing > MAX_MISSING_SHARE:
        raise TracetapError(f"{refusal}: {text}. Calibrate on a whole capture.")
    if missing > NOTABLE_SHARE:
        yield Note(f"{info.name}: {text}, so the engine will seem slower than it is.", "", "incomplete", True)
    if 0 < capture.counts["simulated"] < sum(len(seen.requests) for seen in capture.replicas.values()):
        raise TracetapError(
            f"{refusal}: it mixes a real engine's records with simulated ones, such as the demo's. Part them "
            "with: tracetap hub add --where '\"simulated_engine\" not in flags'"
        )
    if capture.counts["simulated"]:
        yield Note(
            "These timings come from a simulated engine, and say nothing of a real one.",
            "",
            "simulated",
            True,
        )


def _fit_and_judge(seen: Observed, usable: Mask, known: Known) -> Profile:
    """The error is that of a fit to the first half, on the second. The profile is then fitted to both."""
    train = usable & (np.cumsum(usable) <= usable.sum() // 2)
    held_out = _errors(seen, fit_replica(seen, train, known), usable & ~train)
    profile = fit_replica(seen, usable, known)
    running, _ = Load(seen.only(seen.is_timed)).at_admission()
    cluster, span_s = Cluster(profile), float(np.ptp(seen.arrival_s))
    fit = {
        "requests": int(usable.sum()),
        "held_out_requests": int((usable & ~train).sum()),
        "held_out": held_out,
        "whole": _errors(seen, profile, usable),
        "inferred": [name for name in LIMITS if name not in known.limits],
        "overloaded": overload(seen.requests, cluster, play(seen.requests, cluster)) is not None,
        "requests_per_s": round(len(seen.requests) / span_s, 3) if span_s else None,
        "range": {
            name: [round(value) for value in np.percentile(values, [5, 95])]
            for name, values in (
                ("batch_size", running),
                ("prompt_tokens", seen.prompt_tokens),
                ("output_tokens", seen.output_tokens),
            )
        },
    }
    return profile.but(fit=fit)


def _errors(seen: Observed, profile: Profile, judged: Mask) -> dict[str, Any]:
    """Of a simulation from arrivals and lengths alone."""
    outcome, errors = play(seen.requests, Cluster(profile)), {}
    for name in MEASURES:
        chosen = judged & (seen.output_tokens > 1) if name == "tpot_ms" else judged
        if chosen.any() and (measured := getattr(seen, name)[chosen]).all():
            simulated = getattr(outcome, name)[chosen]
            errors[name] = {
                "measured_mean": round(float(measured.mean()), 3),
                "simulated_mean": round(float(simulated.mean()), 3),
                "mean_error": round(float(simulated.mean() / measured.mean() - 1), 4),
                **{
                    f"p{rank}_error": round(
                        float(np.percentile(simulated, rank) / np.percentile(measured, rank) - 1), 4
                    )
                    for rank in (50, 95)
                },
            }
    return errors


def _cautions(profile: Profile) -> Iterator[Note]:
    fit, cure = profile.fit, "Calibrate on a capture that has both quiet and busy periods."
    yield from profile.doubts()
    if fit["overloaded"]:
        text = f"{profile.name} was overloaded, and one level of load does not pin the coefficients down."
        yield Note(text, cure, "narrow_range")
    elif fit["range"]["batch_size"][1] <= 1 < profile.slots:
        text = f"{profile.name} hardly ever ran two requests at once, so the cost of a batch is unknown."
        yield Note(text, cure, "narrow_range", True)
    if fit["inferred"]:
        flags = ", ".join("--" + name.replace("_", "-") for name in fit["inferred"])
        text = f"{profile.name}: no {flags}. Limits that the load reached are inferred, the rest defaults."
        yield Note(text, kind="inferred_limits")
