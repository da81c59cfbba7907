"""How much worse a run may be before `compare --check` fails."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Limits:
    """Each is a ratio. The first three are shares of the requests to which a check applies."""

    new_refusals: float = 0.0
    new_failures: float = 0.01
    behaviour_change: float = 0.02
    slowdown: float = 0.25
    latency_only: bool = False  # Replies that cannot be judged do not fail the check.
