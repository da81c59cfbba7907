import random
import tempfile
from pathlib import Path

import pytest

from tests.support.lab import report_of, saved
from tests.support.processes import tracetap
from tests.support.records import make_record
from tests.support.tools import shared
from tracetap_analysis.cache.capacity import parse_capacities
from tracetap_analysis.cache.prompts import collect
from tracetap_analysis.cache.report import cache_report
from tracetap_capture.prefix import PrefixHasher
from tracetap_record.errors import TracetapError
from tracetap_record.keys import load_keys
from tracetap_store.data import read
from tracetap_store.jsonl import write_records
from tracetap_store.reader import open_requests


def study(records, is_off=False):
    with tempfile.TemporaryDirectory() as folder:
        write_records(path := Path(folder, "records.jsonl"), records)
        return cache_report("data", collect(open_requests(path)), None, is_off).data


def hashed(order, blocks, cached, replica="a", **fields):
    prefix = {"unit": "token", "block_size": 64, "hashes": [f"{block:016x}" for block in blocks]}
    return make_record(
        order,
        prompt=64 * len(blocks) + 10,
        cached=cached,
        prefix=prefix,
        engine={"replica": replica},
        **fields,
    )


def written(order, text):
    record = make_record(order, prompt=len(text) // 4, cached=0, instance="one")
    record["messages"] = [{"role": "user", "content": text}]
    PrefixHasher(load_keys()).annotate(record)
    return record


def prose(seed, words):
    dice = random.Random(seed)
    return " ".join("".join(dice.choices("etaoinshrdlucm", k=dice.randint(2, 8))) for _ in range(words))


def test_mooncakes_published_figures():
    table = {
        None: 105_710,
        100_000: 104_924,
        50_000: 102_290,
        30_000: 93_967,
        10_000: 60_921,
        5859: 39_101,
        1000: 12_831,
    }
    capacities = ",".join(str(blocks or "unlimited") for blocks in table)
    report = report_of("cache", shared("data/mooncake_conversation.jsonl.zst"), "--capacity", capacities)
    assert {row["blocks"]: row["hit_blocks"] for row in report["capacities"]} == table
    assert (report["block_references"], report["distinct_blocks"]) == (288_500, 182_790)
    ratios = [report["ideal"][kind] for kind in ("block_ratio", "token_ratio", "mean_request_ratio")]
    assert ratios == pytest.approx([0.3664, 0.3736, 0.4094], abs=5e-5)
    assert [cause for cause, tokens in report["missed_tokens"].items() if tokens is not None] == ["unknown"]


def test_bailians_unchained_ids_give_only_true_prefix_hits():
    assert study(read(shared("data/bailian_traceA_sample24.jsonl.zst")))["ideal"]["hit_blocks"] == 315


def test_each_miss_gets_its_cause():
    records = [
        hashed(0, [1, 2, 3, 4], 0, scenario="chat", timing={"ttft_ms": 1500}),
        hashed(1, [1, 2, 3], 0, scenario="chat"),  # while the first still prefills
        hashed(2, [1, 2, 3, 4], 240, scenario="chat"),  # short only by the engine's rounding
        hashed(3, [1, 2], 0, "b", scenario="code"),
        hashed(4, [1, 2, 3, 4, 5], 64, scenario="code"),
    ]
    report = study(records)
    missed = {
        "evicted": 192,
        "other_replica": 128,
        "not_yet_computed": 192,
        "differing_opening": None,
        "unknown": 0,
    }
    assert report["missed_tokens"] == missed
    assert [row["cache_hit_ratio"] for row in report["scenarios"]] == [240 / 734, 64 / 468]
    assert report["prompts"][-1]["example_request_id"] == "req_00000003"
    assert study(records, is_off=True)["missed_tokens"]["cache_off"] == 192


def test_only_sidecars_that_overlap_are_replicas():
    def missed(instances):
        records = [hashed(order, [1, 2], 0, None, instance=name) for order, name in enumerate(instances)]
        return [study(records)["missed_tokens"][cause] for cause in ("evicted", "other_replica", "unknown")]

    assert missed("xxy") == [256, 0, 0]
    assert missed("xyx") == [128, 128, 0]
    assert missed([None] * 3) == [None, None, 256]


def test_a_timestamp_before_shared_text_is_found_and_named(tmp_path):
    stamped = [written(order, f"<b>It is 09:{order:02}.</b> {prose(0, 900)}") for order in range(5)]
    unrelated = [written(order, prose(order, 900)) for order in range(5, 10)]
    report = study(stamped + unrelated)
    (top,) = report["prompts"]
    assert (top["cause"], top["requests"], top["first_request_id"]) == (
        "differing_opening",
        4,
        "req_00000000",
    )
    assert top["tokens"] == pytest.approx(4 * stamped[0]["completion"]["usage"]["prompt_tokens"], rel=0.2)
    page = tmp_path / "page.html"
    assert "It is 09:00" in tracetap("cache", saved(tmp_path / "data.jsonl", stamped), "--html", page).stdout
    assert "&lt;b&gt;It is" in page.read_text()


def test_bad_input_names_the_cause():
    with pytest.raises(TracetapError, match=r"neither prefix\.hashes nor cached_tokens"):
        study([make_record()])
    for text in ("10,000", "-1", "1.5", ""):
        with pytest.raises(TracetapError, match="Bad --capacity"):
            parse_capacities(text)
