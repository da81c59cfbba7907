import shlex
from dataclasses import replace
from statistics import mean

import pytest

from tests.support.hubs import Hub
from tests.support.lab import GPU, poisson_records, report_of, saved
from tests.support.processes import refusal, tracetap
from tests.support.records import make_record
from tests.support.tools import shared
from tracetap_analysis.workload import workload_of
from tracetap_lab.calibrate.capture import calibrate_capture
from tracetap_lab.calibrate.table import calibrate_table
from tracetap_lab.profile import load_profile
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.results import records as results
from tracetap_record.errors import TracetapError
from tracetap_record.fields import e2e_ms, tpot_ms, ttft_ms
from tracetap_store.data import read
from tracetap_store.data_info import DataInfo
from tracetap_store.jsonl import read_records

INFO = DataInfo("capture", "sha256:0", [], engine_settings={"kv_tokens": 10**6})


def captured(profile, count=120, rate_per_s=8, replica="a"):
    workload = workload_of(poisson_records(count, rate_per_s), "load")
    records = results(workload, play(workload.requests, Cluster(profile)), replica)
    return [record | {"engine": {"replica": replica}} for record in records]


def assert_same_costs(fitted, truth, batch=8):
    assert fitted.prefill_s(1000) == pytest.approx(truth.prefill_s(1000), rel=0.05)
    for decoders in (1, batch):
        step = decoders, 800 * decoders
        assert fitted.decode_step_ms(*step) == pytest.approx(truth.decode_step_ms(*step), rel=0.05)


@pytest.mark.parametrize(
    ("run", "limit", "truth"), [("rtx4090", "kv_tokens", 41_408), ("pro6000", "slots", 128)]
)
def test_real_vllm_runs_are_reproduced_from_arrivals_and_lengths(tmp_path, run, limit, truth):
    timings, profile = shared(f"data/vllm_timings_{run}_llama8b_tp1.jsonl.zst"), tmp_path / "p.json"
    known = [] if limit == "kv_tokens" else ["--kv-tokens", 574_608]
    (fitted,) = report_of("calibrate", timings, "--out", profile, *known)["profiles"]
    assert fitted[limit] == pytest.approx(truth, rel=0.03)
    assert all(abs(error["mean_error"]) < 0.04 for error in fitted["fit"]["held_out"].values())
    real = list(read(timings))
    bare = saved(tmp_path / "bare.jsonl", [record | {"server_metrics": None} for record in real])
    tracetap("simulate", bare, "--profile", profile, "--out", tmp_path / "out.jsonl")
    simulated = list(read_records(tmp_path / "out.jsonl"))
    for measure in (ttft_ms, tpot_ms, e2e_ms):
        assert mean(map(measure, simulated)) == pytest.approx(mean(map(measure, real)), rel=0.02)


def test_each_replica_gets_its_own_costs_and_limits():
    slow = GPU.but(cost=GPU.cost.faster(0.5), slots=8)
    records = captured(GPU.but(overhead_ms=20), rate_per_s=3) + captured(slow, 100, 3, "b")
    profiles, notes = calibrate_capture([sorted(records, key=lambda record: record["timestamp"])], INFO, {})
    assert [(one.name, one.slots) for one in profiles] == [("capture/a", 256), ("capture/b", 8)]
    for fitted, truth in zip(profiles, (GPU, slow), strict=True):
        assert_same_costs(fitted.cost, truth.cost)
    assert profiles[0].overhead_ms == pytest.approx(20, abs=3)
    assert "simulated" in [note.kind for note in notes]


def test_a_queue_is_not_blamed_on_memory_that_the_engine_said_had_room():
    records = captured(GPU.but(kv_tokens=6000), 100, 8)
    unknown = replace(INFO, engine_settings={})
    assert calibrate_capture([records], unknown, {})[0][0].kv_tokens == pytest.approx(6000, rel=0.2)
    for record in records:
        record["server_metrics"]["kv_cache_usage"] = 0.15
    with pytest.raises(TracetapError, match="KV capacity is unknown"):
        calibrate_capture([records], unknown, {})


def test_slots_are_found_though_each_request_seems_to_start_before_its_forerunner_ends():
    records = captured(GPU.but(slots=4), 100, 8)
    for record in records:
        record["server_metrics"]["decode_dur_ms"] += 1
    assert calibrate_capture([records], INFO, {})[0][0].slots == 4


def test_a_load_without_batches_is_called_narrow():
    _, notes = calibrate_capture([captured(GPU, 24, 0.001)], INFO, {})
    assert any("cost of a batch is unknown" in note.text for note in notes)


@pytest.mark.parametrize(
    ("records", "info", "words"),
    [
        (captured(GPU), replace(INFO, sample_rate=0.5), "sampled at a rate of 0.5"),
        (captured(GPU)[::2], INFO, "missing from arrival_order"),
        (captured(GPU)[:10], INFO, "no replica has 20"),
        (captured(GPU), replace(INFO, engine_settings={"kv_tokens": 99}), "of KV memory"),
        (
            [make_record(timing=None, server_metrics={"window": {"prefill_dur_ms": 1, "decode_dur_ms": 9}})],
            INFO,
            "prefill_dur_ms",
        ),
    ],
)
def test_it_says_when_the_data_cannot_support_a_fit(records, info, words):
    with pytest.raises(TracetapError, match=words):
        calibrate_capture([records], info, {})


def test_splitwises_table_gives_every_size_and_drops_its_faults(tmp_path):
    report = report_of("calibrate", shared("data/splitwise_perf_model.csv.zst"), "--out", tmp_path / "p.json")
    assert len(report["profiles"]) == 8
    assert sum("batch 64 was left out" in note["text"] for note in report["notes"]) == 2
    sizes = {size.tensor_parallel: size for size in load_profile(tmp_path / "p.json").sizes()}
    for size, (prefill_ms, step_ms) in {2: (310.32, 41.97), 4: (200.68, 32.84), 8: (136.80, 34.17)}.items():
        assert sizes[size].cost == load_profile(f"llama2-70b-h100:tp{size}").cost
        assert sizes[size].cost.prefill_s(2048) * 1000 == pytest.approx(prefill_ms, rel=0.05)
        assert sizes[size].cost.decode_step_ms(16, 16 * 576) == pytest.approx(step_ms, rel=0.05)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    shapes = [(prompt, batch) for prompt in (100, 400, 900) for batch in (1, 4)]
    rows = [f"{p};{b};10;{20 + p * b / 4};{20 + b / 2}".replace(".", ",") for p, b in shapes]
    path = tmp_path / "table.csv"
    path.write_text(
        "\n".join(["Our runs", "", "Prompt size;Batch size;Token size;Prompt time;Token time", *rows])
    )
    assert "Give --kv-tokens" in refusal("calibrate", path, "--out", tmp_path / "p.json")
    (profile,), _ = calibrate_table(path, {"kv_tokens": 9000})
    cost = profile.cost
    assert (cost.base_ms, cost.prefill_token_ms, cost.decoder_ms) == pytest.approx((20, 0.25, 0.5))
    path.write_text("prompt_size,token_size,prompt_time,token_time\n1,1,1,1\n")
    assert "line 2: batch_size is missing" in refusal("calibrate", path, "--out", tmp_path / "p.json")


def test_the_demos_records_beside_real_ones_are_refused_with_a_cure_that_works(tmp_path):
    real = [record | {"flags": None, "instance": "real"} for record in captured(GPU, 60)]
    demo = [record | {"request_id": f"demo-{n}"} for n, record in enumerate(captured(GPU, 30))]
    mixed = saved(tmp_path / "mixed.jsonl", real + demo)
    complaint = refusal("calibrate", mixed, "--out", tmp_path / "p.json")
    assert "mixes a real engine's records with simulated ones" in complaint
    cure = shlex.split(complaint.partition("hub add")[2])
    assert Hub(tmp_path).add(mixed, *cure)["request_count"] == len(real)


def test_a_prefill_that_gets_cheaper_with_length_is_followed():
    truth = GPU.but(
        cost=replace(GPU.cost, prefill_token_ms=0.2, prefill_curve=((100, 4), (400, 2), (1500, 1)))
    )
    (fitted,), _ = calibrate_capture([captured(truth, 80, 0.5)], INFO, {})
    for tokens in (200, 400, 1200):
        assert fitted.cost.prefill_s(tokens) == pytest.approx(truth.cost.prefill_s(tokens), rel=0.08)
