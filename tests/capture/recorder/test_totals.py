import random

import orjson
import pytest

from tests.support.exchanges import KEYS, build, builder, delta, exchange, user
from tests.support.records import START_S, make_record
from tracetap_capture.recorder import totals as module
from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.recorder.totals import ManifestTotals, manifest_rows
from tracetap_record.times import format_timestamp

LABELS = {"team": {"header": "x-team"}}
LONG = {"model": "m", "messages": [user("word " * 4000)], "stream": True}


def rows(table, *requests):
    ledger = RecorderLedger(lambda _: None)
    totals = ManifestTotals(ledger)
    for record, reason in requests:
        totals.add(record, reason)
    return manifest_rows(ledger.unsealed(), table)


@pytest.mark.parametrize(
    ("reason", "headers", "settings"),
    [
        ("opt_out", {"x-tracetap-opt-out": "record"}, {}),
        ("noise", {"user-agent": "kube-probe/1.30"}, {}),
        ("sampled_out", {}, {"sample_rate": 0}),
    ],
)
def test_a_request_without_a_record_is_in_its_teams_totals(reason, headers, settings):
    sent = exchange(request_headers=headers | {"x-team": "ads", "authorization": "Bearer k"})
    left_out = build(sent, builder(labels=LABELS, **settings))
    assert left_out.reason == reason
    assert not any(text in orjson.dumps(left_out.summary) for text in (b"Hello", sent.trace_id.encode()))
    (row,) = rows("unrecorded", (left_out.summary, reason), (left_out.summary, reason))
    assert (row["labels"], row["api_key_hash"]) == ({"team": "ads"}, KEYS.hash("api_key", "k"))
    assert (row["requests"], row["prompt_tokens"], row["completion_tokens"]) == (2, 18, 4)


@pytest.mark.parametrize("opt_out", ["", "text", "record"])
def test_an_aborted_stream_counts_its_events_apart_from_reported_usage(opt_out):
    headers = {"x-tracetap-opt-out": opt_out}
    built = build(
        exchange(LONG, events=[delta(content="a")] * 7, ending="client_left", request_headers=headers)
    )
    record = built.summary if opt_out == "record" else built
    assert record["estimate"] == {"prompt_tokens": 5000, "completion_tokens": 7}
    assert not any(record["completion"]["usage"].values())


def test_only_a_request_that_reached_the_engine_without_a_report_has_an_estimate():
    unanswered = {"chunks": [], "status": None, "ending": "client_left"}
    assert build(exchange(LONG, sent_s=0.1, **unanswered))["estimate"]["prompt_tokens"] == 5000
    for sent in (exchange(), exchange(LONG, **unanswered), exchange(LONG, {"error": "no"}, status=400)):
        assert "estimate" not in build(sent)


def test_busy_time_is_the_union_of_the_requests_in_any_order():
    draw = random.Random(1)
    spans = [(draw.randrange(3000), draw.randrange(40)) for _ in range(120)]
    records = [
        make_record(timestamp=format_timestamp(START_S + start), timing={"e2e_ms": length * 1000})
        for start, length in spans
    ]
    busy = rows("busy", *((record, None) for record in records))
    covered = {second for start, length in spans for second in range(start, start + length)}
    assert len(busy) > 1
    assert sum(row.get("busy_ms", 0) for row in busy) == 1000 * len(covered)
    assert sum(row["request_ms"] for row in busy) == 1000 * sum(length for _, length in spans)


def test_many_senders_are_merged_and_none_is_dropped(monkeypatch):
    monkeypatch.setattr(module, "MAX_COUNTS", 30)
    records = [
        make_record(prompt=10, labels={"team": f"t{n}"}, client={"api_key_hash": f"{n:016x}"})
        for n in range(200)
    ]
    merged = rows("unrecorded", *((record, "opt_out") for record in records))
    assert len(merged) < 30
    assert sum(row["prompt_tokens"] for row in merged) == 2000
