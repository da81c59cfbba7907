"""Generating load from a model: a smoothed block bootstrap.

The sessions are cut into runs, which are shuffled anew for each pass over them. Bursts live within the
runs, and each pass holds every gap once, so a few very long gaps cannot throw the rate off. Each number
is then moved to a neighbouring quantile of its kind, which keeps the distributions and their correlation.
Prompts with hashes keep their lengths, since their sharing depends on them.
"""

import hashlib
import math
import random
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import batched, count, islice, pairwise

from tracetap_analysis.workload import Request
from tracetap_lab.synth.model import Session, SessionModel
from tracetap_record.errors import TracetapError
from tracetap_record.record import SCHEMA_VERSION, Record
from tracetap_record.times import format_timestamp

MAX_REQUESTS = 5_000_000
QUANTILE_JITTER = 0.01

type Start = tuple[float, int, int]
"""The gap to the next start (after `_timed`: its own time), the session's index, and the pass."""


def generate(model: SessionModel, duration_s: float, rate_per_s: float | None, seed: int) -> list[Request]:
    """Generate the load. A rate changes how often sessions start, but not their think times."""
    expected = (rate_per_s or model.rate_per_s) * duration_s
    scale = model.rate_per_s / (rate_per_s or model.rate_per_s)
    longest_s = max(session[-1].arrival_s - session[0].arrival_s for session in model.sessions)
    if not expected <= MAX_REQUESTS:
        raise TracetapError(
            f"{expected:,.0f} requests are past the limit of {MAX_REQUESTS:,}. Lower --duration or --rate."
        )
    maker = _RequestMaker(model, seed)
    if rate_per_s:
        # A short stretch may be a burst or a lull, so it is fitted to the rate that was asked for.
        sessions = max(1, round(expected * len(model.gaps_s) / sum(map(len, model.sessions))))
        starts = list(islice(maker.starts(count()), sessions))
        scale = duration_s / (sum(gap_s for gap_s, _, _ in starts) or 1) * (1 + 1e-9)
        forward = _timed(starts, scale, duration_s)
    else:
        forward = _timed(maker.starts(count()), scale, duration_s)
    # Sessions that began before the start are still taking turns.
    earlier = (
        (-at_s, index, lap)
        for at_s, index, lap in _timed(maker.starts(count(-1, -1)), scale, longest_s)
        if at_s
    )
    requests = [
        turn for starts in (forward, earlier) for start in starts for turn in maker.turns(start, duration_s)
    ]
    requests.sort(key=lambda request: request.arrival_s)
    return requests


def _timed(starts: Iterable[Start], scale: float, until_s: float) -> Iterator[Start]:
    at_s = 0.0
    for gap_s, index, lap in starts:
        if at_s >= until_s:
            return
        yield at_s, index, lap
        at_s += gap_s * scale


class _RequestMaker:
    def __init__(self, model: SessionModel, seed: int) -> None:
        self._model, self._seed, self._dice = model, seed, random.Random(seed)
        turns = [turn for session in model.sessions for turn in session]
        self._gaps = sorted(model.gaps_s)
        self._prompts = sorted(turn.prompt_tokens for turn in turns if not turn.blocks)
        self._outputs = sorted(turn.output_tokens for turn in turns)
        self._thinks = sorted(gap_s for session in model.sessions for gap_s in think_times_s(session))

    def starts(self, laps: Iterable[int]) -> Iterator[Start]:
        size = len(self._model.sessions)
        for lap in laps:
            offset = self._dice.randrange(size)
            runs = list(batched([*range(offset, size), *range(offset)], math.isqrt(size)))
            self._dice.shuffle(runs)
            for index in (index for run in runs for index in run):
                yield self._near(self._model.gaps_s[index], self._gaps), index, lap

    def turns(self, start: Start, until_s: float) -> Iterator[Request]:
        at_s, index, lap = start
        session = self._model.sessions[index]
        if at_s + 2 * (session[-1].arrival_s - session[0].arrival_s) < 0:
            return
        name = f"{self._label('session', index, lap):016x}" if len(session) > 1 else None
        for turn, think_s in zip(session, [None, *think_times_s(session)], strict=True):
            at_s += 0 if think_s is None else self._near(think_s, self._thinks)
            if 0 <= at_s < until_s:
                yield self._varied(turn, lap)._replace(arrival_s=math.floor(at_s * 1000) / 1000, session=name)

    def _varied(self, turn: Request, lap: int) -> Request:
        if not turn.blocks:
            prompt, output = (
                self._near(turn.prompt_tokens, self._prompts),
                self._near(turn.output_tokens, self._outputs),
            )
            return turn._replace(prompt_tokens=round(prompt), output_tokens=round(output), reply_blocks=())
        size = self._model.block_tokens
        blocks, reply_blocks = (
            [self._label("block", number, 0 if number < 0 else lap) for number in numbers]
            for numbers in (turn.blocks, turn.reply_blocks)
        )
        fitting = -(-turn.prompt_tokens // size)
        return turn._replace(
            blocks=blocks[:fitting], reply_blocks=[*blocks[fitting:], *reply_blocks], block_tokens=size
        )

    def _near(self, value: float, ordered: list[float] | list[int]) -> float:
        """A nearby quantile. The tails move least, since one extreme value can dominate a mean."""
        last = len(ordered) - 1
        rank = self._dice.uniform(bisect_left(ordered, value), bisect_right(ordered, value) - 1)
        reach = min(QUANTILE_JITTER * last, rank / 10, (last - rank) / 10)
        return ordered[round(rank + self._dice.uniform(-reach, reach))]

    def _label(self, kind: str, number: int, lap: int) -> int:
        return int.from_bytes(
            hashlib.blake2b(f"{self._seed}/{kind}/{number}/{lap}".encode(), digest_size=8).digest()
        )


def think_times_s(session: Session) -> list[float]:
    """From one turn's arrival to the next, the reply included."""
    return [after.arrival_s - before.arrival_s for before, after in pairwise(session)]


def synthetic_records(requests: Iterable[Request], name: str) -> Iterator[Record]:
    """Their clock starts at 0, on 1970-01-01."""
    for order, request in enumerate(requests):
        prompt, output = request.prompt_tokens, request.output_tokens
        record: Record = {
            "schema_version": SCHEMA_VERSION,
            "request_id": f"{name}-{order}",
            "origin": "synthetic",
            "timestamp": format_timestamp(request.arrival_s),
            "arrival_order": order,
            "offset_ms": round(request.arrival_s * 1000),
            "session_id": request.session,
            "scenario": request.scenario,
            "completion": {
                "usage": {
                    "prompt_tokens": prompt,
                    "completion_tokens": output,
                    "total_tokens": prompt + output,
                }
            },
            "flags": ["simulated_arrival", "relative_time"],
        }
        if request.priority is not None:
            record["sampling"] = {"priority": request.priority}
        if request.blocks:
            record["prefix"] = {
                "scheme": name,
                "unit": "token",
                "block_size": request.block_tokens,
                "hashes": [f"{block:016x}" for block in request.blocks],
                "reply_hashes": [f"{block:016x}" for block in request.reply_blocks],
                "length": prompt,
            }
        yield record
