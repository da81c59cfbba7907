"""Small workloads and engines whose behaviour can be worked out by hand."""

import json
import random

from tests.support.processes import tracetap
from tests.support.records import make_record
from tracetap_lab.profile import Profile
from tracetap_lab.step_cost import StepCost
from tracetap_store.jsonl import write_records

TICKING = Profile(cost=StepCost(base_ms=1000), kv_tokens=10**7)  # Every step takes one second.
GPU = Profile(
    name="gpu", cost=StepCost(10, 0.05, 1e-6, 0.1, 1e-4), slots=16, token_budget=2048, kv_tokens=10**6
)


def poisson_records(count, rate_per_s, seed=1, prompt=(50, 1500), output=(5, 200), **fields):
    dice, at_s, records = random.Random(seed), 0.0, []
    for order in range(count):
        records.append(make_record(order, at_s, dice.randint(*prompt), dice.randint(*output), **fields))
        at_s += dice.expovariate(rate_per_s)
    return records


def agent_records(runs, turns, reply_s=0.1, tool_s=1.0, gap_s=0.25, output=5):
    """Each run's turns follow each other after the recorded reply and the client's tool time."""
    times = sorted(
        (run * gap_s + turn * (reply_s + tool_s), run) for run in range(runs) for turn in range(turns)
    )
    timing = {"ttft_ms": 10, "e2e_ms": reply_s * 1000}
    return [
        make_record(order, at_s, output=output, session_id=f"run-{run}", timing=timing)
        for order, (at_s, run) in enumerate(times)
    ]


def hashed_records(sessions, turns, rate_per_s=4):
    """Conversations with prefix hashes and no session ids. Each turn adds 4 blocks of 100 tokens."""
    dice, records = random.Random(1), []
    for turn in range(turns):
        for session in dice.sample(range(sessions), sessions):
            blocks = 4 * (turn + 1)
            hashes = [f"{session + 1:08x}{block:08x}" for block in range(blocks)]
            prefix = {"unit": "token", "block_size": 100, "length": 100 * blocks, "hashes": hashes}
            records.append(make_record(len(records), len(records) / rate_per_s, 100 * blocks, prefix=prefix))
    return records


def saved(path, content):
    """Write records or a profile, and return the path."""
    content.save(path) if isinstance(content, Profile) else write_records(path, content)
    return path


def report_of(*args):
    return json.loads(tracetap(*args, "--json").stdout)
