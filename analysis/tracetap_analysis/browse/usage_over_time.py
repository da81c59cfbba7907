"""Usage totals rearranged for a page: a line for each group, and plots of the periods."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from tracetap_analysis.browse.buckets import MAX_GROUPS, OTHERS
from tracetap_analysis.explain.senders import UNNAMED
from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.usage.periods import split_by_period
from tracetap_analysis.usage.totals import AMOUNTS, UsageTotals
from tracetap_record.times import DAY_S, parse_timestamp
from tracetap_store.reader import Requests

_PLOTTED = {
    "engine_seconds": "Engine seconds",
    "requests": "Requests",
    "prompt_tokens": "Prompt tokens",
    "completion_tokens": "Output tokens",
}


def suitable_period(requests: Requests) -> str | None:
    """The `--every` that gives a readable plot. None if no request is selected."""
    span_s = requests.value("SELECT max(arrival_s) - min(arrival_s) FROM requests")
    if span_s is None:
        return None
    return "hour" if span_s <= 4 * DAY_S else "day" if span_s <= 180 * DAY_S else "month"


def by_group(totals: UsageTotals) -> dict[str, Counter[str]]:
    """Each group's amounts over all periods, the largest user of engine time first."""
    sums = defaultdict[str, Counter[str]](Counter)
    for row in totals.rows:
        sums[row[totals.by[0]] or UNNAMED].update({name: row[name] for name in AMOUNTS})
    return dict(sorted(sums.items(), key=lambda item: (-item[1]["engine_seconds"], -item[1]["requests"])))


def usage_figures(totals: UsageTotals) -> Iterator[Figure]:
    groups = list(by_group(totals))
    names = groups[:MAX_GROUPS] + [OTHERS] * (len(groups) > MAX_GROUPS)
    sums = defaultdict[tuple[str, float], Counter[str]](Counter)
    for row in totals.rows:
        name = row[totals.by[0]] or UNNAMED
        key = name if name in names else OTHERS, parse_timestamp(row["period"])
        sums[key].update({column: row[column] for column in _PLOTTED})
    first_s, last_s = min(at_s for _, at_s in sums), max(at_s for _, at_s in sums)
    after_s = next(
        at_s for at_s, _ in split_by_period(last_s, last_s + 32 * DAY_S, totals.every) if at_s > last_s
    )
    starts_s = [at_s for at_s, _ in split_by_period(first_s, after_s, totals.every)]
    for column, title in _PLOTTED.items():
        series = [
            Series(name, [*starts_s, after_s], [sums[name, at_s][column] for at_s in (*starts_s, last_s)])
            for name in names
        ]
        yield Figure(column, "steps", title, "", f"per {totals.every}", series, wall_clock=True, stacked=True)
