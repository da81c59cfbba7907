import os
import resource
import subprocess
import sys

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exchanges import user
from tests.support.processes import TRACETAP
from tests.support.records import make_record
from tests.support.segments import open_segment, write_segment
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys, load_keys
from tracetap_record.selection import Selection
from tracetap_store.data import read
from tracetap_store.fetch import fetch_lines
from tracetap_store.jsonl import encode_record, write_records
from tracetap_store.manifest import Counts, Manifest
from tracetap_store.reader import Reader, open_requests
from tracetap_store.segment_format import Contents
from tracetap_store.store import FolderStore, Segment
from tracetap_store.user_sql import run_sql

SECRET_WORDS = "Only The Conversation Says This"


def orders(requests, **options):
    return [record["arrival_order"] for record in requests.records(**options)]


def tables(folder):
    return sorted(folder.rglob(".*.table*"))


def old_segment(folder, records, text=None, number=1):
    """As version 0.1 wrote it: without zstd's own checksum."""
    name, contents = f"20260302T094107Z-old-{number:06}.jsonl.zst", Contents()
    data = zstandard.compress(text or b"".join(map(encode_record, records)))
    (folder / name).write_bytes(data)
    contents.add_bytes(data)
    for record in records:
        contents.add_record(record["timestamp"])
    FolderStore(folder).write_manifest(Segment(name, 0), contents.describe(Manifest()))
    return folder / name


def test_copies_count_once_wherever_they_are(tmp_path):
    folder = tmp_path / "run[1]" / "model=x"  # DuckDB could take these for a pattern and a column.
    write_segment(folder, [make_record(order) for order in (0, 3, 1, 1)])
    write_segment(folder, [make_record(order) for order in (2, 3, 5)])
    write_segment(folder, [make_record(order) for order in (4, 6)])
    write_records(tmp_path / "copy.jsonl", [make_record(6), make_record(7, arrival_order=7.0)])
    requests = open_requests([folder, tmp_path / "copy.jsonl"])
    assert orders(requests) == list(range(8))
    assert orders(requests, order="timestamp DESC", limit=2) == [7, 6]
    assert list(run_sql(requests, "SELECT count(*), max(model) FROM requests")[1]) == [(8, None)]


def test_tables_hold_no_text_are_reused_and_go_with_their_segment(tmp_path):
    said = {"messages": [user(SECRET_WORDS)], "sampling": {"stop": [SECRET_WORDS]}}
    write_segment(tmp_path, [make_record(0, **said, error={"message": SECRET_WORDS}), make_record(1)])
    requests, made = open_requests(tmp_path), tables(tmp_path)
    assert SECRET_WORDS not in str(
        requests.query(f"SELECT * EXCLUDE (timestamp) FROM read_parquet('{made[0]}')")
    )
    stamps = [path.stat().st_mtime_ns for path in made]
    assert orders(open_requests(tmp_path, Selection(where='"conversation says" in text'))) == [0]
    assert [path.stat().st_mtime_ns for path in made] == stamps
    made[1].unlink()
    assert open_requests(tmp_path).count() == 2
    store = FolderStore(tmp_path)
    store.replace(store.segments()[0], [encode_record(make_record(1))])
    assert not tables(tmp_path)
    assert orders(open_requests(tmp_path)) == [1]
    store.delete(store.segments()[0])
    assert not tables(tmp_path)


def test_a_folder_that_cannot_be_written_gets_its_tables_in_the_cache(tmp_path, monkeypatch):
    write_segment(folder := tmp_path / "captures", [make_record()])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    create = os.open

    def read_only(path, flags, *more, **options):  # Permissions would not stop root.
        if flags & os.O_CREAT and str(path).startswith(str(folder)):
            raise OSError(30, "Read-only file system")
        return create(path, flags, *more, **options)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", read_only)
        assert open_requests(folder).count() == 1
    assert (len(tables(folder)), len(tables(tmp_path / "cache"))) == (0, 2)
    FolderStore(folder).delete(FolderStore(folder).segments()[0])
    assert not tables(tmp_path / "cache")


def test_a_period_skips_other_segments_and_their_losses(tmp_path):
    for start, lost in ((0, 7), (3600, 2)):
        counts = Counts(seen=4 + lost, written=1, lost={"buffer_full": lost}, left_out={"sampled_out": 3})
        open_segment(tmp_path, [make_record(start)]).seal(counts, complete=True)
    requests = open_requests(tmp_path, Selection(since="10:30"))
    assert (orders(requests), len(tables(tmp_path))) == ([3600], 2)
    assert requests.remarks == ["Requests that arrived from 2026-03-02 10:30:00 UTC."]
    assert requests.missing.sentences() == [
        "Requests without a record, of 6 seen: 2 lost (2 buffer_full), 3 sampled out."
    ]
    assert open_requests(tmp_path).missing.lost == {"buffer_full": 9}


def test_an_open_segment_can_be_sealed_between_the_query_and_the_fetch(tmp_path):
    segment = open_segment(tmp_path, [make_record(1), make_record(0)])
    requests = open_requests(tmp_path)
    segment.seal(Counts(seen=2, written=2), complete=True)
    assert (orders(requests), tables(tmp_path)) == ([0, 1], [])


def test_a_segment_that_is_rewritten_meanwhile_gives_no_wrong_record(tmp_path):
    write_segment(tmp_path, [make_record(0), make_record(1)])
    records, store = open_requests(tmp_path).records("arrival_order = 0"), FolderStore(tmp_path)
    store.replace(store.segments()[0], [encode_record(make_record(1))])
    with pytest.raises(TracetapError, match="changed"):
        next(records)


def test_ids_as_sent_or_hashed_and_under_another_secret(tmp_path):
    keys = load_keys()
    ids = {
        "session_id": keys.hash("session", "conv-4711"),
        "client": {"user_hash": keys.hash("user", "alice")},
    }
    write_segment(tmp_path, [make_record(0, key_id=keys.key_id, **ids), make_record(1, key_id=keys.key_id)])
    for selection in (
        Selection(where='session_id == "conv-4711" and user_hash in ["alice", "bob"]'),
        Selection(sessions=[ids["session_id"].upper()], users=["alice"]),
    ):
        assert orders(open_requests(tmp_path, selection)) == [0]
    with pytest.raises(TracetapError, match="another secret"):
        open_requests(tmp_path, Selection(users=["alice"], load_keys=lambda: Keys("other")))


def test_a_trace_id_in_any_spelling_or_a_request_id(tmp_path):
    trace = "0AF76519-16CD-43DD-8448-EB211C80319C"
    for order, ids in enumerate([{"trace_id": trace}, {"trace_id": "ab", "otel_trace_id": "7" * 32}, {}]):
        write_segment(tmp_path, [make_record(order, **ids)])
    reader = Reader(tmp_path)
    expected = {
        trace.lower(): [0],
        "0af76519": [0],
        "AB": [1],
        "7" * 32: [1],
        "req_00000002": [2],
        "f" * 9: [],
    }
    assert {given: orders(reader.select(Selection(trace_ids=[given]))) for given in expected} == expected


def test_a_split_request_counts_once(tmp_path):
    halves = [
        make_record(n, engine={"role": role, "split_id": "s"}) for n, role in enumerate(["prefill", "decode"])
    ]
    write_segment(tmp_path, halves)
    requests = open_requests(tmp_path)
    assert (requests.count(), orders(requests), orders(requests, halves=True)) == (1, [1], [0, 1])


def wordy(count):
    return [make_record(n, messages=[user(str([n**power for power in range(40)]))]) for n in range(count)]


@pytest.mark.bad_records
def test_no_flipped_bit_goes_unnoticed(tmp_path):
    write_segment(tmp_path, [make_record(100)])
    path = old_segment(tmp_path, wordy(5))
    assert open_requests(tmp_path).count() == 6
    intact = path.read_bytes()
    for at in (2, len(intact) // 2, len(intact) - 3):
        path.write_bytes(intact[:at] + bytes([intact[at] ^ 4]) + intact[at + 1 :])
        requests = open_requests(tmp_path)
        assert orders(requests) == [100]
        assert requests.missing.damage == [
            f"{path} fails its checksum, so any of its records may be altered. Records missing: 5 of 5."
        ]
    with pytest.raises(TracetapError, match="fails its checksum"):
        read(tmp_path)


@pytest.mark.bad_records
def test_damaged_segments_are_named_in_order_whichever_was_indexed_first(tmp_path):
    paths = [
        old_segment(tmp_path, [record], b"{oops\n" + encode_record(record), number=number)
        for number, record in enumerate([make_record(1), make_record(2)], 1)
    ]
    open_requests(paths[1])
    assert [text.split(", line")[0] for text in open_requests(tmp_path).missing.damage] == list(
        map(str, paths)
    )


@pytest.mark.bad_records
def test_a_cut_segment_gives_its_whole_lines_and_a_bad_line_costs_only_itself(tmp_path):
    path = old_segment(tmp_path, wordy(200))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    good = [make_record(1000), make_record(1001)]
    old_segment(tmp_path, [*good, good[0]], b"{oops\n\n".join(map(encode_record, good)), number=2)
    for _ in ("first", "from the kept tables"):
        requests = open_requests(tmp_path)
        *start, one, other = orders(requests)
        assert (start, one, other) == (list(range(len(start))), 1000, 1001)
        assert 0 < len(start) < 200
        cut, bad = requests.missing.damage
        assert cut.startswith(str(path))
        assert cut.endswith(f"Records missing: {200 - len(start)} of 200.")
        assert "line 2: not JSON" in bad


@pytest.mark.bad_records
def test_a_line_of_210_mb_is_refused_under_a_cap_of_1_gb(tmp_path):
    path = old_segment(tmp_path, [make_record()], b'{"messages":[%b{}]}\n' % (b"{}," * 70_000_000))
    result = subprocess.run(
        [*TRACETAP, "tail", tmp_path, "--no-follow"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert f"{path}, line 1: longer than" in result.stderr


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), unique=True))
def test_lines_come_in_any_order_from_one_pass_over_each_file(places):
    opened = []

    def wanted_lines(file):
        opened.append(file)
        return ((position, b"%d %d" % (file, position)) for one, position in sorted(places) if one == file)

    assert list(fetch_lines(places, wanted_lines)) == [b"%d %d" % place for place in places]
    assert len(opened) == len(set(opened))


def test_users_sql_reads_only_the_records(tmp_path):
    write_segment(tmp_path / "captures", [make_record(labels={"team": "search", "model": "taken"})])
    (other := tmp_path / "other.csv").write_text("a\n1\n")
    sql = "SELECT team, labels['model'] AS a, timestamp, 1.5 AS a FROM requests"
    sql += " WHERE timestamp > '2026-03-02 09:00'"
    names, rows = run_sql(open_requests(tmp_path / "captures"), sql)
    assert (len(set(names)), list(rows)) == (4, [("search", "taken", "2026-03-02T09:41:07.000Z", 1.5)])
    for sql, words in {
        f"FROM '{other}'": "only the table",
        f"COPY requests TO '{other}'": "one SELECT",
        "SELECT 1; SELECT 2": "one SELECT",
        "SELECT tft_ms FROM requests": "ttft_ms",
    }.items():
        with pytest.raises(TracetapError, match=words):
            run_sql(open_requests(tmp_path / "captures"), sql)


def test_the_sidecar_never_imports_duckdb():
    script = (
        "import importlib, pkgutil, sys, tracetap.main\n"
        "import tracetap_addons, tracetap_capture.recorder, tracetap_exporters\n"
        "tracetap.main.build_app('run')\n"
        "for package in (tracetap_addons, tracetap_capture.recorder, tracetap_exporters):\n"
        "    for module in pkgutil.walk_packages(package.__path__, package.__name__ + '.'):\n"
        "        importlib.import_module(module.name)\n"
        "assert 'tracetap_exporters.recorder_main' in sys.modules and 'duckdb' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
