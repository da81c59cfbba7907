"""`tracetap usage`: hand-worked cases, the sums that must hold, and a real sidecar."""

import csv
import json
import tempfile
from pathlib import Path

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import refusal, tracetap, wait_for
from tests.support.records import START_S, make_record
from tests.support.segments import open_segment
from tests.support.servers import sidecar, simulated_engine
from tracetap_analysis.usage import Prices, total_usage
from tracetap_analysis.usage.periods import period_named, split_by_period
from tracetap_record.errors import TracetapError
from tracetap_record.selection import Selection
from tracetap_record.times import format_timestamp, parse_timestamp
from tracetap_store.jsonl import write_records
from tracetap_store.manifest import Counts
from tracetap_store.reader import open_requests
from tracetap_store.totals import BusyTime, UnrecordedUsage

TEN_S = 1133  # from START_S to 10:00:00


def sent(number, team, at_s, took_s, queue_s=0, replica="a", **fields):
    """`at_s` counts from 10:00."""
    defaults = {
        "labels": {"team": team} if team else None,
        "engine": {"replica": replica},
        "timing": {"e2e_ms": took_s * 1000},
        "server_metrics": {"queue_delay_ms": queue_s * 1000},
    }
    return make_record(number, TEN_S + at_s, **defaults | fields)


def usage_of(folder, records, *args, selection=None, **options):
    write_records(folder / "records.jsonl", records)
    return total_usage(open_requests(folder / "records.jsonl", selection or Selection()), *args, **options)


def column(totals, name="engine_seconds"):
    return {row[totals.by[0]]: row[name] for row in totals.rows}


def test_shared_time_is_split_and_waiting_is_free(tmp_path):
    records = [
        sent(0, "alone", 0, 10),
        sent(1, "big", 20, 10),
        sent(2, "big", 20, 10),
        sent(3, "small", 20, 10),
        sent(4, "big", 40, 8),
        sent(5, "victim", 41, 9, queue_s=7),
        sent(6, "small", 0, 5, replica="b"),
    ]
    totals = usage_of(tmp_path, records)
    expected = {"alone": 10, "big": 20 / 3 + 8, "small": 10 / 3 + 5, "victim": 2}
    assert column(totals) == pytest.approx(expected)
    assert totals.idle == [{"engine_seconds": 20}]
    only = usage_of(tmp_path, records, selection=Selection(where='team == "small"'))
    assert (column(only), only.idle) == (pytest.approx({"small": expected["small"]}), totals.idle)


def test_a_search_in_the_text_selects_without_changing_the_shares(tmp_path):
    records = [sent(n, "x", 0, 10, messages=[{"role": "user", "content": f"word{n}"}]) for n in range(2)]
    assert column(usage_of(tmp_path, records, selection=Selection(where='"word1" in text'))) == {"x": 5}


def test_tokens_count_at_arrival_and_engine_time_when_it_passes(tmp_path):
    records = [sent(0, "x", -10, 40)]
    hours = usage_of(tmp_path, records, every="1H").rows
    assert [(row["period"], row["prompt_tokens"], row["engine_seconds"]) for row in hours] == [
        ("2026-03-02T09:00:00Z", 100, 10),
        ("2026-03-02T10:00:00Z", 0, 30),
    ]
    [later] = usage_of(tmp_path, records, selection=Selection(since="10:00", until="10:00:20")).rows
    assert (later["requests"], later["engine_seconds"]) == (0, 20)


def test_a_trace_without_timings_has_no_engine_time_and_no_idle_time(tmp_path):
    totals = usage_of(tmp_path, [make_record(0), make_record(1, 500)])
    assert (totals.total["engine_seconds"], totals.idle) == (0, [{"engine_seconds": 0}])
    assert [note.kind for note in totals.notes] == ["no_timings"]


def test_calendar_periods():
    first_s, last_s = map(parse_timestamp, ("2026-01-31", "2026-03-03"))
    assert [seconds / 86400 for _, seconds in split_by_period(first_s, last_s, "month")] == [1, 28, 2]
    assert [seconds / 86400 for _, seconds in split_by_period(first_s, last_s, "week")] == [2, 7, 7, 7, 7, 1]
    assert {period_named(text) for text in ("Day", "1d", "daily", "24h", " 1 days")} == {"day"}
    with pytest.raises(TracetapError, match="takes hour, day"):
        period_named("15m")


SPAN = st.tuples(
    st.sampled_from("xyz"),
    st.integers(-70, 70),
    st.integers(0, 90),
    st.integers(0, 99),
    st.sampled_from("ab"),
)


@settings(max_examples=15)
@given(spans=st.lists(SPAN, min_size=1, max_size=25), every=st.sampled_from([None, "hour"]))
def test_rows_add_up_to_the_busy_time_and_idle_is_the_rest(spans, every):
    with tempfile.TemporaryDirectory() as folder:
        totals = usage_of(Path(folder), [sent(n, *span) for n, span in enumerate(spans)], every=every)
    busy = {(replica, second) for _, at, took, _, replica in spans for second in range(at, at + took)}
    times = [[t for _, at, took, _, on in spans if on == one for t in (at, at + took)] for one in "ab"]
    assert sum(row["engine_seconds"] for row in totals.rows) == pytest.approx(len(busy), abs=1e-4)
    assert sum(line["engine_seconds"] for line in totals.idle) == pytest.approx(
        sum(max(known) - min(known) for known in times if known) - len(busy), abs=1e-4
    )
    assert sum(row["requests"] for row in totals.rows) == len(spans)


def test_prices_and_estimates_stay_apart(tmp_path):
    aborted = {"completion": {"finish_reason": "abort"}, "estimate": {"prompt_tokens": 500_000}}
    refused = {"completion": None, "status": 400, "recount": {"prompt_tokens": 9}}
    records = [
        sent(0, "x", 0, 1800, prompt=3_000_000, cached=1_000_000, output=100_000),
        sent(1, "x", 2700, 0, **aborted),
        sent(2, "x", 5, 0, **refused),
    ]
    [row] = usage_of(tmp_path, records, prices=Prices(input=2, cached=0.5, output=10)).rows
    assert (row["requests"], row["prompt_tokens"], row["estimated_prompt_tokens"]) == (3, 3_000_000, 500_000)
    assert (row["cost"], row["estimated_cost"]) == (5.5, 1)
    hourly = usage_of(tmp_path, records, prices=Prices(replica_hour=4))
    assert (hourly.total["cost"], hourly.idle[0]["cost"]) == (2, 1)
    for bad in ({"input": -1}, {"output": float("nan")}, {"input": 1, "replica_hour": 1}):
        with pytest.raises(TracetapError):
            Prices(**bad)


@pytest.mark.parametrize("decode_cached", [None, 60])
def test_a_split_request_counts_once_and_on_both_replicas(tmp_path, decode_cached):
    records = [
        sent(0, "x", 0, 1, output=1, cached=60, engine={"replica": "p", "role": "prefill", "split_id": "s"}),
        sent(1, "x", 1, 4, cached=decode_cached, engine={"replica": "d", "role": "decode", "split_id": "s"}),
    ]
    total = usage_of(tmp_path, records).total
    assert list(total.values())[:5] == [1, 100, 60, 20, 5]


def test_the_manifests_totals_are_added_and_share_the_busy_time(tmp_path):
    """A record ran for 100 s. An opted-out team ran 300 s of requests, and the engine was busy for 200 s."""
    where = {"period": format_timestamp(START_S + TEN_S), "replica": "a"}
    hidden = UnrecordedUsage(
        **where, reason="opt_out", labels={"team": "shy"}, requests=3, prompt_tokens=900, request_ms=300_000
    )
    open_segment(tmp_path, [sent(0, "open", 0, 100)]).seal(
        Counts(seen=6, written=1, left_out={"opt_out": 3, "capture_off": 2}),
        complete=True,
        unrecorded=[hidden],
        busy=[BusyTime(**where, busy_ms=200_000, request_ms=400_000)],
    )
    totals = total_usage(open_requests(tmp_path))
    assert (column(totals), column(totals, "prompt_tokens")) == (
        {"shy": 150, "open": 50},
        {"shy": 900, "open": 100},
    )
    assert "not in these totals: 2." in totals.notes[0].text
    assert column(total_usage(open_requests(tmp_path, Selection(where='team == "shy"')))) == {"shy": 150}
    # No record arrived in this period, and it starts inside the quarter.
    late = total_usage(open_requests(tmp_path, Selection(since="10:05")))
    assert (column(late, "requests"), column(late)) == ({"shy": 3}, {"shy": 150})
    assert total_usage(open_requests(tmp_path, Selection(since="10:14"))).total["engine_seconds"] <= 60
    with pytest.raises(TracetapError, match="No request"):
        total_usage(open_requests(tmp_path, Selection(since="10:15", until="11:00")))


def test_the_three_forms_of_output_keep_a_clients_label_as_text(tmp_path):
    write_records(
        path := tmp_path / "r.jsonl", [sent(0, "=cmd\x1b[2J", 0, 10, model="m"), sent(1, None, 20, 5)]
    )
    header, *lines = csv.reader(tracetap("usage", path, "--by", "Team, model", "--csv").stdout.splitlines())
    assert header[:3] == ["team", "model", "requests"]
    assert [(line[0], line[header.index("engine_seconds")]) for line in lines] == [
        (r"'=cmd\x1b[2J", "10.0"),
        ("", "5.0"),
        ("(idle)", "10.0"),
    ]
    table = tracetap("usage", path, "--price-replica-hour", 3.6).stdout
    assert table.split()[-3:] == ["(idle)", "10.0", "0.0100"]
    assert "\x1b" not in table
    assert "Did you mean team?" in refusal("usage", path, "--by", "teams")


def test_no_client_can_take_its_load_out_of_the_totals(tmp_path):
    """Without labels, the totals are by API key."""
    prompt = " ".join(f"w{chr(97 + n % 26)}{chr(97 + n // 26 % 26)}" for n in range(5000))
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}], "ignore_eos": True}
    with simulated_engine(tmp_path, "--speed", 10) as url, sidecar(tmp_path, url) as tap:
        address = f"{tap.url}/v1/chat/completions"
        for key, header in (
            ("opt", {"x-tracetap-opt-out": "record"}),
            ("probe", {"user-agent": "kube-probe/1"}),
        ):
            headers = {"authorization": f"Bearer {key}", **header}
            httpx.post(address, json=body | {"max_tokens": 7}, headers=headers, timeout=60).raise_for_status()
        stream = body | {"stream": True, "max_tokens": 20_000}
        with httpx.stream(
            "POST", address, json=stream, headers={"authorization": "Bearer a"}, timeout=60
        ) as reply:
            events = (line for line in reply.iter_lines() if line)
            assert len([next(events) for _ in range(12)]) == 12
        wait_for(tap.records)
        [aborted] = tap.stop()
    shown = json.loads(tracetap("usage", tap.out, "--json").stdout)
    rows = {row["api_key_hash"]: row for row in shown["rows"]}
    cut = rows.pop(aborted["client"]["api_key_hash"])
    assert (cut["requests"], cut["prompt_tokens"], cut["estimated_prompt_tokens"]) == (1, 0, 5000)
    assert cut["estimated_completion_tokens"] >= 10
    assert [(row["unrecorded_requests"], row["completion_tokens"]) for row in rows.values()] == [(1, 7)] * 2
    assert all(row["prompt_tokens"] >= 5000 and row["engine_seconds"] > 0 for row in rows.values())
    manifests = [json.loads(path.read_text()) for path in tap.out.rglob("*.manifest.json")]
    busy_s = sum(row["busy_ms"] for manifest in manifests for row in manifest["busy"]) / 1000
    assert shown["total"]["engine_seconds"] == pytest.approx(busy_s, abs=0.005)
