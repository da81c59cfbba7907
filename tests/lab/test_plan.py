import numpy as np
import pytest

from tests.support.lab import GPU, TICKING, poisson_records, report_of, saved
from tests.support.processes import refusal
from tests.support.tools import shared
from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Request, load_workload, workload_of
from tracetap_lab.plan.figures import axis_named
from tracetap_lab.plan.queueing import ServiceTime, erlang_c, service
from tracetap_lab.plan.report import plan_report
from tracetap_lab.plan.sizes import Scaling, choose_sizes
from tracetap_lab.plan.study import PlanQuestion, make_plan
from tracetap_lab.plan.sweep import find_turning_point
from tracetap_lab.profile import load_profile
from tracetap_record.errors import TracetapError
from tracetap_store.reader import open_requests


def test_the_queueing_model_is_exact_for_mm1_and_knows_overload():
    assert erlang_c(2, 0.5) == pytest.approx(1 / 3)
    exponential = ServiceTime(mean_s=1, second_moment_s2=2, prefill_p95_s=0)
    assert exponential.ttft_p95_ms(0.5, 1, burstiness=1) == pytest.approx(2000 * np.log(10))
    assert exponential.ttft_p95_ms(1, 1, burstiness=1) is None


def test_a_full_batch_shares_the_steps():
    assert service([Request(0, 1, 40)], np.zeros(1), TICKING.but(slots=8)).mean_s == 5


def test_sizes_are_measured_derived_or_left_out():
    four = load_profile("llama2-70b-h100")
    sizes, notes = choose_sizes([four], 8, None, Scaling(2, 0, 0), 1000)
    assert {number: size.derived_from for number, size in sizes.items()} == {2: 4, 4: None, 8: 4}
    assert sizes[8].profile.cost.prefill_s(1000) == pytest.approx(four.cost.prefill_s(1000) / 2)
    assert sizes[2].profile.kv_tokens == pytest.approx(load_profile("llama2-70b-h100:tp2").kv_tokens, abs=1)
    assert "TP1 is left out: 138 GB of weights do not fit" in notes[0].text
    assert list(choose_sizes([four], 8, None, Scaling(), 100_000)[0]) == [4, 8]
    assert choose_sizes([GPU.but(tensor_parallel=2)], 2, None, Scaling(), 1)[1][-1].kind == "fit_unknown"
    with pytest.raises(TracetapError, match="both for TP1"):
        choose_sizes([GPU, TICKING], 8, None, Scaling(), 1)


def test_a_budget_that_no_size_divides(tmp_path):
    data = saved(tmp_path / "data.jsonl", poisson_records(30, 1))
    assert "TP2: it does not divide 7 GPUs" in refusal(
        "plan", data, "--gpus", 7, "--profile", "llama2-70b-h100"
    )


def test_the_report_has_the_boundary_windows_and_sensitivity(tmp_path):
    data, other = (saved(tmp_path / f"{seed}.jsonl", poisson_records(240, 5, seed)) for seed in (1, 2))
    one = saved(tmp_path / "1.json", GPU)
    two = saved(tmp_path / "2.json", GPU.but(cost=GPU.cost.faster(1.5), tensor_parallel=2))
    flags = ["--overlay", other, "--axis", "utilization", "--figures", tmp_path / "plots"]
    report = report_of("plan", data, "--gpus", 4, "--profile", one, two, *flags)
    assert [(size["size"], size["extrapolated"]) for size in report["sizes"]] == [
        (1, False),
        (2, False),
        (4, True),
    ]
    first, _ = report["workloads"]
    assert first["loads"][0]["best_size"] == first["loads"][0]["model_best_size"] == 4
    assert first["turning_point"]["size"] < 4
    turns = {change: turn["prefill_tokens_per_s_per_gpu"] for change, turn in first["sensitivity"].items()}
    assert turns["communication doubled"] < turns["communication halved"]
    heaviest = first["loads"][-1]["sizes"][-1]
    assert (heaviest["overloaded"], heaviest["ttft_p95_ms"], heaviest["model_ttft_p95_ms"]) == (
        True,
        None,
        None,
    )
    assert sum(window["requests"] for window in first["windows"]) == 240
    assert "turn of 1" in (tmp_path / "plots/best-size.svg").read_text()


def test_requests_at_one_moment_have_no_load():
    workload = workload_of(poisson_records(30, 1e9), "data")
    with pytest.raises(TracetapError, match="not all at one moment"):
        make_plan([workload], PlanQuestion(1, [GPU], Slo(), Scaling()))


@pytest.mark.full
def test_code_turns_earlier_than_chat_on_the_azure_traces():
    workloads = [
        load_workload(open_requests(shared(f"data/azure2023_{name}.csv.zst"))) for name in ("code", "conv")
    ]
    for workload in workloads:
        del workload.requests[2000:]
    always_met = Slo(None, None)  # So sizes are ranked by p95 TTFT alone.
    question = PlanQuestion(
        8, load_profile("llama2-70b-h100").sizes(), always_met, Scaling(), [2, 4], 2000, 1e9
    )
    code, chat = make_plan(workloads, question).studies
    turn = find_turning_point(code.loads).prefill_tokens_per_s_per_gpu
    assert 75 < turn < 370
    assert {load.best for load in chat.loads if load.prefill_tokens_per_s_per_gpu < 2 * turn} == {4}


def test_sizes_are_ranked_by_the_slo_and_a_miss_is_said_first():
    quick_start = GPU.but(
        name="two", tensor_parallel=2, cost=GPU.cost.scaled(base_ms=2, prefill_token_ms=0.1)
    )
    workload = workload_of(poisson_records(40, 0.5), "data")

    def report(slo):
        question = PlanQuestion(2, [GPU, quick_start], slo, Scaling(), window_s=1e9)
        return plan_report(make_plan([workload], question), axis_named("prefill"))

    assert report(Slo(1000, 100)).data["workloads"][0]["as_recorded"]["best_size"] == 2
    strict = report(Slo(1000, 15))
    assert (strict.data["workloads"][0]["as_recorded"]["best_size"], strict.caveats) == (1, [])
    missed = report(Slo(50, 15))
    assert missed.caveats[0].text.startswith("No layout of 2 GPUs meets the SLO")
    assert not missed.data["meets_slo"]
