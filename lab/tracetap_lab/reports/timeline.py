"""Load over time, in bins that widen so that memory stays the same for any length of trace."""

import math
from collections import defaultdict
from dataclasses import dataclass

from tracetap_hub.figures import Figure, Series
from tracetap_lab.stats import Measured, Values, percentile

# Each divides the next, so bins merge without being split.
_WIDTHS_S = (0.25, 0.5, 1, 2, 10, 30, 60, 120, 600, 1800, 3600, *(21_600 * 2**power for power in range(30)))
_UNITS = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
MAX_BINS = 240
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
        self._step = 0
        self._bins: defaultdict[int, _Bin] = defaultdict(_Bin)
        # Fed together, two Values keep the same places.
        self._ttft_at_s, self._ttft_ms = Values(), Values()

    def add(self, request: Measured) -> None:
        self._origin_s = request.arrival_s if self._origin_s is None else self._origin_s
        at_s, values = request.arrival_s - self._origin_s, request.values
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
        width_s, indexes = _WIDTHS_S[self._step], range(min(self._bins), max(self._bins) + 1)
        unit = next((name for name, size in _UNITS.items() if len(indexes) * width_s >= 4 * size), "seconds")
        edges = [place * width_s / _UNITS[unit] for place in range(len(indexes) + 1)]

        def steps(name: str, heights: list[float | None]) -> Series:
            return Series(name, edges, [*heights, heights[-1]])  # The last edge closes the last step.

        def rate(name: str, field: str) -> Series:
            return steps(name, [getattr(self._bins.get(i) or _Bin(), field) / width_s for i in indexes])

        def figure(name: str, title: str, y_label: str, series: list[Series], wide: bool = False) -> Figure:
            caption = f"By time of arrival, in bins of {width_s:,g} s."
            return Figure(name, "steps", title, f"time ({unit})", y_label, series, caption, wide=wide)

        ttfts: defaultdict[int, list[float]] = defaultdict(list)
        for at_s, ms in sorted(self.ttft_by_arrival(), key=lambda point: point[1]):
            ttfts[math.floor(at_s / width_s)].append(ms)
        ranks = [
            steps(f"p{rank}", [percentile(ttfts[i], rank) if i in ttfts else None for i in indexes])
            for rank in (50, 95)
        ]
        tokens = [rate("prompt", "prompt_tokens"), rate("output", "output_tokens")]
        found = [figure("load", "Load over time", "requests a second", [rate("requests", "requests")], True)]
        if any(any(series.y) for series in tokens):
            found.append(figure("tokens", "Tokens over time", "tokens a second", tokens))
        return [*found, figure("ttft-over-time", "Time to first token", "ms", ranks)] if ttfts else found
