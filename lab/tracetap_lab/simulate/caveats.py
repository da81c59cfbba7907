"""Reasons to doubt a simulated answer. Reports show them before the answer."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from tracetap_analysis.reports import Note
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster
from tracetap_lab.simulate.traffic import Traffic

POOR_ERROR = 0.15


def profile_caveats(profiles: Sequence[Profile], traffic: Traffic | None = None) -> list[Note]:
    return list(dict.fromkeys(note for profile in profiles for note in _caveats_of(profile, traffic)))


def _caveats_of(profile: Profile, traffic: Traffic | None) -> Iterator[Note]:
    name = profile.name
    if profile.is_built_in:
        text = f"{profile.family or name} is a built-in profile, not your engine."
        yield Note(text, "Fit your own with: tracetap calibrate", "built_in_profile")
    if profile.kv_is_assumed:
        text = f"{name} has no KV capacity, so {profile.kv_capacity:,} tokens are assumed."
        yield Note(text, "Give the real one with --kv-tokens, or calibrate again.", "kv_assumed", True)
    if profile.fit.get("estimated_kv_tokens") == profile.kv_capacity:
        spread = profile.fit.get("kv_spread", 0)
        text = f"{name}'s KV capacity is estimated from the model's shape, and may be off by {spread:.0%}."
        yield Note(text, "The engine's own figure is better: --kv-tokens.", "kv_estimated", spread > 0.1)
    errors = profile.fit.get("held_out", {}).values() if "held_out_requests" in profile.fit else ()
    if (worst := max((abs(error["mean_error"]) for error in errors), default=0)) > POOR_ERROR:
        text = f"{name} misses a mean of the held-out half of its capture by {worst:.0%}: do not rely on it."
        cure = "Calibrate with the engine's limits, on a capture of an engine that nothing else used."
        yield Note(text, cure, "poor_fit", is_warning=True)
    if profile.fit.get("prefill_unseen"):
        text = f"TTFT hardly grew with prompt length in {name}'s capture, so its cache was probably warm."
        yield Note(
            text,
            "For prompts that are new to the engine, calibrate on a capture of such prompts.",
            "warm_cache",
            True,
        )
    if profile.unreported_hits and profile.prefix_cache and traffic and not traffic.has_cache_data:
        text = (
            f"The data has no cache counts or hashes, so {fmean(profile.unreported_hits):.0%} of its prompt "
            f"tokens are taken as cached, as {name}'s TTFTs suggested."
        )
        yield Note(text, "For traffic that shares no prefixes, use --no-prefix-cache.", "assumed_hits")


def unchecked_caveats(*clusters: Cluster) -> Iterator[Note]:
    """For the parts of the model that were never compared with measurements."""
    features = {
        "Separate prefill and decode pools are": any(cluster.prefill_replicas for cluster in clusters),
        "A CPU cache tier is": any(cluster.cpu_cache_tokens for cluster in clusters),
    }
    for feature, is_used in features.items():
        if is_used:
            yield Note(
                f"{feature} not checked against a real engine. Copying the KV state of 1,000 tokens is taken "
                f"to cost {clusters[0].transfer_ms:g} ms.",
                "Set that with --transfer-ms.",
                "not_checked",
                is_warning=True,
            )
