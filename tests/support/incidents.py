"""Staged incidents: four teams on three simulated replicas, with one thing changed for five minutes."""

import random

from tests.support.records import START_S
from tracetap_analysis.workload import Request, Workload
from tracetap_lab.demo.simulated import simulate_with_load
from tracetap_lab.profile import load_profile
from tracetap_lab.simulate.cluster import Cluster

BEGINS_S, ENDS_S, LENGTH_S = 900, 1200, 1400  # 09:56:07 to 10:01:07
TEAMS = {"search": 0.3, "support": 0.25, "coding": 0.25, "batch": 0.1}  # requests a second


def staged(*kinds, seed=0):
    """Records. Without any kind of incident, the traffic is steady and the replicas are about half full."""
    dice, requests = random.Random(seed), []
    for team, usual_per_s in TEAMS.items():
        at_s = 0
        while at_s < LENGTH_S:
            now = kinds if BEGINS_S <= at_s < ENDS_S else ()
            per_s = usual_per_s * (4 if "overall_rate" in now else 1)
            per_s *= 28 if "client_rate" in now and team == "batch" else 1
            at_s += dice.expovariate(per_s)
            prompt, output = (round(size * dice.lognormvariate(0, 0.4)) for size in (6000, 220))
            cached = 0 if "cache_hits" in now else round(0.85 * prompt)
            prompt *= 4 if "prompt_length" in now and team == "coding" else 1
            output *= 5 if "output_length" in now else 1
            requests.append(Request(at_s, prompt, output, f"{team}-{len(requests)}", cached))
    requests.sort()

    def run(since_s, until_s, replicas=3, **limits):
        part = Workload("staged", [one for one in requests if since_s <= one.arrival_s < until_s], START_S)
        profile = load_profile().but(**{"slots": 4, "kv_tokens": 200_000} | limits)
        return simulate_with_load(part, Cluster(profile, replicas=replicas, routing="least-loaded"))

    during = {
        "replica_gone": {"replicas": 1},
        "kv_pressure": {"kv_tokens": 10_000},
        "slow_hardware": {"cost": load_profile().cost.faster(0.3)},
    }
    changed = next((during[kind] for kind in kinds if kind in during), None)
    if "kv_pressure" in kinds:  # Something else took the memory. Every request must still fit.
        requests[:] = [
            one._replace(
                prompt_tokens=min(one.prompt_tokens, 9000), cached_tokens=min(one.cached_tokens, 7650)
            )
            for one in requests
        ]
    parts = (
        [run(0, BEGINS_S), run(BEGINS_S, ENDS_S, **changed), run(ENDS_S, 9e9)] if changed else [run(0, 9e9)]
    )
    return [
        record
        | {
            "trace_id": f"{dice.getrandbits(128):032x}",
            "labels": {"team": record["request_id"].partition("-")[0]},
            "instance": record["engine"]["replica"],
        }
        for part in parts
        for record in part
    ]
