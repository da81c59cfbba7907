"""The figures that the publishers give, or that were computed from their files by other code."""

from statistics import fmean, median

import pytest

from tests.support.sources import describe
from tests.support.tools import shared
from tracetap_record import fields
from tracetap_store.data import read


def load(name):
    return list(read(shared(f"data/{name}.zst")))


def totals(records):
    return sum(map(fields.prompt_tokens, records)), sum(map(fields.completion_tokens, records))


@pytest.mark.parametrize(
    ("name", "count", "medians", "sums", "span_ms"),
    [
        ("azure2023_code.csv", 8819, (1469, 13), (18_059_974, 245_896), 3_435_948),
        ("azure2023_conv.csv", 19_366, (1020, 129), (22_361_870, 4_088_665), 3_501_722),
    ],
)
def test_azure(name, count, medians, sums, span_ms):
    records = load(name)
    assert len({record["request_id"] for record in records}) == len(records) == count
    assert (
        median(map(fields.prompt_tokens, records)),
        median(map(fields.completion_tokens, records)),
    ) == medians
    assert totals(records) == sums
    assert records[-1]["offset_ms"] == span_ms
    assert not {"server_metrics", "timing", "model"} & records[0].keys()


def test_mooncake_card_and_blocks(hub):
    card = hub.add(shared("data/mooncake_conversation.jsonl.zst"))
    assert (card["request_count"], card["mean_input_length"], card["mean_output_length"]) == (
        12_031,
        12_035.06,
        342.62,
    )
    assert (card["licence"], card["time_range"]["duration_s"]) == ("Apache-2.0", 3536.999)
    assert card["statistics"]["flagged"] == 0
    blocks = [block for record in hub.records() for block in record["prefix"]["hashes"]]
    assert (len(blocks), len(set(blocks))) == (288_500, 182_790)


def test_bailian_ids_are_chained():
    records = load("bailian_traceA_sample24.jsonl")
    blocks = [block for record in records for block in record["prefix"]["hashes"]]
    assert totals(records) == (35_220, 7893)
    assert (len(blocks), len(blocks) - len(set(blocks))) == (2211, 315)


def test_burstgpt_failure_is_flagged():
    records = load("burstgpt_1_head30.csv")
    assert totals(records) == (17_722, 10_280)
    assert sum(map(fields.is_flagged, records)) == 1


@pytest.mark.parametrize(
    ("gpu", "ttft_ms", "queue_ms"), [("rtx4090", 65_456.6, 65_191.0), ("pro6000", 7097.2, 6975.2)]
)
def test_vllm_timings(gpu, ttft_ms, queue_ms):
    records = load(f"vllm_timings_{gpu}_llama8b_tp1.jsonl")
    assert round(fmean(map(fields.ttft_ms, records)), 1) == ttft_ms
    assert round(fmean(record["server_metrics"]["queue_delay_ms"] for record in records), 1) == queue_ms


@pytest.mark.parametrize(
    ("name", "requests", "conversations", "calls"),
    [
        ("sharegpt_format_glaive_toolcall.json", 746 + 211, 300, 211),
        ("sharegpt_format_fastchat_identity.json", 1000, 500, 0),
        ("sharegpt_format_single_conversation.json", 6, 1, 0),
        ("longbench_v1_passage_retrieval_zh_head20.jsonl", 20, 20, 0),
    ],
)
def test_text_sets(name, requests, conversations, calls):
    records = load(name)
    assert (len(records), len({record["session_id"] for record in records})) == (requests, conversations)
    assert sum("tool_calls" in record["completion"] for record in records) == calls
    assert all("simulated_arrival" in record["flags"] and not fields.usage(record) for record in records)
    assert describe(shared(f"data/{name}.zst")).licence == "unknown"
