"""Prices, by the token or by the replica-hour."""

import math
from collections.abc import Mapping
from dataclasses import astuple, dataclass

from tracetap_record.errors import TracetapError


@dataclass(frozen=True, slots=True)
class Prices:
    """In any one currency. The first three are for a million tokens."""

    input: float | None = None
    cached: float | None = None
    """Without it, cached tokens cost as much as other input."""
    output: float | None = None
    replica_hour: float | None = None

    def __post_init__(self) -> None:
        if any(price is not None and not 0 <= price < math.inf for price in astuple(self)):
            raise TracetapError("A price must be a number that is 0 or more.")
        if self.replica_hour is not None and self.is_by_token:
            raise TracetapError("Give prices for tokens or a price for a replica-hour, not both.")

    @property
    def is_by_token(self) -> bool:
        return (self.input, self.cached, self.output) != (None, None, None)

    def costs(self, used: Mapping[str, float]) -> dict[str, float]:
        """The cost columns for a row of totals. Estimated tokens are priced apart from reported ones."""
        if self.replica_hour is not None:
            return {"cost": round(used["engine_seconds"] / 3600 * self.replica_hour, 8)}
        if not self.is_by_token:
            return {}
        return {
            "cost": self._of_tokens(used["prompt_tokens"], used["cached_tokens"], used["completion_tokens"]),
            "estimated_cost": self._of_tokens(
                used["estimated_prompt_tokens"], 0, used["estimated_completion_tokens"]
            ),
        }

    def _of_tokens(self, prompt: float, cached: float, completion: float) -> float:
        input_price, cached = self.input or 0, min(cached, prompt)
        cached_price = input_price if self.cached is None else self.cached
        total = (prompt - cached) * input_price + cached * cached_price + completion * (self.output or 0)
        return round(total / 1e6, 8)
