import json

import pytest

from tests.support.lab import GPU, poisson_records, report_of, saved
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


def simulated(records, policies="fcfs", profile=GPU):
    return simulate(workload_of(records, "data"), Cluster(profile), load_policies([policies], 10), Slo())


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
    assert "1 records lack" in simulation_report(simulation).notes[0].text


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
    assert "would overwrite DATA" in refusal("simulate", data, "--out", data)
    assert "would overwrite" in refusal("simulate", data, "--html", data)
    assert "JSON lines" in refusal("simulate", data, "--out", tmp_path / "results.parquet")
    assert "--speed" in refusal("simulate", data, "--speed", "nan")


def test_built_in_profiles_name_their_source_and_error():
    for name in built_in_profiles():
        assert "licence" in load_profile(name).source
        assert load_profile(name).fit["held_out"]
    two = load_profile("llama2-70b-h100:TP2")
    assert [size.tensor_parallel for size in two.sizes()] == [2, 4, 8]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"version": 3}, "Upgrade it"),
        ({"slots": 0}, "slots"),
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
