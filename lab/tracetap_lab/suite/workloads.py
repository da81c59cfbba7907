"""The standard workloads. Any change to what they generate needs a new version, and a test checks that.

They draw only on `Random.random`, the one sequence that Python keeps the same in every release.
"""

import hashlib
import math
import random
from dataclasses import dataclass
from itertools import count
from statistics import NormalDist
from typing import NamedTuple

from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Request
from tracetap_record.errors import TracetapError

BLOCK_TOKENS = 64
DURATION_S = 60


class Lengths(NamedTuple):
    """Log-normal, cut off at both ends."""

    median: float
    sigma: float
    least: int
    most: int

    def draw(self, dice: random.Random) -> int:
        drawn = self.median * math.exp(self.sigma * NormalDist().inv_cdf(dice.random()))
        return min(max(round(drawn), self.least), self.most)


@dataclass(frozen=True, slots=True)
class Suite:
    name: str
    scenario: str
    slo: Slo
    sessions_per_s: float
    system_tokens: int
    """Shared by all sessions."""
    context: Lengths
    """Shared by a session's turns: a file, or a document."""
    question: Lengths
    answer: Lengths
    turns: Lengths
    think_s: float
    """Mean time between a session's turns."""
    keeps_history: bool
    version: int = 1

    @property
    def label(self) -> str:
        return f"suite-{self.name}-v{self.version}"

    def requests(self) -> list[Request]:
        dice, requests, start_s = random.Random(self.label), [], 0.0
        for session in count():
            if start_s >= DURATION_S:
                break
            requests += self._session(dice, f"{self.label}-session-{session}", start_s)
            start_s += _wait_s(dice, 1 / self.sessions_per_s)
        return sorted((one for one in requests if one.arrival_s < DURATION_S), key=lambda one: one.arrival_s)

    def _session(self, dice: random.Random, session: str, at_s: float) -> list[Request]:
        shared, turns = self.system_tokens + self.context.draw(dice), []
        for turn in range(self.turns.draw(dice)):
            prompt, output = shared + self.question.draw(dice), self.answer.draw(dice)
            shared = prompt + output if self.keeps_history else shared
            blocks = []
            for end in range(BLOCK_TOKENS, prompt + 1, BLOCK_TOKENS):
                owner = (
                    self.label
                    if end <= self.system_tokens
                    else session
                    if end <= shared
                    else f"{session}/{turn}"
                )
                blocks.append(
                    int.from_bytes(hashlib.blake2b(f"{owner}/{end}".encode(), digest_size=8).digest())
                )
            turns.append(
                Request(
                    round(at_s, 3),
                    prompt,
                    output,
                    session=session,
                    scenario=self.scenario,
                    blocks=blocks,
                    block_tokens=BLOCK_TOKENS,
                )
            )
            at_s += self.think_s / 2 + _wait_s(dice, self.think_s / 2)
        return turns


def _wait_s(dice: random.Random, mean_s: float) -> float:
    return -mean_s * math.log(1 - dice.random())


SUITES = {
    suite.name: suite
    for suite in (
        Suite(
            name="chat",
            scenario="chat",
            slo=Slo(ttft_ms=500, tpot_ms=50),
            sessions_per_s=1.2,
            system_tokens=256,
            context=Lengths(0, 0, 0, 0),
            question=Lengths(40, 0.8, 5, 150),
            answer=Lengths(120, 0.6, 10, 280),
            turns=Lengths(3, 0.5, 1, 4),
            think_s=12,
            keeps_history=True,
        ),
        Suite(
            name="code",
            scenario="code",
            slo=Slo(ttft_ms=500, tpot_ms=50),
            sessions_per_s=0.6,
            system_tokens=64,
            context=Lengths(400, 0.8, 50, 2000),
            question=Lengths(1000, 0.8, 50, 5500),
            answer=Lengths(15, 1, 2, 300),
            turns=Lengths(4, 0.8, 1, 20),
            think_s=0.6,
            keeps_history=False,
        ),
        Suite(
            name="long",
            scenario="summarization",
            slo=Slo(ttft_ms=5000, tpot_ms=100),
            sessions_per_s=0.3,
            system_tokens=128,
            context=Lengths(14_000, 0.5, 8000, 30_000),
            question=Lengths(40, 0.5, 10, 200),
            answer=Lengths(200, 0.5, 30, 600),
            turns=Lengths(2, 0.5, 1, 4),
            think_s=15,
            keeps_history=False,
        ),
    )
}


def suites_named(name: str) -> list[Suite]:
    if name.lower() == "all":
        return list(SUITES.values())
    if name.lower() not in SUITES:
        raise TracetapError(f"No suite '{name}'. Choose from {', '.join(SUITES)}, or all.")
    return [SUITES[name.lower()]]
