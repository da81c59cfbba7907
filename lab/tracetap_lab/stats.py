"""The figures that every experiment reports, defined once and gathered in bounded memory.

Load counts every request. Latency leaves flagged records out, and a failure is an SLO miss.
"""

import math
import random
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tracetap_capture import fields
from tracetap_capture.errors import TracetapError
from tracetap_capture.record import Record

PERCENTILES = (50, 90, 95, 99)
MAX_KEPT_VALUES = 100_000  # Percentiles are exact up to here, and come from a uniform sample beyond.
LATENCIES = {
    "ttft_ms": "time to first token",
    "tpot_ms": "time per output token",
    "itl_p99_ms": "inter-token gap (each request's p99)",
    "e2e_ms": "total time",
    "queue_delay_ms": "engine: queue",
    "prefill_dur_ms": "engine: prefill",
    "decode_dur_ms": "engine: decode",
}
_SLO_TERM = re.compile(r"(ttft|tpot)(?:_ms)?\s*[=:]\s*(\d+(?:\.\d+)?)\s*(ms|s)?")


@dataclass(frozen=True, slots=True)
class Slo:
    """Limits on the time to the first token and on the mean time for each later one. None is no limit."""

    ttft_ms: float | None = 2000
    tpot_ms: float | None = 100

    @staticmethod
    def parse(text: str | None) -> "Slo":
        """From `ttft=MS,tpot=MS`, or one of the two. No text gives the default."""
        if text is None:
            return Slo()
        terms = [_SLO_TERM.fullmatch(term.strip()) for term in re.split("[,;]", text.lower())]
        limits = {term[1]: float(term[2]) * (1000 if term[3] == "s" else 1) for term in terms if term}
        if len(limits) != len(terms) or not all(limits.values()):
            raise TracetapError(f"Bad --slo '{text}'. Give milliseconds above 0, such as ttft=500,tpot=50.")
        return Slo(limits.get("ttft"), limits.get("tpot"))

    def is_met(self, ttft_ms: float, tpot_ms: float | None) -> bool:
        """A reply of one token has no time per token."""
        return ttft_ms <= (self.ttft_ms or math.inf) and (tpot_ms or 0) <= (self.tpot_ms or math.inf)

    def __str__(self) -> str:
        limits = {"ttft": self.ttft_ms, "tpot": self.tpot_ms}
        return ",".join(f"{name}={limit:.10g}" for name, limit in limits.items() if limit)


def e2e_ms(record: Record) -> float | None:
    """The proxy's figure, else the engine's."""
    engine = fields.server_metrics(record)
    seen, first, decode = (
        fields.timing(record).get("e2e_ms"),
        engine.get("ttft_ms"),
        engine.get("decode_dur_ms"),
    )
    return seen if seen is not None or first is None or decode is None else first + decode


def tpot_ms(record: Record) -> float | None:
    """The mean time for each output token after the first: by the proxy's clock, else the engine's."""
    timing, tokens = fields.timing(record), fields.completion_tokens(record) or 0
    first, last = timing.get("ttft_ms"), timing.get("e2e_ms")
    decode = (
        fields.server_metrics(record).get("decode_dur_ms") if first is None or last is None else last - first
    )
    return decode / (tokens - 1) if decode is not None and tokens > 1 else None


def percentile(ordered: Sequence[float], rank: float) -> float:
    """Of sorted values, interpolated as NumPy does."""
    place = (len(ordered) - 1) * rank / 100
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def distribution(values: Iterable[float]) -> dict[str, Any]:
    """`count`, `mean`, `p50`, `p90`, `p95`, `p99` and `max`; all but the count are None without values."""
    ordered = sorted(values)
    return {
        "count": len(ordered),
        "mean": ratio(math.fsum(ordered), len(ordered)),
        **{f"p{rank}": percentile(ordered, rank) if ordered else None for rank in PERCENTILES},
        "max": ordered[-1] if ordered else None,
    }


def ratio(part: float, whole: float | None) -> float | None:
    return part / whole if whole else None


class Values:
    """Numbers in the order given, thinned at random once there are too many. Count, sum and max are exact."""

    def __init__(self, limit: int = MAX_KEPT_VALUES) -> None:
        self.kept, self._limit = array("d"), limit
        self.count, self.total, self.largest = 0, 0.0, -math.inf
        self._share = 1.0
        self._dice: random.Random | None = None

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.largest = max(self.largest, value)
        if self._dice is None or self._dice.random() < self._share:
            self.kept.append(value)
        if len(self.kept) > self._limit:
            self._dice = dice = self._dice or random.Random(0)
            self.kept = array("d", (kept for kept in self.kept if dice.random() < 0.5))
            self._share /= 2

    @property
    def mean(self) -> float | None:
        return ratio(self.total, self.count)

    def at(self, rank: float) -> float | None:
        return percentile(sorted(self.kept), rank) if self.kept else None

    def summary(self) -> dict[str, Any]:
        exact = {"count": self.count, "mean": self.mean, "max": self.largest} if self.count else {}
        return distribution(self.kept) | exact


class Measured:
    """One record's numbers, read once however many tallies it joins."""

    __slots__ = ("arrival_s", "cached_tokens", "end_s", "failure", "finish", "is_flagged", "values")

    def __init__(self, record: Record) -> None:
        engine, timing, total_ms = fields.server_metrics(record), fields.timing(record), e2e_ms(record)
        self.arrival_s = fields.arrival_s(record)
        self.end_s = self.arrival_s + (total_ms or 0) / 1000
        self.cached_tokens = fields.usage(record).get("cached_tokens")
        self.finish = fields.finish_reason(record)
        self.is_flagged = fields.is_flagged(record)
        self.failure = failure_kind(record) if self.is_flagged and fields.is_failure(record) else None
        if self.failure and self.finish != "abort":
            self.finish = "error"
        found: dict[str, float | None] = {
            "prompt_tokens": fields.prompt_tokens(record),
            "output_tokens": fields.completion_tokens(record),
            "send_lag_ms": timing.get("send_lag_ms"),
        }
        if self.cached_tokens is None and (hit_ratio := engine.get("kv_cache_hit_ratio")) is not None:
            self.cached_tokens = round(hit_ratio * (found["prompt_tokens"] or 0))
        if not self.is_flagged:
            found |= {
                "ttft_ms": fields.ttft_ms(record),
                "tpot_ms": tpot_ms(record),
                "itl_p99_ms": timing.get("itl_p99_ms"),
                "e2e_ms": total_ms,
                "queue_delay_ms": engine.get("queue_delay_ms"),
                "prefill_dur_ms": engine.get("prefill_dur_ms"),
                "decode_dur_ms": engine.get("decode_dur_ms"),
            }
        self.values = {name: value for name, value in found.items() if value is not None}


def failure_kind(record: Record) -> str:
    kind, status = (record.get("error") or {}).get("kind"), record.get("status") or 0
    if status >= 400 and kind in (None, "http_error"):
        return f"http_{status}"
    return kind or fields.finish_reason(record) or "error"


class Tally:
    """What a set of requests adds up to."""

    def __init__(self, slo: Slo, kept_values: int = MAX_KEPT_VALUES) -> None:
        self.slo = slo
        self.requests = self.flagged = 0
        self.first_s, self.last_arrival_s, self.last_end_s = math.inf, -math.inf, -math.inf
        self.values: defaultdict[str, Values] = defaultdict(lambda: Values(kept_values))
        self.failures: Counter[str] = Counter()
        self.finishes: Counter[str] = Counter()
        self.judged = self.met_slo = 0
        self.busy_s = 0.0  # the sum of all requests' lifetimes
        self._good_tokens = self._cached_tokens = self._cacheable_tokens = 0.0

    def add(self, request: Measured) -> None:
        self.requests += 1
        self.flagged += request.is_flagged
        self.first_s = min(self.first_s, request.arrival_s)
        self.last_arrival_s = max(self.last_arrival_s, request.arrival_s)
        self.last_end_s = max(self.last_end_s, request.end_s)
        self.busy_s += request.end_s - request.arrival_s
        self.finishes[request.finish or "unknown"] += 1
        values = request.values
        for name, value in values.items():
            self.values[name].add(value)
        if request.cached_tokens is not None:
            self._cached_tokens += request.cached_tokens
            self._cacheable_tokens += values.get("prompt_tokens", 0)
        if request.failure:
            self.failures[request.failure] += 1
            self.judged += 1
        elif "ttft_ms" in values:
            self.judged += 1
            if self.slo.is_met(values["ttft_ms"], values.get("tpot_ms")):
                self.met_slo += 1
                self._good_tokens += values.get("output_tokens", 0)

    @property
    def duration_s(self) -> float:
        """From the first arrival to the last reply's end."""
        return max(0.0, self.last_end_s - self.first_s)

    @property
    def arrivals_per_s(self) -> float | None:
        return ratio(self.requests - 1, self.last_arrival_s - self.first_s) if self.requests else None

    @property
    def cache_hit_ratio(self) -> float | None:
        """Cached over prompt tokens, of the requests whose engine reported them."""
        return ratio(self._cached_tokens, self._cacheable_tokens)

    @property
    def slo_attainment(self) -> float | None:
        """The share of requests that met the SLO. None for data that has no timings."""
        is_timed = self.values["ttft_ms"].count or self.failures.total() == self.requests
        return ratio(self.met_slo, self.judged) if is_timed else None

    def summary(self, gpus: int | None = None, duration_s: float | None = None) -> dict[str, Any]:
        """Goodput is output tokens a second, of requests that met the SLO."""
        duration_s = self.duration_s if duration_s is None else duration_s
        prompts, outputs = self.values["prompt_tokens"], self.values["output_tokens"]
        is_judged = self.slo_attainment is not None and (outputs.count or not self.met_slo)
        goodput = ratio(self._good_tokens, duration_s) if is_judged else None
        return {
            "requests": self.requests,
            "flagged": self.flagged,
            "failed": self.failures.total(),
            "failures": dict(self.failures.most_common()),
            "finish_reasons": dict(self.finishes.most_common()),
            "duration_s": duration_s,
            "requests_per_s": ratio(self.requests - self.failures.total(), duration_s),
            "prompt_tokens_per_s": ratio(prompts.total, duration_s) if prompts.count else None,
            "output_tokens_per_s": ratio(outputs.total, duration_s) if outputs.count else None,
            "slo": asdict(self.slo),
            "slo_attainment": self.slo_attainment,
            "goodput_tokens_per_s": goodput,
            "goodput_tokens_per_s_per_gpu": None if goodput is None else ratio(goodput, gpus),
            "cache_hit_ratio": self.cache_hit_ratio,
            **{name: self.values[name].summary() for name in ("prompt_tokens", "output_tokens", *LATENCIES)},
        }


def tally(records: Iterable[Record], slo: Slo) -> Tally:
    result = Tally(slo)
    for record in records:
        result.add(Measured(record))
    return result
