import json
from pathlib import Path

import pytest

from tests.support.lab import GPU, TICKING, agent_records, hashed_records, poisson_records, report_of, saved
from tests.support.processes import refusal, tracetap
from tests.support.records import make_record
from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import workload_of
from tracetap_lab.profile import built_in_profiles, load_profile
from tracetap_lab.scheduler.policies import load_policies
from tracetap_lab.simulate.cluster import Cluster
from tracetap_lab.simulate.experiment import simulate
from tracetap_lab.simulate.report import simulation_report
from tracetap_record.errors import TracetapError
from tracetap_record.fields import is_flagged
from tracetap_store.jsonl import read_records
from tracetap_store.runs import read_run


def simulated(records, policies="fcfs", profile=GPU, speed=1, sessions=None, **layout):
    workload, chosen = workload_of(records, "data"), load_policies([policies], 10)
    return simulate(workload, Cluster(profile, **layout), chosen, Slo(), speed=speed, sessions=sessions)


def kinds(notes):
    return [note.kind for note in notes]


def test_results_are_records_with_a_manifest_and_the_same_bytes(tmp_path):
    data, profile = saved(tmp_path / "data.jsonl", poisson_records(200, 5)), saved(tmp_path / "p.json", GPU)
    flags = [
        "--profile",
        profile,
        "--policy",
        "static,fcfs,sjf,priority",
        "--replicas",
        2,
        "--routing",
        "random",
    ]
    first, second, page = tmp_path / "1.jsonl.zst", tmp_path / "2.jsonl.zst", tmp_path / "page.html"
    report = report_of("simulate", data, *flags, "--out", first)
    assert (
        "sjf is given output lengths"
        in tracetap("simulate", data, *flags, "--out", second, "--html", page).stdout
    )
    assert first.read_bytes() == second.read_bytes()
    assert read_run(first) == read_run(second)
    assert read_run(first).settings["profile"]["slots"] == 16
    assert "Slots under static" in page.read_text()
    records = list(read_records(first))
    assert len({record["request_id"] for record in records}) == 800
    timings = [
        record["server_metrics"] for record in records if record["server_metrics"]["scheduler"] == "fcfs"
    ]
    mean_ms = sum(one["ttft_ms"] for one in timings) / 200
    assert report["policies"][1]["waits"]["ttft_ms"]["mean"] == pytest.approx(mean_ms, rel=1e-4)
    assert timings[0]["source"]["ttft_ms"] == "simulated"


def test_a_users_policy_is_a_small_class(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tracetap import Policy\n"
        "class NewestFirst(Policy):\n"
        "    def rank(self, job):\n"
        "        return -job.arrival_s\n"
    )
    records = [make_record(order, order / 1000) for order in range(3)]
    (run,) = simulated(records, f"{tmp_path}/mine.py:NewestFirst", GPU.but(slots=1)).runs
    assert (run.name, list(run.phases.scheduled_s.argsort())) == ("NewestFirst", [0, 2, 1])
    with pytest.raises(TracetapError, match="no class Other"):
        load_policies([f"{tmp_path}/mine.py:Other"], 10)


def test_overload_is_never_a_finite_wait():
    report = simulation_report(simulated(poisson_records(400, 40)))
    (summary,) = report.data["policies"]
    assert (summary["overloaded"], summary["waits"]) == (True, None)
    assert report.tables[0].rows[0][:3] == ["fcfs", "overloaded", None]
    assert report.notes[0].kind == report.headline["TTFT p95 (ms)"] == "overloaded"


def test_a_late_burst_is_no_overload():
    records = [make_record(order, min(order, 100), 1000, 100) for order in range(300)]
    (run,) = simulated(records).runs
    assert not run.summary["overloaded"]
    assert run.summary["waits"]["queue_delay_ms"]["max"] > 10_000


def test_flagged_records_are_load_and_misses_but_not_latency():
    records = [make_record(0, 0, output=1000), make_record(1, 0.001), make_record(2, 50, completion=None)]
    records[0]["completion"]["finish_reason"] = "abort"
    simulation = simulated(records, profile=GPU.but(slots=1))
    summary = simulation.runs[0].summary
    assert summary["waits"]["queue_delay_ms"]["count"] == summary["flagged"] == 1
    assert summary["waits"]["queue_delay_ms"]["mean"] > 10_000
    assert summary["slo_attainment"] == 0
    assert [is_flagged(record) for record in simulation.records()] == [True, False]
    assert "1 record lacks" in simulation_report(simulation).notes[0].text


def test_a_request_larger_than_memory_is_named(tmp_path):
    data = saved(tmp_path / "data.jsonl", [make_record(0), make_record(1, prompt=5000)])
    assert "req_00000001 needs 5,020 tokens of KV memory" in refusal("simulate", data, "--kv-tokens", 1000)


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([], "holds no records"),
        ([make_record(completion=None)], "prompt_tokens and completion_tokens"),
        ([make_record(prompt=2**31)], "over 2\\^31 tokens"),
    ],
)
def test_missing_or_impossible_counts_are_named(records, words):
    with pytest.raises(TracetapError, match=words):
        workload_of(records, "data")


def test_bad_flags_lose_nothing(tmp_path):
    data = saved(tmp_path / "data.jsonl", [make_record()])
    assert "would overwrite the source" in refusal("simulate", data, "--out", data)
    assert "would overwrite" in refusal("simulate", data, "--html", data)
    assert "JSON lines" in refusal("simulate", data, "--out", tmp_path / "results.parquet")
    assert "--speed" in refusal("simulate", data, "--speed", "nan")


def test_built_in_profiles_name_their_source_and_error():
    for name in built_in_profiles():
        assert "licence" in load_profile(name).source
        assert load_profile(name).fit["held_out"]
        assert all(size.kv_tokens for size in load_profile(name).sizes())
    two = load_profile("llama2-70b-h100:TP2")
    assert [size.tensor_parallel for size in two.sizes()] == [2, 4, 8]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 3}, "Upgrade it"),
        ({"slots": 0}, "slots"),
        ({"fit": {"range": {"batch_size": "many"}}}, "fit"),
        ({"cost": {"base_ms": 1, "prefill_curve": [[9, 1], [3, 1]]}}, "rising order"),
        ({"cost": {"base_ms": 0}}, "base_ms must be above 0"),
        ({"cost": {"base_ms": 1, "decoder_ms": "inf"}}, "finite"),
    ],
)
def test_a_profile_may_have_new_fields_but_no_bad_ones(tmp_path, change, words):
    path, fields = tmp_path / "p.json", GPU.model_dump() | {"later": 1}
    fields["cost"]["later_ms"] = 1
    path.write_text(json.dumps(fields))
    assert load_profile(path) == GPU
    path.write_text(json.dumps(fields | change))
    with pytest.raises(TracetapError, match=words):
        load_profile(path)


def test_a_profile_that_fitted_badly_is_doubted_wherever_it_is_used(tmp_path):
    data = saved(tmp_path / "data.jsonl", [make_record(order) for order in range(30)])
    fit = {"held_out_requests": 20, "held_out": {"ttft_ms": {"mean_error": -0.51}}}
    load_profile().but(fit=fit).save(profile := tmp_path / "poor.json")
    for command in (["simulate"], ["plan", "--gpus", 1]):
        assert "by 51%: do not rely on it" in tracetap(*command, data, "--profile", profile).stdout
    assert "do not rely" not in tracetap("simulate", data).stdout


@pytest.mark.parametrize(
    ("method", "complaint"),
    [
        ("def rank(self, job): return job.input_tokens", "mine.py, line 3: AttributeError"),
        ("def rank(self, job): job.prompt_tokens", "returned nothing"),
        ("def order(self, job): return 1", "has no method rank"),
        ("def rank(self job): pass", "SyntaxError"),
    ],
)
def test_a_mistake_in_a_users_policy_is_one_line(tmp_path, method, complaint):
    (mine := tmp_path / "mine.py").write_text(
        f"from tracetap import Policy\nclass Mine(Policy):\n    {method}\n"
    )
    data = saved(tmp_path / "data.jsonl", [make_record()])
    assert complaint in refusal("simulate", data, "--policy", f"{mine}:Mine", "--policy", "fcfs")


def test_a_stored_version_1_profile_opens_and_gets_a_finite_memory_with_a_warning():
    old = load_profile(Path(__file__).parent / "stored/profile-v1.json")
    assert (old.version, old.kv_tokens, old.cost.base_ms) == (1, None, 13.292)
    report = simulation_report(simulated(poisson_records(20, 1), profile=old))
    assert report.data["profile"]["kv_tokens"] == 129 * (1749 + 773)
    assert kinds(report.caveats) == ["kv_assumed"]


def test_a_load_beyond_the_fit_is_said_first_with_its_share_and_a_range():
    records = [make_record(order, order * 9, 16_000 if order < 3 else 500) for order in range(10)]
    report = simulation_report(simulated(records, profile=load_profile("llama2-70b-h100")))
    assert kinds(report.caveats) == ["outside_fitted_range", "built_in_profile"]
    assert report.caveats[0].text.startswith("30% of the requests")
    (summary,) = report.data["policies"]
    low, high = summary["range"]["ttft_p95_ms"]
    assert low < summary["waits"]["ttft_ms"]["p95"] < high
    assert report.headline["TTFT p95 (ms)"] == f"{low:,.0f} to {high:,.0f}"
    within = simulation_report(simulated(records[3:], profile=load_profile("llama2-70b-h100")))
    assert kinds(within.caveats) == ["built_in_profile"]
    assert " to " not in within.headline["time per output token p95 (ms)"]


@pytest.mark.parametrize(
    ("routing", "least", "most"), [("session", 0.6, 0.6), ("prefix", 0.6, 0.6), ("least-loaded", 0, 0.4)]
)
def test_routers_find_sessions_in_a_trace_that_has_only_hashes(routing, least, most):
    (run,) = simulated(hashed_records(20, 4), replicas=4, routing=routing).runs
    assert least <= run.summary["cache_hit_ratio"] <= most


def test_prefix_routing_spreads_one_hot_prefix_and_says_when_it_has_nothing_to_go_on():
    first = hashed_records(1, 1)[0]
    same = [make_record(order, order / 50, 600, 200, prefix=first["prefix"]) for order in range(200)]
    (run,) = simulated(same, replicas=4, routing="prefix").runs
    assert min((run.phases.replica == replica).sum() for replica in range(4)) > 25
    bare = simulation_report(simulated(poisson_records(5, 1), replicas=2, routing="prefix"))
    assert "no_sessions" in kinds(bare.notes)


def test_an_agent_keeps_its_tool_time_on_a_slower_engine():
    simulation = simulated(agent_records(1, 3), profile=TICKING)
    assert list(simulation.runs[0].phases.arrival_s) == [0, 6, 12]
    assert [record["offset_ms"] for record in simulation.records()] == [0, 6000, 12_000]
    assert simulation_report(simulation).headline["whole agent run p50 (s)"] == "17"
    (faster,) = simulated(agent_records(1, 3), profile=TICKING, speed=2).runs
    assert list(faster.phases.arrival_s) == [0, 5.5, 11]


def test_a_parent_waits_for_sub_agents_that_run_side_by_side():
    turns = [("p", None, 0, 2), ("a", "p", 1, 3), ("b", "p", 1, 9), ("p", None, 2, 2)]
    records = [
        make_record(
            order, at_s, output=output, session_id=name, parent_session_id=parent, timing={"e2e_ms": 500}
        )
        for order, (name, parent, at_s, output) in enumerate(turns)
    ]
    (run,) = simulated(records, profile=TICKING).runs
    assert list(run.phases.arrival_s) == [0, 2.5, 2.5, 12]
    assert (run.summary["run_s"]["count"], run.summary["run_s"]["max"]) == (1, 14)


def test_sessions_holds_that_many_runs_in_flight():
    (run,) = simulated(agent_records(5, 2, gap_s=100), profile=TICKING, sessions=2).runs
    assert list(run.phases.arrival_s[::2]) == [0, 0, 11, 11, 22]


def test_separate_pools_pay_for_the_transfer_and_are_marked():
    simulation = simulated(
        [make_record(prompt=1000, output=5)], profile=TICKING, prefill_replicas=1, transfer_ms=500
    )
    phases = simulation.runs[0].phases
    assert (phases.first_token_s[0], phases.finished_s[0], simulation.cluster.gpus) == (1.5, 5.5, 2)
    assert kinds(simulation_report(simulation).caveats) == ["not_checked"]


def test_a_cpu_tier_keeps_what_the_gpu_evicts_at_the_cost_of_copying_it():
    def summary(**tier):
        return simulated(hashed_records(20, 4), profile=GPU.but(kv_tokens=2000), **tier).runs[0].summary

    cheap, dear = (summary(cpu_cache_tokens=10**5, transfer_ms=ms) for ms in (0, 20))
    assert summary()["cache_hit_ratio"] < 0.1
    assert cheap["cache_hit_ratio"] == dear["cache_hit_ratio"] == 0.6
    assert dear["waits"]["ttft_ms"]["max"] > cheap["waits"]["ttft_ms"]["max"] + 20
