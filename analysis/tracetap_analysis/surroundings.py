"""The selected requests, together with all others that shared the engines at the same time."""

from dataclasses import replace

from tracetap_record.columns import sql_text
from tracetap_record.progress import Progress
from tracetap_record.selection import Filter, Period
from tracetap_store.reader import Requests
from tracetap_store.table import scratch_folder

# A sidecar in front of a remote address may not know its replica's name.
REPLICA = "coalesce(replica, instance, 'unknown')"
# Manifests give only arrivals. A request that took longer than this can be missed at a period's start.
LONGEST_REQUEST_S = 3600
_MANY_SEGMENTS = 50


def announce(step: str, requests: Requests, progress: Progress) -> None:
    """Show progress only where there is enough to read for a user to notice the wait."""
    if len(requests.reader.parts) > _MANY_SEGMENTS:
        progress(step, 0, None)


def without_period(chosen: Filter) -> Filter:
    """The selection without --since and --until, which are its first conditions."""
    limits = sum(limit_s is not None for limit_s in chosen.period)
    return replace(chosen, period=Period(), conditions=chosen.conditions[limits:])


def with_surroundings(requests: Requests, before_s: float, after_s: float = 0) -> tuple[Requests, str]:
    """At least every request from `before_s` before the selected period to `after_s` after it.

    Also returns SQL for whether a row of `all_records` meets the selection, whatever its time.
    """
    if not requests.filter.conditions:
        return requests, "true"
    since_s, until_s = requests.filter.period
    everything = requests.reader.select(
        within=Period(
            None if since_s is None else since_s - before_s, None if until_s is None else until_s + after_s
        )
    )
    if not requests.filter.needs_records:
        return everything, f"coalesce({without_period(requests.filter).sql}, false)"
    matches = sql_text(str(scratch_folder(everything) / "matches.parquet"))  # The text was searched already.
    requests.query(f"COPY (SELECT request_id FROM all_records) TO {matches}")
    return everything, f"(request_id IN (FROM read_parquet({matches})))"
