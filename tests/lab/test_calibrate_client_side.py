import json
from dataclasses import replace

import numpy as np
import pytest

from tests.bench.other_loads import runs_in
from tests.support.lab import GPU, poisson_records, report_of, saved
from tracetap_analysis.workload import workload_of
from tracetap_lab.calibrate.capture import calibrate_capture
from tracetap_lab.calibrate.client_side import count_replicas
from tracetap_lab.calibrate.fitting import KnownLimits, fit_replica
from tracetap_lab.calibrate.kv_capacity import read_model_memory
from tracetap_lab.calibrate.observed import observe
from tracetap_lab.profile import load_profile
from tracetap_lab.simulate.caveats import profile_caveats
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.results import records as results
from tracetap_record.errors import TracetapError
from tracetap_store.data import read
from tracetap_store.data_info import DataInfo

LLAMA_8B = {
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "intermediate_size": 14336,
    "vocab_size": 128256,
}


def seen_by_a_client(profile, count=60, rate_per_s=4):
    workload = workload_of(poisson_records(count, rate_per_s), "load")
    records = list(results(workload, play(workload.requests, Cluster(profile)), "a"))
    for record in records:
        record["completion"]["usage"]["cached_tokens"] = None
    return [record | {"server_metrics": None, "engine": None, "flags": None} for record in records]


def observed(*paths):
    (seen,) = observe(map(read, paths)).replicas.values()
    return seen


def test_runs_with_the_same_ids_and_times_give_the_costs_and_the_unreported_hits(tmp_path):
    truth = GPU.but(overhead_ms=15, unreported_hits=(0, 0, 0, 0.9))
    runs = [saved(tmp_path / f"rate-{rate}.jsonl", seen_by_a_client(truth, 50, rate)) for rate in (1, 4)]
    (fitted,) = report_of("calibrate", *runs, "--kv-tokens", 99_000, "--out", tmp_path / "p.json")["profiles"]
    assert (fitted["fit"]["requests"], fitted["fit"]["timings"], fitted["kv_tokens"]) == (
        100,
        "client",
        99_000,
    )
    assert fitted["cost"]["base_ms"] == pytest.approx(10, rel=0.05)
    assert load_profile(tmp_path / "p.json").cost.prefill_s(1000) == pytest.approx(
        GPU.cost.prefill_s(1000),
        rel=0.15,  # Hits that also waited are hard to see.
    )
    assert np.mean(fitted["unreported_hits"]) == pytest.approx(
        0.19, abs=0.06
    )  # the share of tokens in this sample


def test_a_kv_capacity_comes_from_the_engine_or_is_asked_for():
    records, info = seen_by_a_client(GPU, 24), DataInfo("capture", "sha256:0", [])
    with pytest.raises(TracetapError, match=r"KV capacity is unknown.*--kv-tokens"):
        calibrate_capture([records], info, {})
    slots = replace(info, engine_settings={"slots": 16, "context_tokens": 4096})
    assert calibrate_capture([records], slots, {})[0][0].kv_tokens == 16 * 4096


def test_a_models_shape_gives_the_capacity_that_vllm_reported(tmp_path):
    def memory(config, gpu_gb=103.1, weights_gb=None):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return read_model_memory(tmp_path, gpu_gb, weights_gb, 0.92, 16)

    assert memory({"text_config": LLAMA_8B}).weights_gb == 16.06
    assert memory(LLAMA_8B).profile_fields(1)["kv_tokens"] == pytest.approx(574_608, rel=0.03)
    estimated = memory(LLAMA_8B).marked(GPU.but(**memory(LLAMA_8B).profile_fields(1)))
    assert [note.kind for note in profile_caveats([estimated])] == ["kv_estimated"]
    assert not profile_caveats([estimated.but(kv_tokens=574_608)])
    with pytest.raises(TracetapError, match="--weights-gb"):
        memory(LLAMA_8B | {"num_local_experts": 8})
    with pytest.raises(TracetapError, match="leave no KV memory"):
        memory(LLAMA_8B, gpu_gb=16).profile_fields(1)


@pytest.mark.parametrize(
    ("name", "kv_tokens", "heavier", "tolerance"),
    [("llama70b-a100-tp2", 36_500, slice(1, 3), 0.05), ("llama4-scout-h100-tp4", 10**6, slice(1, 5), 0.15)],
)
def test_the_lightest_real_run_predicts_heavier_ones(name, kv_tokens, heavier, tolerance):
    light = observed(runs_in(name)[0])
    profile = fit_replica(light, light.is_timed, KnownLimits({"kv_tokens": kv_tokens}, True, True))
    for run in map(observed, runs_in(name)[heavier]):
        phases = play(run.requests, Cluster(profile))
        assert phases.tpot_ms.mean() == pytest.approx(run.tpot_ms.mean(), rel=tolerance)
        assert phases.e2e_ms.mean() == pytest.approx(run.e2e_ms.mean(), rel=tolerance)
        assert np.percentile(phases.ttft_ms, 95) == pytest.approx(np.percentile(run.ttft_ms, 95), rel=0.2)


def test_two_real_engines_behind_one_address_are_recognised():
    def counts(name):
        return [count_replicas(seen, seen.is_timed, False) for seen in map(observed, runs_in(name))]

    assert counts("llama70b-a100-tp2-two-replicas")[:3] == [2, 2, 2]
    assert set(counts("llama70b-a100-tp2") + counts("llama4-scout-h100-tp4")) == {1}
