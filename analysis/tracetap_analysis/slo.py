"""The service-level objective that a request must meet to count as goodput."""

import math
import re
from dataclasses import dataclass

from tracetap_record.errors import TracetapError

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
        """Whether a request meets the SLO.

        A reply of one token has no time per token, so only TTFT counts.
        """
        return ttft_ms <= (self.ttft_ms or math.inf) and (tpot_ms or 0) <= (self.tpot_ms or math.inf)

    @property
    def sql(self) -> str:
        """`is_met` for a row."""
        limits = {"ttft_ms": self.ttft_ms, "coalesce(tpot_ms, 0)": self.tpot_ms}
        return " AND ".join(f"{value} <= {limit}" for value, limit in limits.items() if limit) or "true"

    def __str__(self) -> str:
        limits = {"ttft": self.ttft_ms, "tpot": self.tpot_ms}
        return ",".join(f"{name}={limit:.10g}" for name, limit in limits.items() if limit)
