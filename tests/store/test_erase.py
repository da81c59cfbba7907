import errno
import hashlib
import json
import signal
import subprocess
import sys
import time

import pytest
import zstandard

from tests.support.accounts import ask, at_rest, manifest_totals
from tests.support.processes import refusal, tracetap
from tests.support.records import START_S, make_record
from tests.support.s3 import s3_server
from tests.support.segments import open_segment, stored_records, write_segment
from tests.support.servers import sidecar, simulated_engine
from tracetap_record.keys import Keys, load_keys
from tracetap_store.erase import Erasure, erase_from_store
from tracetap_store.erase_selection import EraseSelection
from tracetap_store.jsonl import encode_record, read_lines
from tracetap_store.store import FolderStore, open_store
from tracetap_store.totals import UnrecordedUsage

TRACE = "7d1c0e5a-9b3f-4c2d-8e6a-1b0f3c5d7e92"


def records(start, count=6, keys=None):
    """Two keys, three users, and a session for each pair of requests."""
    keys = keys or load_keys()
    return [
        make_record(
            n,
            key_id=keys.key_id,
            trace_id=TRACE if n == 4 else f"{n:032x}",
            session_id=keys.hash("session", f"s{n // 2}"),
            client={
                "api_key_hash": keys.hash("api_key", f"key-{n % 2}"),
                "user_hash": keys.hash("user", f"user-{n % 3}"),
            },
            messages=[{"role": "user", "content": f"Question {n}"}],
            later={"kept": n},
        )
        for n in range(start, start + count)
    ]


@pytest.fixture
def folder(tmp_path):
    for start in (0, 6):
        write_segment(tmp_path / "captures", records(start))
    return tmp_path / "captures"


def orders(location):
    return [record["arrival_order"] for record in stored_records(open_store(str(location)))]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lines(folder):
    paths = sorted(folder.rglob("*.jsonl.zst"))
    return [line for path in paths for _, line in read_lines(path.open("rb"), path.name)]


def assert_manifests_are_true(store):
    for segment in store.segments():
        manifest = store.manifest(segment)
        with store.open(segment) as file:
            assert manifest.sha256 == hashlib.sha256(file.read()).hexdigest()
        assert manifest.records + manifest.counts.erased == manifest.counts.written


@pytest.mark.parametrize(
    ("conditions", "gone"),
    [
        ({"api_keys": ["key-1"]}, [1, 3, 5, 7, 9, 11]),
        ({"users": ["user-0", "nobody"]}, [0, 3, 6, 9]),
        ({"sessions": ["s1", "s4"]}, [2, 3, 8, 9]),
        ({"trace_ids": [TRACE.replace("-", "").upper()]}, [4]),
        ({"before_s": START_S + 7}, [0, 1, 2, 3, 4, 5, 6]),
        ({"api_keys": ["key-1"], "users": ["user-0"]}, [3, 9]),
    ],
)
def test_only_the_selected_records_go_and_the_rest_stay_byte_for_byte(folder, conditions, gone):
    before, erasure = lines(folder), Erasure()
    erase_from_store(FolderStore(folder), EraseSelection(load_keys(), **conditions), True, erasure)
    assert lines(folder) == [line for order, line in enumerate(before) if order not in gone]
    assert (erasure.counts.total(), erasure.unchanged) == (len(gone), {})
    assert_manifests_are_true(FolderStore(folder))


def test_nothing_changes_until_told_and_the_key_comes_from_stdin(folder):
    before = files(folder)
    shown = tracetap("erase", folder, "--key", input="Bearer key-1\r\n")
    assert "Would remove 6 records" in shown.stderr
    assert shown.stdout.count(".jsonl.zst") == 2
    assert files(folder) == before
    done = tracetap("erase", folder, "--key", "--yes", "--json", input="key-1")
    assert json.loads(done.stdout)["records"] == 6
    assert orders(folder) == [0, 2, 4, 6, 8, 10]
    assert "key-1" not in shown.stdout + shown.stderr + done.stdout + done.stderr


def test_by_age(folder):
    write_segment(folder, [make_record(12, at_s=time.time() - START_S - 3600)])
    write_segment(folder, [make_record(13, at_s=-START_S, flags=["relative_time"])])
    tracetap("erase", folder, "--older-than", "1.5 Hours", "--yes")
    assert orders(folder) == [13, 12]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "Say what to erase"),
        (["--key", "sk-typed-here"], "--key takes no value"),
        (["--key"], "No key on stdin"),
        (["--older-than", "30"], "a number and a unit"),
        (["--trace-id", ""], "An id is empty"),
        (["http://127.0.0.1:8801", "--user", "u"], "is not a capture folder"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(folder, arguments, complaint):
    before = files(folder)
    line = refusal("erase", folder, "--yes", *arguments, input="")
    assert complaint in line
    assert "sk-typed-here" not in line
    assert files(folder) == before


@pytest.mark.bad_records
def test_what_could_not_be_changed_is_listed_and_the_status_says_so(folder):
    open_segment(folder, records(12))  # Its writer is gone.
    write_segment(folder, records(18, keys=(old := Keys("an older secret"))))
    damaged = min(folder.rglob("*.jsonl.zst"))
    damaged.write_bytes(cut := damaged.read_bytes()[:-5])
    result = tracetap("erase", folder, "--user", "user-0", "--yes", "--json", check=False)
    report = json.loads(result.stdout)
    assert (result.returncode, report["records"], report["open_segments"]) == (3, 4, {})
    assert report["unchanged"].keys() == {str(damaged), f"records with key_id {old.key_id}"}
    assert damaged.read_bytes() == cut

    by_hash = tracetap("erase", folder, "--user", old.hash("user", "user-0"))
    assert "Would remove 2 records" in by_hash.stderr
    assert "key_id" not in by_hash.stdout


KILLED_AT_A_RENAME = """
import os, signal, sys
from tracetap.main import main
left = int(sys.argv.pop(1))
def watch(event, _):
    global left
    if event == "os.rename" and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
main()
"""


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_loses_nothing_and_the_same_command_finishes(folder, renames):
    names, arguments = files(folder).keys(), ["erase", str(folder), "--user", "user-0", "--yes"]
    command = [sys.executable, "-B", "-c", KILLED_AT_A_RENAME, str(renames), *arguments]
    assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
    assert {order for order in range(12) if order % 3} <= set(orders(folder))
    tracetap(*arguments)
    assert orders(folder) == [order for order in range(12) if order % 3]
    assert files(folder).keys() == names
    assert_manifests_are_true(FolderStore(folder))


def test_a_folder_a_bucket_and_a_hub_at_once(folder, tmp_path, monkeypatch):
    hub, name = tmp_path / "hub", "flows/prod/chat/2026-03-02"
    tracetap("hub", "add", folder, "--as", name, "--hub", hub)
    tracetap("hub", "export", name, "--format", "parquet", "--out", tmp_path / "copy", "--hub", hub)
    assert "Give the hub's own folder" in refusal("erase", hub / "flows", "--user", "user-0", "--yes")
    with s3_server(tmp_path) as s3:
        for variable, value in s3.env.items():
            monkeypatch.setenv(variable, value)
        s3.upload(folder, url := s3.new_url())
        command = ("erase", url, hub, folder, "--user", "user-0", "--yes", "--json")
        assert json.loads(tracetap(*command).stdout)["records"] == 4 * 4
        assert orders(url) == orders(folder) == [order for order in range(12) if order % 3]
        assert_manifests_are_true(open_store(url))
        assert json.loads(tracetap(*command).stdout)["records"] == 0


def test_the_start_of_a_trace_id_erases_nothing_and_names_the_whole(folder):
    done = tracetap("erase", folder, "--trace-id", TRACE[:8], "--yes", check=False)
    assert (done.returncode, len(orders(folder))) == (3, 12)
    assert TRACE.replace("-", "") in done.stdout


def test_on_a_full_disk_a_segment_goes_whole_if_nothing_in_it_would_stay(folder, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(FolderStore, "replace", no_room)
    erasure = Erasure()
    erase_from_store(FolderStore(folder), EraseSelection(load_keys(), before_s=START_S + 7), True, erasure)
    assert (orders(folder), erasure.counts.total()) == ([6, 7, 8, 9, 10, 11], 6)
    assert list(erasure.unchanged.values()) == ["No space left on device."]


def erase(location, apply=True, **conditions):
    erasure = Erasure()
    erase_from_store(open_store(str(location)), EraseSelection(load_keys(), **conditions), apply, erasure)
    return erasure


def test_a_running_sidecar_seals_its_open_segment_for_erase(tmp_path):
    with simulated_engine(tmp_path, "--speed", 1000) as engine, sidecar(tmp_path, engine) as tap:
        for user in ("ann", "bob", "ann"):
            ask(tap, f"From {user}", user=user)
        at_rest(tap, 3)
        assert "Removed 2 records" in tracetap("erase", tap.out, "--user", "ann", "--yes").stderr
        ask(tap, "Later", user="bob")
        assert [record["messages"][0]["content"] for record in tap.stop()] == ["From bob", "Later"]
    assert not any(path.stat().st_mode & 0o007 for path in tap.out.rglob("*"))
    assert manifest_totals(tap.out) == {"seen": 4, "written": 4}


def test_a_writer_that_does_not_seal_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("tracetap_store.erase.SEAL_WAIT_S", 0)
    segment = open_segment(tmp_path, records(0))
    assert erase(tmp_path, users=["user-0"]).open_segments == {str(segment.path): 2}


@pytest.mark.bad_records
@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_flipped_bit_gets_no_fresh_checksum(tmp_path, has_checksum):
    write_segment(tmp_path, records(0))
    store = FolderStore(tmp_path)
    (segment,) = store.segments()
    path, text = tmp_path / segment.name, b"".join(lines(tmp_path))
    assert zstandard.get_frame_parameters(path.read_bytes()).has_checksum
    data = zstandard.ZstdCompressor(level=-5, write_checksum=has_checksum).compress(text)
    signed = store.manifest(segment).model_copy(update={"sha256": hashlib.sha256(data).hexdigest()})
    store.write_manifest(segment, signed)
    path.write_bytes(data.replace(b"Question", b"Puestion", 1))
    before = files(tmp_path)
    assert "damaged" in erase(tmp_path, users=["user-0"]).unchanged[str(path)]
    assert files(tmp_path) == before


def test_set_aside_bytes_plain_files_tables_and_totals_are_reached(tmp_path):
    keys = load_keys()
    row = UnrecordedUsage(period="2026-03-02T00:00:00.000Z", reason="opt_out")
    rows = [row.model_copy(update={"api_key_hash": keys.hash("api_key", f"key-{n}")}) for n in (0, 1)]
    write_segment(tmp_path, records(0), unrecorded=rows)
    gone, kept = map(encode_record, records(0, 2))
    (tmp_path / "a.damaged").write_bytes(gone + kept)
    (tmp_path / "b.damaged").write_bytes(gone + b"{\n")
    (tmp_path / "results.jsonl").write_bytes(gone + kept)
    (path,) = tmp_path.rglob("*.zst")
    for name in (path.name, "deleted.jsonl.zst"):
        path.with_name(f".{name}.{'0' * 16}.table").touch()
    erasure = erase(tmp_path, api_keys=["key-0"])
    assert (erasure.counts.total(), list(erasure.unchanged)) == (6, [str(tmp_path / "b.damaged")])
    assert not any(rows[0].api_key_hash.encode() in data for data in files(tmp_path).values())
    assert (tmp_path / "a.damaged").read_bytes() == (tmp_path / "results.jsonl").read_bytes() == kept
    assert rows[1].api_key_hash in next(tmp_path.rglob("*.manifest.json")).read_text()
    assert not list(tmp_path.rglob("*.table"))


def test_a_session_goes_with_its_sub_agents(tmp_path):
    parent, _, child, other = records(0, 4)
    write_segment(tmp_path, [parent, child | {"parent_session_id": parent["session_id"]}, other])
    erase(tmp_path, sessions=["s0"])
    assert orders(tmp_path) == [3]
