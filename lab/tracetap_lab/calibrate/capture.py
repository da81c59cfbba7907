"""Calibrating on records: whether they can support a fit, the fit for each replica, and its error."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tracetap_analysis.reports import Note
from tracetap_lab.calibrate.client_side import count_replicas
from tracetap_lab.calibrate.fitting import MEASURES, NEVER_FULL, KnownLimits, fit_replica
from tracetap_lab.calibrate.kv_capacity import ModelMemory
from tracetap_lab.calibrate.observed import Observed, ObservedCapture, observe
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.caveats import profile_caveats
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.phases import Mask
from tracetap_lab.simulate.summary import overload, unflagged
from tracetap_lab.simulate.traffic import Traffic
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.data_info import DataInfo

MIN_REQUESTS = 20
MAX_MISSING_SHARE = 0.25
NOTABLE_SHARE = 0.02
NEARLY_FULL = 0.7  # The KV usage is sampled, so its true peak may have been higher.
LIMITS = ("slots", "token_budget", "kv_tokens")


def calibrate_capture(
    runs: Iterable[Iterable[Record]],
    info: DataInfo,
    given: dict[str, int | None],
    progress: Progress = no_progress,
    *,
    replicas: int | None = None,
    routing: str = "least-loaded",
    memory: ModelMemory | None = None,
) -> tuple[list[Profile], list[Note]]:
    """A profile for each replica that has enough requests, the busiest first."""
    capture = observe(runs)
    notes = list(_check_support(capture, info))
    declared = {name: info.engine_settings.get(name) for name in (*LIMITS, "prefix_cache", "tensor_parallel")}
    limits = {name: value for part in (declared, given) for name, value in part.items() if value is not None}
    if memory:
        limits = memory.profile_fields(limits.get("tensor_parallel", 1), limits.get("kv_tokens")) | limits
    if "kv_tokens" not in limits and (tokens := _context_of_all_slots(info.engine_settings)):
        limits["kv_tokens"] = tokens
        text = f"The KV capacity is taken as the engine's slots times each one's context: {tokens:,} tokens."
        notes.append(Note(text, "If the slots share one context, give --kv-tokens.", "kv_from_slots"))
    knows_cached = capture.counts["cached"] > capture.timed / 2 or limits.get("prefix_cache") is False
    known = KnownLimits(
        limits,
        capture.counts["proxy"] > 0,
        capture.is_client_side,
        knows_cached,
        kv_had_room=0 < capture.peak_kv_usage < NEARLY_FULL,
        routing=routing,
    )
    if len(capture.replicas) == 1:
        replicas = replicas or info.engine_settings.get("data_parallel")
    credits = ", ".join(source.credit for source in info.sources if source.credit)
    profiles, names = [], [Path(name).name for name in info.name.split(", ")]
    for number, (replica, seen) in enumerate(capture.replicas.items()):
        progress("Fitting", number, len(capture.replicas))
        stem = re.sub(r"(\.[a-z]\w*)+$", "", names[0], flags=re.IGNORECASE) or "capture"
        name = f"{stem}/{replica}" if len(capture.replicas) > 1 else stem
        usable = seen.is_timed & unflagged(seen.requests)
        if usable.sum() < MIN_REQUESTS:
            notes.append(
                Note(
                    f"{name} was left out: it has only "
                    f"{plural(int(usable.sum()), 'timed, unflagged request')}."
                )
            )
            continue
        source = ", ".join(names) + (f" ({credits})" if credits else "")
        count = count_replicas(seen, usable, knows_cached) if known.is_client_side and not replicas else 1
        if count > 1:
            text = (
                f"{name}'s timings suggest {count} engines at one address. The profile describes one of them."
            )
            cure = (
                f"Simulate it with --replicas {count}. If that count is wrong, calibrate with --replicas N."
            )
            notes.append(Note(text, cure, "several_replicas", is_warning=True))
        profiles.append(
            _fit_and_judge(seen, usable, replace(known, replicas=replicas or count)).but(
                name=name, source=source
            )
        )
        if memory and not (given.get("kv_tokens") or declared["kv_tokens"]):
            profiles[-1] = memory.marked(profiles[-1])
        notes += _cautions(profiles[-1])
    if not profiles:
        raise TracetapError(
            f"{info.name} cannot support a fit: no replica has {MIN_REQUESTS} requests that are timed and "
            "unflagged. Capture for longer."
        )
    return profiles, notes


def _context_of_all_slots(settings: dict[str, Any]) -> int:
    """The KV capacity of an engine without paged memory: slots times each one's context. 0 if unknown."""
    return (
        0 if settings.get("block_size") else int(settings.get("slots", 0) * settings.get("context_tokens", 0))
    )


def _check_support(capture: ObservedCapture, info: DataInfo) -> Iterator[Note]:
    """Refuse a capture that lacks many requests. Each slows the others down, so a fit needs nearly all."""
    refusal = f"{info.name} cannot support a fit"
    if not capture.timed:
        raise TracetapError(
            f"{refusal}: no record has token counts together with the TTFT and total time of a streamed "
            "reply, or with the engine's prefill_dur_ms and decode_dur_ms. "
            "To see what makes an engine report them: tracetap doctor --upstream URL"
        )
    if info.sample_rate < 1:
        raise TracetapError(
            f"{refusal}: it was sampled at a rate of {info.sample_rate:g}, so the other load is unknown. "
            "Capture every request; --content none keeps that small."
        )
    noise = sum(manifest.counts.left_out.get("noise", 0) for manifest in info.manifests)
    expected = max(capture.arrivals - noise, capture.records)
    missing = 1 - capture.timed / expected
    untimed = capture.records - capture.timed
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
            f"{refusal}: it mixes a real engine's records with simulated ones, such as the demo's. Separate "
            "them with: tracetap hub add --where '\"simulated_engine\" not in flags'"
        )
    if capture.is_client_side:
        text = "Fitted to TTFT and total time alone: queueing and unreported cache hits are estimates."
        yield Note(text, kind="client_side")
    if capture.counts["simulated"]:
        yield Note(
            "These timings come from a simulated engine, and say nothing of a real one.",
            "",
            "simulated",
            True,
        )


def _fit_and_judge(seen: Observed, usable: Mask, known: KnownLimits) -> Profile:
    """Fit on the first half and measure the error on the second. Then fit the final profile on both."""
    profile = fit_replica(seen, usable, known)
    if profile.kv_tokens == NEVER_FULL:
        raise TracetapError(
            "The engine's KV capacity is unknown: no manifest has it, and the load did not clearly fill it "
            f"(it held up to about {profile.fit['most_tokens_held']:,} tokens). Give --kv-tokens N "
            "(vLLM logs it as 'GPU KV cache size', SGLang as 'max_total_num_tokens'), "
            "or --model-config FILE with --gpu-gb N. A sidecar that has just started has no manifest "
            "until it seals its first segment."
        )
    train = usable & (np.cumsum(usable) <= usable.sum() // 2)
    # Cache hits belong to the traffic and not to the engine, so both fits assume the same ones.
    first_half = fit_replica(seen, train, known).but(unreported_hits=profile.unreported_hits)
    traffic, cluster = Traffic(seen.requests), known.cluster(profile)
    phases = play(traffic, cluster)
    fit = {
        "requests": int(usable.sum()),
        "replicas": known.replicas,
        "timings": "client" if known.is_client_side else "engine",
        "prefill_unseen": profile.fit.get("prefill_unseen", False),
        "held_out_requests": int((usable & ~train).sum()),
        "held_out": _errors(seen, known.cluster(first_half), usable & ~train),
        "whole": _errors(seen, cluster, usable),
        "inferred": [name for name in LIMITS if name not in known.limits],
        "overloaded": overload(traffic, cluster, phases) is not None,
        "requests_per_s": round(len(seen.requests) / traffic.span_s, 3) if traffic.span_s else None,
        "range": {
            "batch_size": [1, profile.fit["largest_batch"]],
            "prompt_tokens": [int(seen.prompt_tokens.min()), int(seen.prompt_tokens.max())],
            "output_tokens": [int(seen.output_tokens.min()), int(seen.output_tokens.max())],
        },
    }
    return profile.but(fit=fit)


def _errors(seen: Observed, cluster: Cluster, judged: Mask) -> dict[str, Any]:
    """The errors of a simulation that is given only arrivals and lengths."""
    phases, errors = play(seen.requests, cluster), {}
    for name in MEASURES:
        chosen = judged & (seen.output_tokens > 1) if name == "tpot_ms" else judged
        if chosen.any() and (measured := getattr(seen, name)[chosen]).all():
            simulated = getattr(phases, name)[chosen]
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
    yield from profile_caveats([profile])
    if fit["overloaded"]:
        text = f"{profile.name} was overloaded, and one level of load says little about others."
        yield Note(text, cure, "narrow_range")
    elif fit["range"]["batch_size"][1] <= 1 < profile.slots:
        text = f"{profile.name} hardly ever ran two requests at once, so the cost of a batch is unknown."
        yield Note(text, cure, "narrow_range", True)
    if fit["inferred"]:
        flags = ", ".join("--" + name.replace("_", "-") for name in fit["inferred"])
        text = f"{profile.name}: no {flags}. Each is inferred if the load reached it, else a default."
        yield Note(text, kind="inferred_limits")
