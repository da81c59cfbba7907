import errno
import hashlib
import json
import signal
import subprocess
import sys
import time

import pytest

from tests.support.processes import refusal, tracetap
from tests.support.records import START_S, make_record
from tests.support.s3 import s3_server
from tests.support.segments import open_segment, stored_records, write_segment
from tracetap_record.keys import Keys, load_keys
from tracetap_store.erase import Erasure, erase_from_store
from tracetap_store.erase_selection import EraseSelection
from tracetap_store.jsonl import read_lines
from tracetap_store.store import FolderStore, open_store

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
    assert "Name the hub itself" in refusal("erase", hub / "flows", "--user", "user-0", "--yes")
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
