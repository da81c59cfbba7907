"""Load and time to first token over time, in bins whose width suits the length of the trace."""

import math
from itertools import pairwise

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.tally import VALUES, Tally
from tracetap_store.table import RowTable

_WIDTHS_S = (0.25, 0.5, 1, 2, 10, 30, 60, 120, 600, 1800, 3600, *(21_600 * 2**power for power in range(30)))
MIN_BINS, MAX_BINS = 10, 130
MIN_REQUESTS_PER_BIN = 4


def timeline_figures(table: RowTable, total: Tally, rows: str = "requests") -> list[Figure]:
    if not total.requests:
        return []
    span_s = total.last_arrival_s - total.first_s
    most_bins = min(MAX_BINS, max(MIN_BINS, total.requests / MIN_REQUESTS_PER_BIN))
    width_s = next(width_s for width_s in _WIDTHS_S if span_s // width_s <= most_bins)
    # The last bin is incomplete and would look like an outage, so merge it with the one before.
    count = max(1, math.floor(span_s / width_s))
    edges_s = [*(index * width_s for index in range(count)), max(span_s, width_s)]
    found = table.query(
        f"SELECT least(floor((arrival_s - {total.first_s!r}::DOUBLE) / {width_s}), {count - 1}) AS bin,"
        " count(*) AS requests, sum(prompt_tokens) AS prompt, sum(completion_tokens) AS output,"
        f" quantile_cont({VALUES['ttft_ms']}, 0.5) AS p50, quantile_cont({VALUES['ttft_ms']}, 0.95) AS p95"
        f" FROM {rows} GROUP BY 1"
    )
    by_index = {int(one["bin"]): one for one in found}
    bins = [by_index.get(index, {}) for index in range(count)]
    x = [total.first_s + edge_s for edge_s in edges_s]

    def rates(name: str) -> list[float | None]:
        return [(one.get(name) or 0) / (b - a) for one, (a, b) in zip(bins, pairwise(edges_s), strict=True)]

    def figure(name: str, title: str, y_label: str, lines: dict[str, list[float | None]]) -> Figure:
        series = [Series(label, x, [*y, y[-1]]) for label, y in lines.items()]  # to close the last step
        caption = f"By time of arrival, in bins of {width_s:,g} s."
        return Figure(
            name, "steps", title, "time (UTC)", y_label, series, caption, wall_clock=True, wide=name == "load"
        )

    figures = [figure("load", "Load over time", "requests a second", {"all": rates("requests")})]
    if total.prompt_tokens or total.output_tokens:
        tokens = {name: rates(name) for name in ("prompt", "output")}
        figures.append(figure("tokens", "Tokens over time", "tokens a second", tokens))
    if total.values["ttft_ms"].count:
        ranks = {rank: [one.get(rank) for one in bins] for rank in ("p50", "p95")}
        figures.append(figure("ttft-over-time", "Time to first token", "ms", ranks))
    return figures
