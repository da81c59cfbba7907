"""What synth learns: each session's lengths and times, and the gaps between their starts, in order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from statistics import median

from tracetap_analysis.workload import Request
from tracetap_capture.scenario import SCENARIOS
from tracetap_record.errors import TracetapError

MIN_SESSIONS = 10
COMMON_BRANCHES = 4  # A prefix with this many different continuations is a system prompt, not a conversation.

type Session = list[Request]


@dataclass(frozen=True, slots=True)
class SessionModel:
    sessions: list[Session]
    """In order of their start. Blocks are renumbered from 1, and the common ones are negative."""
    gaps_s: list[float]
    """From each session's start to the next one's. The last one wraps around to the first."""
    block_tokens: int

    @property
    def rate_per_s(self) -> float:
        return sum(map(len, self.sessions)) / sum(self.gaps_s)


def learn(requests: Sequence[Request], name: str) -> SessionModel:
    common = common_blocks(requests)
    numbers: dict[int, int] = {}
    fresh = count(1)

    def renumbered(blocks: Sequence[int]) -> list[int]:
        return [
            numbers.get(b) or numbers.setdefault(b, next(fresh) * (-1 if b in common else 1)) for b in blocks
        ]

    sessions = [
        [
            Request(
                *(turn.arrival_s, turn.prompt_tokens, turn.output_tokens),
                priority=turn.priority,
                # An operator's own labels may name a customer.
                scenario=turn.scenario if turn.scenario in SCENARIOS else None,
                blocks=renumbered(turn.blocks),
                reply_blocks=renumbered(turn.reply_blocks),
            )
            for turn in session
        ]
        for session in sessions_of(requests, common)
    ]
    gaps_s = [after[0].arrival_s - before[0].arrival_s for before, after in pairwise(sessions)]
    if len(sessions) < MIN_SESSIONS or not any(gaps_s):
        raise TracetapError(
            f"{name} is too little to learn from: it needs {MIN_SESSIONS} sessions or single requests, "
            f"not all at one moment, and has {len(sessions)}."
        )
    # The time after the last start counts too, or the rate would be overstated.
    closing_s = requests[-1].arrival_s - sessions[-1][0].arrival_s + sum(gaps_s) / len(gaps_s)
    stretch = (sum(gaps_s) + closing_s) / (sum(gaps_s) * (1 + 1 / len(gaps_s)))
    gaps_s = [gap_s * stretch for gap_s in (*gaps_s, sum(gaps_s) / len(gaps_s))]
    return SessionModel(
        sessions, gaps_s, round(median([one.block_tokens for one in requests if one.blocks] or [1]))
    )


def common_blocks(requests: Sequence[Request]) -> set[int]:
    """The blocks of prefixes that many different prompts open with."""
    branches = Counter(
        block for block, _ in {pair for request in requests for pair in pairwise(request.blocks)}
    )
    common: set[int] = set()
    for request in requests:
        forks = [place for place, block in enumerate(request.blocks, 1) if branches[block] >= COMMON_BRANCHES]
        common.update(request.blocks[: max(forks, default=0)])
    return common


def sessions_of(requests: Sequence[Request], common: set[int]) -> list[Session]:
    """Group requests by `session_id`. A request without one joins the session whose blocks it repeats."""
    sessions: list[Session] = []
    homes: dict[str | int | None, Session] = {}
    for request in requests:
        key = request.session or next((block for block in request.blocks if block not in common), None)
        if key is None or (home := homes.get(key)) is None:
            home = homes[key] = []
            sessions.append(home)
        home.append(request)
    return sessions
