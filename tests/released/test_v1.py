"""What the first release stored still opens whole.

`v1` was written by commit 0af37c8, from its demo's invented traffic: `demo`, `hub add`, `calibrate` and
`replay`. Never write it again with newer code.
"""

import json
import shutil
from pathlib import Path

import pytest
import zstandard

import tracetap as api
from tests.support.processes import tracetap
from tests.support.servers import simulated_engine
from tracetap_capture.settings import load_settings

DATASET = "flows/demo/chat/2026-12-29"
REQUESTS = 30


@pytest.fixture
def old(tmp_path):
    return shutil.copytree(Path(__file__).with_name("v1"), tmp_path / "v1")


def answer(old, *args):
    return json.loads(tracetap(*args, "--json", cwd=old).stdout)


@pytest.mark.parametrize("folder", ["captures", "runs/first", f"datasets/{DATASET}"])
def test_records_are_read_as_they_were_stored(old, folder):
    [path] = (old / folder).rglob("*.jsonl.zst")
    with zstandard.open(path, "rt") as lines:
        stored = {record["request_id"]: record for record in map(json.loads, lines)}
    source = DATASET if folder.startswith("datasets") else old / folder
    assert {record["request_id"]: record for record in api.read(source, hub=old / "datasets")} == stored
    tokens = sum(record["completion"]["usage"]["prompt_tokens"] for record in stored.values())
    rows = answer(old, "sql", "SELECT count(*) AS n, sum(prompt_tokens) AS tokens FROM requests", source)[
        "rows"
    ]
    assert rows == [{"n": REQUESTS, "tokens": tokens}]


def test_a_capture_validates(old):
    tracetap("validate", "captures", cwd=old)


def test_a_hub_is_queried_checked_and_added_to(old):
    tracetap("hub", "check", DATASET, cwd=old)
    tracetap("hub", "add", "runs/first", "--as", "flows/demo/chat/2026-12-30", cwd=old)
    counts = tracetap(
        "hub", "query", "SELECT count(*) AS n FROM requests GROUP BY dataset", "--json", cwd=old
    )
    assert counts.stdout.count(str(REQUESTS)) == 2


def test_a_run_is_compared_and_repeated(old, tmp_path):
    assert "30" in tracetap("compare", "captures", "runs/first", cwd=old).stdout
    with simulated_engine(tmp_path, "--speed", 100) as engine:
        tracetap("replay", "--repeat", "runs/first", "--target", engine, "--out", "runs/second", cwd=old)
    assert len(list(api.read(old / "runs/second"))) == REQUESTS


def test_a_profile_simulates_what_it_was_fitted_to(old):
    fitted = json.loads((old / "profile.json").read_text())["fit"]["whole"]["e2e_ms"]["simulated_mean"]
    tracetap("simulate", "captures", "--profile", "profile.json", "--out", "simulated", cwd=old)
    [row] = answer(old, "sql", "SELECT avg(e2e_ms) AS mean FROM requests", "simulated")["rows"]
    assert row["mean"] == pytest.approx(fitted, rel=0.05)


def test_a_config_means_the_same(old):
    settings = load_settings(old / "config.yaml")
    assert (settings.upstream, settings.sample_rate) == ("http://127.0.0.1:8000", 0.5)
    assert (settings.segment_bytes, settings.disk_quota_bytes) == (32 * 2**20, 10**10)
    assert (settings.segment_seconds, settings.retention_days) == (60, 30)
    assert list(settings.scrub_patterns) == ["ticket"]
