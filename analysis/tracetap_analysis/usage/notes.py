"""What a reader of usage totals must know about them."""

from collections.abc import Mapping

from tracetap_analysis.reports import Note
from tracetap_analysis.surroundings import without_period
from tracetap_analysis.usage.periods import QUARTER_S
from tracetap_analysis.usage.prices import Prices
from tracetap_store.parts import SegmentPart, SidecarPart
from tracetap_store.reader import Requests


def usage_notes(
    requests: Requests, total: Mapping[str, float], prices: Prices, without_tokens: int, without_times: int
) -> list[Note]:
    """A warning means that the totals are too low."""
    missing, period = requests.missing, requests.filter.period
    in_manifests = sum(row.requests for manifest in requests.manifests for row in manifest.unrecorded)
    absent = sum(missing.lost.values()) + missing.erased + sum(missing.left_out.values()) - in_manifests
    warnings = {
        "not_counted": absent > 0
        and f"Requests that are not in these totals: {absent:,}. They were lost, erased or served with "
        "capture off, or the source keeps no totals for them. Only a capture folder or a bucket does.",
        "no_token_counts": without_tokens and f"Requests with no token count at all: {without_tokens:,}.",
        "no_timings": without_times
        and f"Requests with no timings, and so no engine time: {without_times:,}.",
        "no_price": prices.is_by_token
        and None in (prices.input, prices.output)
        and f"No price was given for {'input' if prices.input is None else 'output'} tokens, so they cost 0.",
    }
    is_live = any(
        isinstance(part, SidecarPart) or (isinstance(part, SegmentPart) and part.segment.is_open)
        for part in requests.reader.parts
    )
    remarks = {
        "unrecorded": total["unrecorded_requests"]
        and f"The totals include requests that were sampled out, opted out or noise: "
        f"{total['unrecorded_requests']:,}. Their engine time is estimated from 15-minute totals.",
        "partial_quarter": total["unrecorded_requests"]
        and any(limit_s and limit_s % QUARTER_S for limit_s in period)
        and "Requests without a record are counted for each whole quarter-hour that the period touches.",
        "unrecorded_selection": in_manifests
        and without_period(requests.filter).conditions
        and "Requests without a record can be selected only by label, API key, model and replica.",
        "estimated": (total["estimated_prompt_tokens"] or total["estimated_completion_tokens"])
        and "Estimated tokens come on top of the reported ones. The engine gave no count for them, "
        "as when a client aborts a stream.",
        "open_segment": is_live
        and "A segment is still being written. Its requests without a record are counted once it is sealed.",
    }
    return [
        Note(text, kind=kind, is_warning=kind in warnings)
        for kind, text in (warnings | remarks).items()
        if isinstance(text, str)
    ]
