"""The figures that every experiment reports, defined once.

Load counts every request. Latency leaves flagged records out, and a failure is an SLO miss.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import MAX_KEPT_VALUES, Values, ratio
from tracetap_record import fields
from tracetap_record.record import Record

LATENCIES = {
    "ttft_ms": "time to first token",
    "tpot_ms": "time per output token",
    "itl_p99_ms": "inter-token gap (each request's p99)",
    "e2e_ms": "total time",
    "queue_delay_ms": "engine: queue",
    "prefill_dur_ms": "engine: prefill",
    "decode_dur_ms": "engine: decode",
}


def tpot_ms(record: Record) -> float | None:
    """The mean time for each output token after the first: by the proxy's clock, else the engine's."""
    timing, tokens = fields.timing(record), fields.completion_tokens(record) or 0
    first, last = timing.get("ttft_ms"), timing.get("e2e_ms")
    decode = (
        fields.server_metrics(record).get("decode_dur_ms") if first is None or last is None else last - first
    )
    return decode / (tokens - 1) if decode is not None and tokens > 1 else None


class Measured:
    """One record's numbers, read once however many tallies it joins."""

    __slots__ = ("arrival_s", "cached_tokens", "end_s", "failure", "finish", "is_flagged", "values")

    def __init__(self, record: Record) -> None:
        engine, timing, total_ms = fields.server_metrics(record), fields.timing(record), fields.e2e_ms(record)
        self.arrival_s = fields.arrival_s(record)
        self.end_s = self.arrival_s + (total_ms or 0) / 1000
        self.cached_tokens = fields.cached_tokens(record)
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
