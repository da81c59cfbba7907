"""Load over time, in bins that widen so that memory stays the same for any length of trace."""

import math
from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.stats import Values, percentile
from tracetap_analysis.tally import Measured

# Each divides the next, so bins merge without being split.
_WIDTHS_S = (0.25, 0.5, 1, 2, 10, 30, 60, 120, 600, 1800, 3600, *(21_600 * 2**power for power in range(30)))
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
MAX_BINS = 130
MIN_REQUESTS_PER_BIN = 4


@dataclass(slots=True)
class _Bin:
    requests: int = 0
    prompt_tokens: float = 0
    output_tokens: float = 0

    def add(self, requests: int, prompt_tokens: float, output_tokens: float) -> None:
        self.requests += requests
        self.prompt_tokens += prompt_tokens
        self.output_tokens += output_tokens


class Timeline:
    def __init__(self) -> None:
        self._origin_s: float | None = None
        self._step, self._last_s = 0, 0.0
        self._bins: defaultdict[int, _Bin] = defaultdict(_Bin)
        # Fed together, two Values keep the same places.
        self._ttft_at_s, self._ttft_ms = Values(), Values()

    def add(self, request: Measured) -> None:
        self._origin_s = request.arrival_s if self._origin_s is None else self._origin_s
        at_s, values = request.arrival_s - self._origin_s, request.values
        self._last_s = max(self._last_s, at_s)
        while abs(at_s) > MAX_BINS * _WIDTHS_S[self._step]:
            self._widen()
        tokens = values.get("prompt_tokens", 0), values.get("output_tokens", 0)
        self._bins[math.floor(at_s / _WIDTHS_S[self._step])].add(1, *tokens)
        if "ttft_ms" in values:
            self._ttft_at_s.add(at_s)
            self._ttft_ms.add(values["ttft_ms"])

    def _widen(self) -> None:
        factor = round(_WIDTHS_S[self._step + 1] / _WIDTHS_S[self._step])
        narrow, self._bins, self._step = self._bins, defaultdict(_Bin), self._step + 1
        for index, old in narrow.items():
            self._bins[index // factor].add(old.requests, old.prompt_tokens, old.output_tokens)

    def ttft_by_arrival(self) -> list[tuple[float, float]]:
        return sorted(zip(self._ttft_at_s.kept, self._ttft_ms.kept, strict=True))

    def figures(self) -> list[Figure]:
        if not self._bins:
            return []
        requests = sum(one.requests for one in self._bins.values())
        while max(self._bins) - min(self._bins) > max(10, requests / MIN_REQUESTS_PER_BIN):
            self._widen()
        edges_s = self._edges_s()
        unit = next(
            (name for name, size in _UNITS.items() if edges_s[-1] - edges_s[0] >= 4 * size), "seconds"
        )
        x = [(edge_s - edges_s[0]) / _UNITS[unit] for edge_s in edges_s]

        def figure(name: str, title: str, y_label: str, lines: dict[str, list[float | None]]) -> Figure:
            series = [Series(label, x, [*y, y[-1]]) for label, y in lines.items()]  # to close the last step
            caption = f"By time of arrival, in bins of {_WIDTHS_S[self._step]:,g} s."
            return Figure(
                name, "steps", title, f"time ({unit})", y_label, series, caption, wide=name == "load"
            )

        tokens = {name: self._rates(f"{name}_tokens", edges_s) for name in ("prompt", "output")}
        found = [
            figure("load", "Load over time", "requests a second", {"all": self._rates("requests", edges_s)})
        ]
        if any(map(any, tokens.values())):
            found.append(figure("tokens", "Tokens over time", "tokens a second", tokens))
        if self._ttft_ms.count:
            found.append(figure("ttft-over-time", "Time to first token", "ms", self._ttft_ranks(edges_s)))
        return found

    def _edges_s(self) -> list[float]:
        """The last bin is only begun and would look like an outage, so it joins the one before it."""
        width_s = _WIDTHS_S[self._step]
        starts_s = [index * width_s for index in range(min(self._bins), max(self._bins) + 1)]
        return [*starts_s[:-1], self._last_s] if len(starts_s) > 1 else [starts_s[0], starts_s[0] + width_s]

    def _rates(self, field: str, edges_s: list[float]) -> list[float | None]:
        sums = [0.0] * (len(edges_s) - 1)
        for index, one in self._bins.items():
            sums[_place(index * _WIDTHS_S[self._step], edges_s)] += getattr(one, field)
        return [total / (end - start) for total, (start, end) in zip(sums, pairwise(edges_s), strict=True)]

    def _ttft_ranks(self, edges_s: list[float]) -> dict[str, list[float | None]]:
        bins: list[list[float]] = [[] for _ in edges_s[1:]]
        for at_s, ms in self.ttft_by_arrival():
            bins[_place(at_s, edges_s)].append(ms)
        return {
            f"p{rank}": [percentile(sorted(ms), rank) if ms else None for ms in bins] for rank in (50, 95)
        }


def _place(at_s: float, edges_s: list[float]) -> int:
    return bisect_right(edges_s, at_s, 1, len(edges_s) - 1) - 1
