from tests.support.lab import report_of
from tests.support.processes import refusal, tracetap
from tests.support.servers import simulated_engine
from tracetap_lab.suite.baselines import BUILT_IN
from tracetap_lab.suite.run import describe_suite
from tracetap_lab.suite.workloads import SUITES

# A workload that changes needs a new version, or old baselines would be compared with it.
RELEASED = {
    "suite-chat-v1": "7b512f73ad96c794",
    "suite-code-v1": "dbb7d85cba8e8516",
    "suite-long-v1": "0b1ec3781c80aa78",
}


def test_released_workloads_never_change():
    assert {suite.label: describe_suite(suite).content_hash[7:23] for suite in SUITES.values()} == RELEASED


def test_one_command_regenerates_the_baselines(tmp_path):
    tracetap("suite", "all", "--save-baseline", tmp_path / "baselines.json", "--out", tmp_path)
    assert (tmp_path / "baselines.json").read_text() == BUILT_IN.read_text()
    assert (tmp_path / "long.jsonl.zst").exists()


def test_a_live_target_gets_the_same_load(tmp_path):
    mine = tmp_path / "mine.json"
    tracetap("suite", "code", "--speed", 40, "--save-baseline", mine)
    with simulated_engine(tmp_path, "--speed", 40) as url:
        flags = ["--target", url, "--speed", 40, "--baseline", mine, "--out", tmp_path]
        (score,) = report_of("suite", "code", *flags)["suites"]
    live, simulated = score["metrics"], score["baseline"]["metrics"]
    assert (live["requests"], live["failed"]) == (simulated["requests"], 0)
    assert abs(live["cache_hit_ratio"] - simulated["cache_hit_ratio"]) < 0.05


def test_an_unknown_suite_lists_the_known():
    assert "chat, code, long" in refusal("suite", "poems")
