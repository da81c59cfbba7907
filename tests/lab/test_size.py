import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.lab import GPU, TICKING, agent_records, hashed_records, poisson_records, report_of, saved
from tests.support.records import make_record
from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import workload_of
from tracetap_lab.profile import load_profile
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.summary import attainment
from tracetap_lab.simulate.traffic import Traffic
from tracetap_lab.size.growth import grown
from tracetap_lab.size.report import size_report
from tracetap_lab.size.search import lowest_passing
from tracetap_lab.size.study import SizeQuestion, find_size

ONE_AT_A_TIME = TICKING.but(slots=1)
STEADY = [make_record(order, order * 1.01, output=5) for order in range(60)]  # five at a time on that engine


def sized(records, profile, slo, **question):
    sizing = find_size(workload_of(records, "data"), SizeQuestion([profile], slo, **question))
    return size_report(sizing, ["data"]).json()


@given(st.integers(1, 70), st.integers(1, 60), st.integers(1, 60))
def test_the_search_finds_the_lowest_count_from_any_guess(needed, guess, most):
    found = lowest_passing(lambda count: count if count >= needed else None, min(guess, most), most)
    assert found == (needed if needed <= most else None)


def test_a_load_that_can_be_sized_by_hand():
    best = sized(STEADY, ONE_AT_A_TIME, Slo(1001, None), price_per_gpu_hour=36)["best"]
    assert (best["gpus"], best["met_slo"], best["cost_per_hour"]) == (5, 1, 180)
    assert best["headroom"] < 0.02
    assert best["cost_per_million_tokens"] == pytest.approx(5 * 0.01 * 59 * 1.01 / (60 * 105) * 1e6)
    for more in ({"growth": 3}, {"sample_rate": 1 / 3}):
        report = sized(STEADY, ONE_AT_A_TIME, Slo(1001, None), **more)
        assert (report["best"]["gpus"], "--speed 3" in report["replay"]) == (15, True)


def test_a_loose_slo_is_never_met_by_an_overloaded_layout():
    assert sized(STEADY, ONE_AT_A_TIME, Slo(1e9, None))["best"]["gpus"] == 5


def test_the_command_answers_with_a_layout_that_simulate_confirms(tmp_path):
    records = poisson_records(300, 40)
    two = GPU.but(cost=GPU.cost.faster(1.2), tensor_parallel=2)
    data, profiles = saved(tmp_path / "my data.jsonl", records), (tmp_path / "2.json", tmp_path / "1.json")
    flags = ["--profile", *map(saved, profiles, (two, GPU)), "--slo", "ttft=300,tpot=30", "--attain", "90%"]
    report = report_of("size", data, *flags, "--html", tmp_path / "size.html")
    best, requests = report["best"], workload_of(records, "data").requests
    shares = [
        attainment(
            requests, play(requests, Cluster(GPU, replicas=count, routing=best["routing"])), Slo(300, 30)
        )
        for count in (best["replicas"] - 1, best["replicas"])
    ]
    assert shares[0] < 0.9 <= shares[1] == best["met_slo"]
    assert (best["tensor_parallel"], best["gpus"]) == (1, best["replicas"])
    assert {one["tensor_parallel"] for one in report["runners_up"]} == {1, 2}
    assert shlex.split(report["replay"])[:3] == ["tracetap", "replay", str(data)]
    assert report["split_pools"]["checked"] is False
    assert "Replicas needed" in (tmp_path / "size.html").read_text()


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"slo": Slo(999, None)}, "No number of GPUs"),
        ({"slo": Slo(1001, None), "max_gpus": 4}, "up to 4 GPUs"),
    ],
)
def test_no_answer_is_null_with_the_reason_first(question, words):
    report = sized(STEADY, ONE_AT_A_TIME, **question)
    assert report["best"] is None
    assert words in report["notes"][0]["text"]


@pytest.mark.parametrize(
    ("limit", "records", "profile", "slo"),
    [
        ("prefill", [make_record(n, n / 5, 8000, 2) for n in range(100)], GPU, Slo(2000, None)),
        ("decode", [make_record(n, n / 10, 10, 300) for n in range(200)], GPU, Slo(None, 11)),
        (
            "KV memory",
            [make_record(n, n / 5, 500, 300) for n in range(100)],
            GPU.but(kv_tokens=3000),
            Slo(300),
        ),
        (
            "bursts",
            [make_record(n, n // 20 * 60 + n % 20 / 20, 4000, 2) for n in range(100)],
            GPU,
            Slo(1000, None),
        ),
    ],
)
def test_it_names_what_limits_the_answer(limit, records, profile, slo):
    assert sized(records, profile, slo)["best"]["limit"] == limit


def test_each_hour_is_sized_by_itself_and_failures_are_only_load():
    quiet = [make_record(60 + order, 7200 + order * 2.6, output=5) for order in range(30)]
    for record in quiet[:10]:
        record["completion"]["finish_reason"] = "error"
    report = sized(STEADY + quiet, ONE_AT_A_TIME, Slo(1001, None))
    assert [(hour["start"][11:13], hour["replicas"]) for hour in report["hours"]] == [("09", 5), ("11", 2)]
    assert report["best"]["met_slo"] == 1


def test_cache_aware_routing_and_a_cpu_tier_save_gpus():
    report = sized(hashed_records(40, 6, rate_per_s=40), GPU.but(kv_tokens=40_000), Slo(300, None))
    gpus = {one["routing"]: one["gpus"] for one in (report["best"], *report["runners_up"])}
    assert max(gpus["prefix"], gpus["session"]) < gpus["round-robin"]
    assert report["cpu_cache"]["gpus"] <= report["best"]["gpus"]
    assert "CPU cache tier is not checked" in report["notes"][-1]["text"]


def test_an_answer_beyond_the_fit_is_a_range():
    records = [make_record(order, order / 2, 30_000) for order in range(60)]
    best = sized(records, load_profile("llama2-70b-h100"), Slo(9000, None))["best"]
    assert best["gpus_range"][0] < best["gpus"] < best["gpus_range"][1]


def test_agents_grow_in_number_and_keep_their_pace():
    traffic = Traffic.of(workload_of(agent_records(4, 3), "data"))
    more = grown(traffic, 2.5)
    assert (len(set(more.run_names())), len(more.requests), more.speed) == (10, 30, 1)
    for index, wait in more.waits.items():
        assert (more.requests[wait.requests[0]].session, wait.client_s) == (more.requests[index].session, 1)
    assert "--sessions 8" in sized(agent_records(4, 3), GPU, Slo(), growth=2)["replay"]
