import json
import random
import statistics
from collections import Counter

import pytest

from tests.support.hubs import NAME, all_bytes, chat
from tests.support.records import make_record
from tests.support.segments import write_segment
from tests.support.servers import llama_tokenizer
from tests.support.tools import ROOT
from tracetap_capture.scrub import RULES_VERSION
from tracetap_hub.cleaning import local
from tracetap_hub.cleaning.validity import is_clearly_valid
from tracetap_record import fields, schema
from tracetap_record.errors import TracetapError

SPANS = ROOT / "tests/wire/vllm/otlp_traces"


def mixed_traffic():
    bot = [chat(n, f"status check {n} ok?", user="bot", prompt=9, output=1) for n in range(60)]
    like_the_bot = [
        chat(60 + n, f"status check {n} ok?", user=f"u{n}", prompt=9, output=1) for n in range(60)
    ]
    failed = chat(121, "Fail", status=500, model="tpyo")
    return [
        *bot,
        *like_the_bot,
        chat(120, "health check"),
        failed,
        chat(122, "Say nothing", output=0, reply=""),
        chat(123, "Summarize this book", prompt=200_000),
        chat(124, "Mail ann.lee@example.com", reply="Sent.", model_version="v2", later_field={"kept": 1}),
        chat(125, "Mail ann.lee@example.com", "Sent.", "Thanks"),
    ]


def test_each_step_does_its_work_and_is_counted(hub):
    card = hub.add([*mixed_traffic(), mixed_traffic()[-1]])
    assert {step: count for step, count in card["cleaning"].items() if count} == {
        "read": 127,
        "noise": 1,
        "noise: probe_text": 1,
        "scrubbed": 2,
        "given a scenario": 125,
        "given a session": 125,
        "flagged: empty_output": 1,
        "flagged: error": 1,
        "flagged: outlier_long": 1,
        "left out: bot": 60,
        "left out: duplicate": 1,
        "kept": 65,
    }
    *_, failed, empty, long, first, second = hub.records()
    assert [r["flags"] for r in (failed, empty, long)] == [["error"], ["empty_output"], ["outlier_long"]]
    assert first["session_id"] == second["session_id"] != long["session_id"]
    assert (long["scenario"], first["later_field"], second["offset_ms"]) == (
        "summarization",
        {"kept": 1},
        65_000,
    )
    assert b"ann.lee" not in all_bytes(hub.root)
    assert (card["mixed_model_versions"], card["model_version"]) == (True, "2 mixed: llama (63), v2 (1)")
    assert "Mixed model versions" in (hub.root / NAME / "README.md").read_text()


def test_no_filter_keeps_noise_and_bots(hub):
    card = hub.add(mixed_traffic(), "--no-filter")
    assert (card["request_count"], card["filtered"]) == (126, False)


def test_no_filter_splits_a_conversation(hub):
    flood = [chat(n, "go on", prompt=9, output=1, session_id=f"s{n}") for n in range(60)]
    hub.add([*flood, chat(60, "go on", "Very well.", "Write a function in Python", session_id="s7")])
    assert [record["arrival_order"] for record in hub.records()] == [7, 60]
    hub.add(hub.folder / "input.jsonl", "--no-filter", "--replace", "--where", "arrival_order == 60")
    assert [record["arrival_order"] for record in hub.records()] == [7, 60]


def test_a_slow_trickle_is_no_flood_unless_the_threshold_says_so(hub):
    trickle = [chat(n, "hello", at_s=n * 600, prompt=9, output=1) for n in range(60)]
    assert hub.add(trickle)["request_count"] == 60
    with pytest.raises(TracetapError, match=r"No request is left to add \(60 left out: bot\)"):
        hub.add(trickle, "--threshold", "bot_requests_an_hour=5")


def test_a_pool_is_stratified_independent_unflagged_and_seeded(hub):
    short = [make_record(n, session_id=f"s{n // 2}") for n in range(40)]
    records = [*short, make_record(40, prompt=5000), make_record(41, prompt=5000, flags=["truncated"])]

    def pool(seed):
        card = hub.add(records, "--per-stratum", 15, "--seed", seed, "--replace", name="samples/a/b/c")
        return card, hub.records("samples/a/b/c")

    card, samples = pool(1)
    assert card["statistics"]["strata"] == {"in 0-255, out 0-63": 15, "in 4096-16383, out 0-63": 1}
    assert (card["cleaning"]["left out: flagged"], card["seeds"]) == (1, {"samples": 1})
    assert max(Counter(record.get("session_id") for record in samples).values()) == 1
    assert pool(1)[1] == samples != pool(2)[1]


def test_imported_text_is_recounted_and_hashed_before_it_is_scrubbed(hub, tmp_path):
    texts = ["Tell me more. " * 80 + "I am ann.lee@example.com", "Well.", "And then?", "The end."]
    talk = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
    (tmp_path / "chat.json").write_text(json.dumps({"conversation": talk}))
    card = hub.add(tmp_path / "chat.json", "--tokenizer", llama_tokenizer())
    first, second = hub.records()
    assert (card["tokenizer"], card["cleaning"]["recounted"]) == (llama_tokenizer(), 2)
    assert 320 < first["recount"]["prompt_tokens"] < second["recount"]["prompt_tokens"]
    assert not fields.usage(first)
    assert first["prefix"]["hashes"] == second["prefix"]["hashes"][: len(first["prefix"]["hashes"])] != []
    assert first["scrubbed"] == second["scrubbed"] == {"email": 1}


def test_a_recount_stands_beside_the_engines_counts(hub):
    hub.add([chat(0, "Hello there", prompt=777)], "--tokenizer", llama_tokenizer())
    [record] = hub.records()
    assert fields.prompt_tokens(record) == 777
    assert 2 < record["recount"]["prompt_tokens"] < 50


@pytest.mark.parametrize("suffix", [".pb", ".decoded.json"])
def test_join_with_real_vllm_spans(hub, suffix):
    from tracetap_capture.engines import decode_spans

    span = next(s for s in decode_spans(SPANS.with_suffix(".pb").read_bytes()) if s.parent_span_id)
    own = make_record(0, trace_id=span.trace_id, span_id=span.parent_span_id)
    card = hub.add([own, own | make_record(1, span_id="0" * 15 + "1")], "--join", SPANS.with_suffix(suffix))
    joined, other = hub.records()
    assert (card["cleaning"]["joined"], card["cleaning"]["not joined"]) == (1, 1)
    queue_s = span.attributes["gen_ai.latency.time_in_queue"]
    assert joined["server_metrics"]["queue_delay_ms"] == pytest.approx(queue_s * 1000, abs=0.001)
    assert "server_metrics" not in other


def write_log(path):
    ids = ("00000000000000a1", "00000000000000a2")
    path.write_text(
        "Trace ID,Span,queue_delay_s,scheduled_ts,first_token_ts\n"
        f"AB,{ids[0]},0.25,2026-03-02T10:00:00+01:00,2026-03-02T09:00:00.040Z\nab,{ids[1]},1,,\nab,{ids[1]},2,,\n"
    )
    return [make_record(200 + n, trace_id="ab", span_id=span) for n, span in enumerate(ids)]


def test_join_with_a_log_in_other_units_and_zones(hub, tmp_path):
    hub.add(write_log(tmp_path / "log.csv"), "--join", tmp_path / "log.csv", "--join-map", "span_id=Span")
    joined, retried = hub.records()
    assert (joined["server_metrics"]["queue_delay_ms"], joined["server_metrics"]["prefill_dur_ms"]) == (
        250,
        40,
    )
    assert joined["server_metrics"]["source"]["queue_delay_ms"] == "log"
    assert "server_metrics" not in retried


@pytest.mark.bad_records
def test_bad_rows_stop_the_add_unless_they_are_to_be_listed(hub, tmp_path):
    rows = [json.dumps(r) for r in (make_record(0), make_record(1, prompt=-4), make_record(2, messages=7))]
    (tmp_path / "r.jsonl").write_text("\n".join([*rows, "{"]))
    with pytest.raises(
        TracetapError, match=r"r.jsonl, line 2: completion.usage.prompt_tokens: .*--skip-bad-rows"
    ):
        hub.add(tmp_path / "r.jsonl")
    assert hub.json("ls") == []
    listed = hub.run("add", tmp_path / "r.jsonl", "--as", NAME, "--skip-bad-rows").stderr
    assert all(f"line {line}:" in listed for line in (2, 3, 4))
    assert hub.json("show", NAME)["cleaning"]["left out: bad row"] == 3


def test_a_huge_name_is_a_bad_row(hub):
    with pytest.raises(TracetapError, match="line 2: its ids, names and flags should take under 1 MiB"):
        hub.add([make_record(0), make_record(1, trace_id="a" * 2**20)])


def test_the_fast_check_passes_nothing_that_the_schema_refuses_or_converts():
    text = (ROOT / "docs/examples/record-full-example.json").read_text()
    record = json.loads(text)
    assert is_clearly_valid(record)

    def places(holder):
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            yield holder, key, value
            if isinstance(value, dict | list):
                yield from places(value)

    for holder, key, value in places(record):
        for wrong in (None, True, -1, 2, 5.0, 0.5, "x", "2026-02-30T09:41:07.512Z", [], [1], {}, {"a": []}):
            holder[key] = wrong
            if is_clearly_valid(record):
                assert (schema.refusals(record), type(holder[key])) == ([], type(wrong)), (key, wrong)
        holder[key] = value


def test_the_parquet_export_has_the_figures_of_the_flat_row(hub, tmp_path):
    import pyarrow.parquet

    phases = {"queue_delay_ms": 1.0, "prefill_dur_ms": 2.0, "decode_dur_ms": 4.0, "kv_cache_hit_ratio": 0.5}
    hub.add([make_record(0, prompt=100, timing=None, server_metrics=phases)])
    hub.run("export", NAME, "--format", "parquet", "--out", tmp_path / "out")
    [row] = pyarrow.parquet.read_table(tmp_path / "out").to_pylist()
    assert (row["e2e_ms"], row["cached_tokens"]) == (7, 50)


@pytest.mark.parametrize("change", [None, "rules", "checksum", "terms", "no text", "labels", "replay"])
def test_a_second_scrub_is_skipped_only_where_it_can_find_nothing(hub, tmp_path, change):
    more = {"labels": {"labels": {"owner": "bo@example.com"}}, "replay": {"replay_of": "req_1"}}
    record = chat(0, "Mail ann.lee@example.com", scenario="chat", **more.get(change, {}))
    write_segment(tmp_path / "in", [record], scrub_rules_version=RULES_VERSION - (change == "rules"))
    (tmp_path / "terms.yaml").write_text("scrub_terms: [zeppelin]")
    if change == "checksum":
        [manifest] = (tmp_path / "in").rglob("*.manifest.json")
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"sha256": "0" * 64}))
    flags = {"terms": ["--config", tmp_path / "terms.yaml"], "no text": ["--no-text"]}
    hub.add(tmp_path / "in", "--allow-damaged", *flags.get(change, []))
    assert (b"@example.com" in all_bytes(hub.root)) == (change is None)


@pytest.mark.parametrize("version", ["v2", "by bo@example.com"])
def test_a_value_added_to_a_sealed_record_is_scrubbed(hub, tmp_path, version):
    write_segment(tmp_path / "in", [chat(0, "Mail ann.lee@example.com")], scrub_rules_version=RULES_VERSION)
    hub.add(tmp_path / "in", "--model-version", version)
    assert b"bo@example.com" not in all_bytes(hub.root)
    assert (b"ann.lee@example.com" in all_bytes(hub.root)) == (version == "v2")  # Else all is scanned again.


@pytest.mark.bad_records
def test_shuffled_input_with_gaps_comes_out_in_order(hub, tmp_path, monkeypatch):
    records = [make_record(n, prompt=100 + n, model=f"a\tb\n{n}") for n in range(150)]
    lines = [*map(json.dumps, records + records[:9] + [chat(200, "health check")] * 9), *["{"] * 9]
    random.Random(1).shuffle(lines)
    (tmp_path / "r.jsonl").write_text("\n".join(lines))
    monkeypatch.setattr(local, "BATCH_LINES", 21)
    monkeypatch.setattr(local, "CACHE_BYTES", 20_000)
    hub.add(tmp_path / "r.jsonl", "--skip-bad-rows")
    assert [record["model"] for record in hub.records()] == [record["model"] for record in records]
    assert hub.sql("SELECT prompt_tokens FROM requests NOT INDEXED") == [(100 + n,) for n in range(150)]


def test_the_cards_figures(hub):
    prompts = random.Random(1).choices(range(5000), k=130)
    sizes = [{"block_size": (32, 16)[n % 2], "unit": "token"} for n in range(130)]
    card = hub.add(
        [make_record(n, prompt=prompts[n], model=f"m{n:03}", prefix=sizes[n]) for n in range(130)],
    )
    found, percentiles = card["statistics"], statistics.quantiles(prompts, n=100, method="inclusive")
    expected = {f"p{rank}": round(percentiles[rank - 1], 2) for rank in (50, 90, 99)}
    assert found["input"] == expected | {
        "unit": "tokens",
        "requests": 130,
        "mean": round(sum(prompts) / 130, 2),
    }
    assert found["model_versions"] == {"other": 30} | {f"m{n:03}": 1 for n in range(100)}
    assert (found["block_tokens"], card["time_range"]["duration_s"]) == (32, 129)


def test_workers_give_the_same_dataset(hub, monkeypatch):
    alone = hub.add(mixed_traffic())
    for name, value in {"BATCH_LINES": 7, "BATCHES_BEFORE_WORKERS": 1, "_worker_count": lambda: 2}.items():
        monkeypatch.setattr(local, name, value)
    assert hub.add(mixed_traffic(), "--replace") == alone
