"""Turning the changes into one sentence. A cause is named only if the other changes can be its effects."""

from collections.abc import Sequence

from tracetap_analysis.explain.period.changes import Change

UNCLEAR = "The evidence does not single out a cause"
# More work fills KV memory, and a full memory evicts the cache. Sessions that move lose their cache too.
_EFFECTS = {
    "replica_gone": ("uneven_routing", "kv_pressure", "cache_hits"),
    "client_rate": ("kv_pressure", "cache_hits"),
    "overall_rate": ("kv_pressure", "cache_hits"),
    "uneven_routing": ("kv_pressure", "cache_hits"),
    "prompt_length": ("kv_pressure", "cache_hits"),
    "output_length": ("kv_pressure", "cache_hits"),
    "kv_pressure": ("cache_hits",),
}


def verdict(changes: Sequence[Change], nothing_changed: str) -> dict[str, str | None]:
    """`kind`, `name` and `sentence`. `nothing_changed` is the clause to use if there are no changes."""
    effects = {kind for change in changes for kind in _EFFECTS.get(change.kind, ())}
    causes = [change for change in changes if change.kind not in effects]
    if not causes:
        return {"kind": "unknown", "name": None, "sentence": f"{UNCLEAR}: {nothing_changed}."}
    if len(causes) > 1 and not (causes[0].name and all(cause.name == causes[0].name for cause in causes)):
        clauses = "; ".join(change.clause for change in changes)
        return {
            "kind": "several",
            "name": None,
            "sentence": f"{UNCLEAR}, as several things changed: {clauses}.",
        }
    also = "; ".join(change.clause for change in changes if change is not causes[0])
    sentence = f"The likeliest cause: {causes[0].clause}." + f" Also, {also}." * bool(also)
    return {"kind": causes[0].kind, "name": causes[0].name, "sentence": sentence}
