import random

import numpy as np
import pytest

from tests.support.records import make_record
from tracetap_analysis.compare import compare
from tracetap_analysis.compare.intervals import estimate, mean
from tracetap_analysis.slo import Slo
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.jsonl import write_records
from tracetap_store.runs import RunManifest, write_run

SETTINGS = {"prefix_cache": True, "block_size": 16, "kv_tokens": 50_000}


def load(seed, queue=100, hits=0.5, prefill=200, prompt=1000, output=50, gap=1.0, timeouts=0, empty=0):
    dice, records = random.Random(seed), []
    for order in range(200):
        cached = round(prompt * 0.9) if order % 10 < 10 * hits else 0
        queue_ms, prefill_ms = queue * dice.uniform(0.5, 1.5), prefill * (1 - cached / prompt)
        timing = {"ttft_ms": queue_ms + prefill_ms, "e2e_ms": queue_ms + prefill_ms + 500}
        metrics = {"queue_delay_ms": queue_ms, "prefill_dur_ms": prefill_ms}
        record = make_record(
            order, order * gap, prompt, output, cached, timing=timing, server_metrics=metrics
        )
        if order < timeouts:
            record["error"] = {"kind": "timeout"}
        if order < empty:
            record["flags"] = ["empty_output"]
        records.append(record)
    return records


def compared(tmp_path, changes, run_settings=None, engine=None, swap=False, is_paired=True):
    original, again = load(1), load(2, **changes)
    for record in again:
        record["replay_of"] = record["request_id"] if is_paired else None
        record["request_id"] += "-again"
    paths = [tmp_path / "original.jsonl", tmp_path / "again.jsonl"]
    for path, records in zip(paths, (original, again), strict=True):
        write_records(path, records)
    if engine is not None:
        write_run(paths[0], RunManifest(command="replay", data="x", engine={"settings": SETTINGS}))
    settings = {"settings": SETTINGS | (engine or {})}
    write_run(paths[1], RunManifest(command="replay", data="x", settings=run_settings or {}, engine=settings))
    return compare(*map(str, paths[::-1] if swap else paths), DEFAULT_HUB, Slo()).json()


def findings(*args, **options):
    return {
        found["kind"]: f"{found['text']} {found['cure']}" for found in compared(*args, **options)["diagnoses"]
    }


@pytest.mark.parametrize(
    ("kind", "provokes", "must_not", "says"),
    [
        ("low_queueing", {"queue": 5}, {"queue": 70}, "--warmup"),
        ("low_queueing", {"queue": 5, "gap": 4}, {"queue": 300, "gap": 0.25}, "0.25 times the rate"),
        ("ttft_by_cache", {"hits": 0}, {"hits": 0, "prefill": 110}, "45% in A, 0% in B"),
        ("ttft_by_cache", {"hits": 1}, {"prefill": 900}, "--cold"),
        ("token_counts", {"prompt": 1080}, {"prompt": 1010}, "tokenizer"),
        ("token_counts", {"output": 30}, {"output": 51}, "force output lengths"),
        ("timeouts", {"timeouts": 20}, {"timeouts": 1}, "--find-speed"),
        ("empty_outputs", {"empty": 40}, {"empty": 2}, "40 of B's 200"),
    ],
)
def test_each_diagnosis_is_provoked_and_not(tmp_path, kind, provokes, must_not, says):
    found = findings(tmp_path, provokes)
    assert list(found) == [kind]
    assert says in found[kind]
    assert kind not in findings(tmp_path, must_not)


def test_an_unstable_hit_rate_needs_both_the_hits_and_the_settings_to_differ(tmp_path):
    found = findings(tmp_path, {"hits": 0.1}, engine={"kv_tokens": 2000})
    assert "kv_tokens is 50000 in A, 2000 in B" in found["unstable_hit_rate"]
    assert "unstable_hit_rate" not in findings(tmp_path, {"hits": 0.1}, engine={"slots": 3})
    assert "unstable_hit_rate" not in findings(tmp_path, {}, engine={"kv_tokens": 2000})


def test_a_warmed_run_is_not_told_to_warm_up_and_the_order_of_arguments_is_free(tmp_path):
    found = findings(tmp_path, {"queue": 5}, {"warmup": 30}, swap=True)["low_queueing"]
    assert found.startswith("Queueing in A is far below B's")
    assert "--warmup" not in found


def test_token_counts_without_links_to_the_originals(tmp_path):
    assert list(findings(tmp_path, {"prompt": 1080}, is_paired=False)) == ["token_counts"]


def test_like_runs_agree_and_are_split_by_cache_hit(tmp_path):
    report = compared(tmp_path, {})
    assert report["diagnoses"] == []
    cached, uncached = (report["splits"][split] for split in ("cached", "uncached"))
    assert cached["requests"] == uncached["requests"] == {"a": 100, "b": 100}
    for split, true_ms in ((cached, 120), (uncached, 300)):
        median = split["ttft_ms.p50"]["a"]
        assert true_ms - 20 < median["low"] < median["value"] < median["high"] < true_ms + 20
        assert not split["ttft_ms.p50"]["is_significant"]
    assert compared(tmp_path, {"queue": 150})["splits"]["all"]["queue_delay_ms.mean"]["is_significant"]


def test_intervals_cover_the_truth_when_neighbours_are_correlated():
    dice, covered = np.random.default_rng(0), 0
    for _ in range(60):
        values = np.repeat(dice.normal(size=100), 5)  # 500 values that are worth 100
        interval = estimate(mean, values)
        covered += interval.low < 0 < interval.high
    assert covered >= 51  # Resampling single values would cover about 37.
