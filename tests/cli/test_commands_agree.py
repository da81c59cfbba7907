"""All commands count the same requests, and give the same figures for them."""

import csv
import json

import pytest

from tests.support.processes import refusal, tracetap
from tests.support.records import make_record
from tests.support.s3 import s3_server
from tests.support.segments import write_segment
from tests.support.tools import ROOT
from tracetap_analysis.reports.dataset import report_on
from tracetap_analysis.slo import Slo
from tracetap_analysis.usage import total_usage
from tracetap_record.keys import load_keys
from tracetap_store.jsonl import write_records
from tracetap_store.reader import open_requests

EXAMPLE = json.loads((ROOT / "docs/examples/record-example.json").read_text())


def answer(*arguments, **options):
    return json.loads(tracetap(*arguments, "--json", **options).stdout)


def test_one_record_written_twice(tmp_path):
    write_records(path := tmp_path / "twice.jsonl", [EXAMPLE, EXAMPLE])
    report, top = answer("report", path), answer("top", path)
    explained = answer("explain", EXAMPLE["request_id"], path)
    [row] = answer("sql", "FROM requests", path)["rows"]
    assert (report["requests"], top["requests"], explained["requests_in_trace"]) == (1, 1, 1)
    for name, expected in {"e2e_ms": 901.4, "ttft_ms": 190.6}.items():
        found = [report[name]["p50"], top["latencies"][name]["p50"], explained[name], row[name]]
        assert found == pytest.approx([expected] * 4)
    ratios = [one["cache_hit_ratio"] for one in (report, top, answer("cache", path))]
    assert ratios == pytest.approx([60 / 218] * 3)
    [line] = tracetap("tail", path, "--no-follow").stdout.splitlines()
    assert line.split()[3:8] == ["218", "176", "28%", "191ms", "901ms"]


@pytest.fixture
def sources(tmp_path):
    """Twenty requests, a second apart from 09:41:07. Teams take turns, and request 12 was split."""

    def record(order, **fields):
        key = load_keys().hash("api_key", "sk-one" if order < 15 else "sk-two")
        labels = {"team": "search" if order % 2 == 0 else "=ads"}
        return make_record(order, cached=order, labels=labels, client={"api_key_hash": key}, **fields)

    half = record(12, request_id="half", engine={"role": "prefill"})
    write_segment(tmp_path / "captures", [*map(record, range(13)), half])
    write_records(tmp_path / "more.jsonl", map(record, range(10, 20)))
    return tmp_path / "captures", tmp_path / "more.jsonl"


def test_the_same_selection_from_several_sources(sources):
    where = 'team == "search" and timestamp < "2026-03-02T10:41:26+01:00"'
    given = (*sources, "--since", "09:41:12", "--where", where, "--key")
    key = {"input": "Bearer sk-one\n"}
    counts = [answer(command, *given, **key)["requests"] for command in ("report", "top", "cache")]
    assert answer("sql", "SELECT list(arrival_order ORDER BY timestamp) AS n FROM requests", *given, **key)[
        "rows"
    ] == [{"n": [6, 8, 10, 12, 14]}]
    assert counts == [5, 5, 5]
    shown = tracetap("tail", *given, "--no-follow", **key)
    assert len(shown.stdout.splitlines()) == 6  # Both halves are listed.
    assert "from 2026-03-02 09:41:12 UTC" in shown.stderr


def test_grouping_by_a_label(sources):
    expected = {"search": 10, "=ads": 10}
    report, top, cache = (answer(command, *sources, "--by", "team") for command in ("report", "top", "cache"))
    assert {team: group["requests"] for team, group in report["groups"]["team"].items()} == expected
    assert {group["name"]: group["requests"] for group in top["groups"]} == expected
    assert {group["team"]: group["requests"] for group in cache["groups"]} == expected
    text = tracetap(
        "sql", "SELECT team, count(*) AS n FROM requests GROUP BY 1 ORDER BY 1;", *sources, "--csv"
    )
    assert list(csv.reader(text.stdout.splitlines())) == [["team", "n"], ["'=ads", "10"], ["search", "10"]]
    assert "did you mean team?" in refusal("report", *sources, "--where", 'teams == "search"')


def test_a_bucket_is_validated_and_its_tables_are_erased_with_it(sources, tmp_path):
    (tmp_path / "s3").mkdir()
    with s3_server(tmp_path / "s3") as s3:
        s3.upload(sources[0], url := s3.new_url())
        env = s3.env | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        assert answer("validate", url, env=env)["records"] == 14
        assert answer("sql", "SELECT count(*) AS n FROM requests", url, env=env)["rows"] == [{"n": 13}]
        assert list((tmp_path / "cache").rglob("*.table"))
        tracetap("erase", url, "--key", "--yes", input="sk-one", env=env)
        assert not list((tmp_path / "cache").rglob("*.table*"))


def test_a_large_capture_is_scanned_in_place_with_the_same_answers(sources, monkeypatch):
    def answers():
        requests = open_requests(sources)
        report = report_on(requests, Slo(), ["team", "model"], with_json=not requests.is_quick_to_scan)
        return report.tables, report.figures, total_usage(requests), requests.is_quick_to_scan

    *copied, was_scanned = answers()
    monkeypatch.setattr("tracetap_store.reader.QUICK_ROWS_PER_FILE", 0)
    assert not was_scanned
    assert answers() == (*copied, True)
