"""`tracetap explain` for a period, on staged incidents whose latencies come from the simulator."""

import json

import pytest

from tests.support.incidents import BEGINS_S, staged
from tests.support.processes import refusal, tracetap
from tests.support.records import START_S, make_record
from tests.support.segments import open_segment
from tracetap_analysis.explain.period import explain_period
from tracetap_record.selection import Selection
from tracetap_store.jsonl import write_records
from tracetap_store.manifest import Counts
from tracetap_store.reader import open_requests
from tracetap_store.totals import BusyTime, UnrecordedUsage

PERIOD = Selection(since="9:54", until="10:03")


def explained(folder, records, *selections):
    write_records(folder / "records.jsonl", records)
    found = [
        explain_period(open_requests(folder / "records.jsonl", one)).data for one in selections or [PERIOD]
    ]
    return found if len(found) > 1 else found[0]


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("client_rate", "batch"),
        ("overall_rate", None),
        ("prompt_length", "coding"),
        ("output_length", None),
        ("cache_hits", None),
        ("kv_pressure", "replica-1"),
        ("replica_gone", "replica-1, replica-2"),
    ],
)
def test_each_kind_of_incident_is_found_and_dated(tmp_path, kind, name):
    data = explained(tmp_path, staged(kind))
    assert (data["cause"]["kind"], data["cause"]["name"]) == (kind, name)
    assert -10 < data["slow"]["since_s"] - START_S - BEGINS_S < 45
    assert len(data["slow"]["replicas"]) == (1 if kind == "replica_gone" else 3)


@pytest.mark.parametrize(
    ("kinds", "verdict"), [(["slow_hardware"], "unknown"), (["replica_gone", "output_length"], "several")]
)
def test_it_says_when_the_evidence_does_not_single_out_a_cause(tmp_path, kinds, verdict):
    cause = explained(tmp_path, staged(*kinds))["cause"]
    assert cause["kind"] == verdict
    assert cause["sentence"].startswith("The evidence does not single out a cause")


def test_a_quiet_period_has_no_slowdown(tmp_path):
    for data in explained(tmp_path, staged(), PERIOD, Selection()):
        assert (data["cause"]["kind"], data["slow"], data["changes"]) == ("not_slow", None, [])


def test_the_selection_picks_the_victims_and_the_time_but_never_hides_the_load(tmp_path):
    victims, inside, before = explained(
        tmp_path,
        staged("client_rate"),
        Selection(since="9:54", where='team == "support"'),
        Selection(since="9:59", until="10:00"),
        Selection(since="9:45", until="9:55"),
    )
    assert (victims["cause"]["name"], {one["name"] for one in victims["worst"]}) == ("batch", {"support"})
    assert inside["cause"]["name"] == "batch"
    assert "(before this period)" in inside["slow"]["sentence"]
    assert before["cause"]["kind"] == "not_slow"


def steady(number, ttft_ms=50, replica="a", **fields):
    defaults = {"timing": {"ttft_ms": ttft_ms, "e2e_ms": ttft_ms + 200}, "engine": {"replica": replica}}
    return make_record(number, **defaults | fields)


def test_requests_that_were_given_up_count_as_their_wait_on_the_one_replica_that_hangs(tmp_path):
    hung = {"timing": {"e2e_ms": 10_000}, "completion": {"finish_reason": "abort"}}
    records = [steady(n, replica="abc"[n % 3], **hung if n > 300 and n % 3 == 1 else {}) for n in range(400)]
    data = explained(tmp_path, records, Selection())
    assert (data["slow"]["replicas"], data["cause"]["kind"]) == (["b"], "unknown")
    assert "p90 TTFT 10.0 s (usually 50 ms)" in data["slow"]["sentence"]


@pytest.mark.parametrize(
    ("records", "words"),
    [
        ([steady(0)], "too few requests"),
        ([make_record(n) for n in range(50)], "no timings"),
        ([steady(n, 9000, server_metrics={"queue_delay_ms": 8900}) for n in range(50)], "queue was 8.9 s"),
        ([steady(n, status=503) for n in range(50)], "100% of the requests failed"),
    ],
)
def test_without_a_usual_time_to_compare_it_never_says_that_all_is_well(tmp_path, records, words):
    cause = explained(tmp_path, records, Selection())["cause"]
    assert cause["kind"] == "unknown"
    assert words in cause["sentence"]


def test_the_command_shows_load_without_records_and_trace_ids_that_it_can_explain(tmp_path):
    records = [steady(n, 5000 + n if n > 60 else 50, trace_id=f"{n:08x}" * 4) for n in range(80)]
    where = {"period": "2026-03-02T09:30:00.000Z", "replica": "a"}
    open_segment(tmp_path, records).seal(
        Counts(seen=89, written=80, left_out={"opt_out": 9}),
        complete=True,
        unrecorded=[UnrecordedUsage(**where, reason="opt_out", api_key_hash="ab" * 8, request_ms=300_000)],
        busy=[BusyTime(**where, busy_ms=60_000, request_ms=400_000)],
    )
    shown = tracetap("explain", tmp_path, "--since", "9:42", "--until", "9:50").stdout
    assert f"took 75% of all request time around then, most of it from client {'ab' * 8}" in shown
    assert "It was slow from 2026-03-02 09:42:08 to 09:42:26 UTC on a" in shown
    assert (worst := f"{79:08x}" * 4) in shown
    assert json.loads(tracetap("explain", worst, tmp_path, "--json").stdout)["ttft_ms"] == 5079
    assert "Name a source after the id" in refusal("explain", worst)
