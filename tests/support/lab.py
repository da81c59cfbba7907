"""Small workloads and engines whose behaviour can be worked out by hand."""

import json
import random

from tests.support.processes import tracetap
from tests.support.records import make_record
from tracetap_lab.profile import Profile
from tracetap_lab.scheduler.cost import StepCost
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


def saved(path, content):
    """Write records or a profile, and return the path."""
    content.save(path) if isinstance(content, Profile) else write_records(path, content)
    return path


def report_of(*args):
    return json.loads(tracetap(*args, "--json").stdout)
