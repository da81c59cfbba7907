import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.lab import GPU, TICKING
from tracetap_analysis.workload import Request
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.policies import POLICIES, Policy, load_policy
from tracetap_lab.simulate.cluster import Cluster, play


def run(requests, policy=None, replicas=1, routing="session", **limits):
    return play(requests, Cluster(TICKING.but(**limits), policy or Policy(), replicas, routing))


def cached(at_s, *blocks, **fields):
    return Request(at_s, 10 * len(blocks) + 5, 1, blocks=blocks, block_tokens=10, **fields)


def test_a_static_batch_idles_a_slot_for_490_iterations():
    requests = [Request(0, 1, tokens) for tokens in (10, *[500] * 7, 10)]
    outcome = run(requests, load_policy("static"), slots=8)
    assert (outcome.finished_s[0], outcome.scheduled_s[8]) == (10, 500)
    assert outcome.busy_slot_s == 8 * 500 - 490 + 10


def test_a_slot_freed_at_iteration_47_is_refilled_at_48_if_memory_allows():
    requests = [Request(0, 10, 47), *[Request(0, 10, 100)] * 7, *[Request(0, 500, 5)] * 12]
    assert run(requests, slots=8).first_token_s[8] == 48
    assert run(requests, slots=8, kv_tokens=800).first_token_s[8] == 101


def test_prefill_takes_what_decoders_leave_of_the_budget():
    outcome = run([Request(0, 1, 20), Request(1, 27, 1), Request(1, 1, 1)], token_budget=10)
    assert list(outcome.scheduled_s) == [0, 1, 4]
    assert list(outcome.finished_s) == [20, 4, 5]


def test_the_later_request_is_preempted_and_resumes():
    outcome = run([Request(0, 10, 20), Request(0, 10, 20)], kv_tokens=40)
    assert list(outcome.preemptions) == [0, 1]
    assert list(outcome.first_token_s) == [1, 1]
    assert list(outcome.finished_s) == [20, 29]  # Both had 11 tokens when memory was full.


def test_shortest_first_and_priority_with_ageing_reorder_the_queue():
    blocker, long, short = Request(0, 1, 10), Request(1, 1, 9, priority=1), Request(5, 1, 2, priority=0)

    def order(policy):
        return list(np.argsort(run([blocker, long, short], policy, slots=1).scheduled_s))

    assert order(load_policy("sjf")) == order(load_policy("priority", ageing_s=5)) == [0, 2, 1]
    assert order(Policy()) == order(load_policy("priority", ageing_s=3)) == [0, 1, 2]


def test_the_prefix_cache_hits_leading_blocks_and_evicts_tails_first():
    requests = [cached(0, 1, 2, 3), cached(5, 1, 2, 4), cached(10, 9), cached(15, 1, 2, 3)]
    assert list(run(requests).cached_tokens) == [0, 20, 0, 30]
    assert list(run(requests, kv_tokens=36).cached_tokens) == [0, 20, 0, 20]
    assert not run(requests, prefix_cache=False).cached_tokens.any()


def test_session_affinity_keeps_the_cache_warm():
    requests = [cached(turn * 5, 1, 2, session="a") for turn in range(2)]
    assert list(run(requests, replicas=2).cached_tokens) == [0, 20]
    assert list(run(requests, replicas=2, routing="round-robin").cached_tokens) == [0, 0]


def test_one_slot_matches_the_mg1_mean_wait():
    dice, rate_per_s, at_s, requests = random.Random(1), 0.5 / 20.5, 0, []
    for _ in range(100_000):
        requests.append(Request(at_s := at_s + dice.expovariate(rate_per_s), 1, dice.randint(1, 40)))
    second_moment = sum(steps**2 for steps in range(1, 41)) / 40
    pollaczek_khinchine_s = rate_per_s * second_moment / (2 * (1 - 0.5))
    assert run(requests, slots=1).queue_ms.mean() / 1000 == pytest.approx(pollaczek_khinchine_s, rel=0.03)


def random_requests(seed):
    dice, at_s, requests = random.Random(seed), 0, []
    for _ in range(40):
        prompt, family = dice.randint(1, 120), dice.randrange(4)
        blocks = [family * 100 + place for place in range(prompt // 10 * bool(family))]
        at_s += dice.expovariate(8) * dice.randrange(2)
        extras = {"priority": dice.randrange(3), "blocks": blocks, "block_tokens": 10}
        requests.append(Request(at_s, prompt, dice.randint(1, 80), **extras))
    return requests


profiles = st.builds(
    GPU.but,
    slots=st.integers(1, 12),
    token_budget=st.integers(8, 300),
    kv_tokens=st.integers(200, 900),
    prefix_cache=st.booleans(),
    lag_steps=st.sampled_from([0, 1]),
)
policies = st.sampled_from(list(POLICIES.values()))


@given(st.integers(), profiles, policies, st.integers(1, 3))
def test_skipping_ahead_equals_stepping(seed, profile, policy, replicas):
    requests, cluster = random_requests(seed), Cluster(profile, policy(), replicas)
    skipped, stepped = play(requests, cluster), play(requests, cluster, skip_ahead=False)
    for name in vars(skipped):
        assert getattr(skipped, name) == pytest.approx(getattr(stepped, name), rel=1e-9), name


@given(st.integers(), profiles, policies)
def test_limits_hold_at_every_step_and_all_memory_comes_back(seed, profile, policy):
    scheduler, dice, now_s = Scheduler(profile, policy()), random.Random(seed), 0
    jobs = [
        Job(order, 0, one.prompt_tokens, one.output_tokens, one.priority, one.blocks, (), 10)
        for order, one in enumerate(random_requests(seed))
    ]
    for job in jobs:
        scheduler.add(job)
    while scheduler.load:
        now_s, _ = scheduler.step(now_s)
        assert len(scheduler.running) <= profile.slots
        assert 0 <= scheduler.memory.used_tokens <= profile.kv_tokens
        if dice.random() < 0.02 and not (victim := dice.choice(jobs)).finished:
            scheduler.abort(victim)
            jobs.remove(victim)
    assert scheduler.memory.used_tokens == 0
    assert all(job.finished and job.generated == job.output_tokens for job in jobs)
