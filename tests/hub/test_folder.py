"""Names, the index, and what a kill or a second writer leaves behind."""

import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.hubs import NAME, Hub, all_bytes, chat
from tests.support.processes import TRACETAP, refusal, wait_for
from tests.support.records import make_record
from tracetap_hub import index
from tracetap_record.errors import TracetapError
from tracetap_store.hub_folder import HubFolder
from tracetap_store.jsonl import write_records

OTHER = "logs/lab/code/2026-03-03"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    hub = Hub(tmp_path_factory.mktemp("filled"))
    hub.add([make_record(n, prompt=100 * n, trace_id=f"t{n}", session_id=f"s{n % 2}") for n in range(6)])
    hub.add([make_record(9, status=500)], name=OTHER)
    return hub


@pytest.mark.parametrize(
    "name",
    [
        "flows/../../x",
        "/etc/a/b/c",
        "flows/a/b",
        "flows/a/b/c/d",
        "other/a/b/c",
        "flows/a/./c",
        "flows/a\n/b/c",
    ],
)
def test_a_name_cannot_leave_the_hub(hub, name):
    with pytest.raises(TracetapError, match="not a dataset's name"):
        hub.add([make_record()], name=name)
    assert not hub.root.exists()


def test_nor_through_a_link(hub, tmp_path):
    hub.root.mkdir()
    (hub.root / "flows").symlink_to(tmp_path)
    with pytest.raises(TracetapError, match="symbolic link"):
        hub.add([make_record()])


def test_adding_is_repeatable_and_never_replaces_unasked(hub):
    hub.add([make_record()])
    before = all_bytes(hub.root)
    hub.add([make_record()])
    with pytest.raises(TracetapError, match="differs in its content hash"):
        hub.add([make_record(1)])
    assert all_bytes(hub.root) == before
    hub.add([make_record(1)], "--replace")
    assert hub.sql("SELECT request_id FROM requests") == [("req_00000001",)]


def test_adding_again_shows_the_stored_card(hub):
    stored = hub.add([make_record()]) | {"scrubbing_notes": "By an earlier release."}
    (hub.root / NAME / "card.json").write_text(json.dumps(stored))
    assert hub.add([make_record()]) == stored


def test_the_index_keeps_its_indexes(filled):
    assert filled.sql("SELECT name FROM sqlite_master WHERE name LIKE 'by%'") == [
        ("by_dataset",),
        ("by_scenario",),
    ]


def test_a_folder_that_is_no_dataset_is_never_replaced(hub):
    (hub.root / NAME).mkdir(parents=True)
    (hub.root / NAME / "notes.txt").touch()
    with pytest.raises(TracetapError, match="holds files but no card"):
        hub.add([make_record()], "--replace")
    assert (hub.root / NAME / "notes.txt").exists()
    assert hub.json("ls") == []


class Killed(BaseException):
    pass


@pytest.mark.parametrize("renames", range(3))
def test_a_kill_at_any_step_of_a_commit_leaves_the_old_dataset_or_the_new(hub, monkeypatch, renames):
    hub.add([make_record(0)])
    real, left = Path.rename, iter(range(renames))

    def rename(path, target):
        if next(left, None) is None:
            patch.setattr(HubFolder, "_settle", lambda _: None)  # The dead tidy nothing up.
            raise Killed
        return real(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", rename)
        with pytest.raises(Killed):
            hub.add([make_record(1)], "--replace")
    expected = "req_00000001" if renames else "req_00000000"
    assert [record["request_id"] for record in hub.records()] == [expected]
    assert hub.sql("SELECT request_id FROM requests") == [(expected,)]
    assert not (hub.root / ".tracetap-drafts").exists()


def test_a_killed_writer_and_two_at_once(hub, tmp_path):
    write_records(tmp_path / "r.jsonl", [make_record(n) for n in range(3000)])

    def start(name):
        command = [*TRACETAP, "hub", "add", tmp_path / "r.jsonl", "--as", name, "--hub", hub.root]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    victim = start(NAME)
    wait_for(
        lambda: victim.poll() is not None or any(hub.root.glob(".tracetap-drafts/*/dataset/records*")),
        timeout=200,
    )
    victim.kill()
    victim.wait()
    assert [writer.wait() for writer in [start(NAME), start(NAME)]] == [0, 0]
    assert hub.sql("SELECT count(*) FROM requests") == [(3000,)]
    assert sorted(path.name for path in hub.root.iterdir()) == ["flows", "index.sqlite"]


@pytest.mark.parametrize(
    ("filters", "orders"),
    [
        (["--dataset", "flows/prod", "--min-input", 200, "--max-input", 300], [2, 3]),
        (["--dataset", "flows/pro"], []),
        (["--session", "s1", "--since", "2026-03-02T10:41:09+01:00"], [3, 5]),
        (["--trace-id", "t4"], [4]),
        (["--flag", "error", "--scenario", "code"], [9]),
        (["--sql-where", "prompt_tokens % 500 = 0", "--limit", 1], [0]),
        (["--session", "' OR 1=1 --"], []),
    ],
)
def test_filters(filled, filters, orders):
    assert [int(row["request_id"][4:]) for row in filled.json("query", *filters)] == orders


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM requests",
        "ATTACH ':memory:' AS x",
        "PRAGMA user_version = 9",
        "SELECT 1; DROP TABLE requests",
        "VACUUM",
    ],
)
def test_sql_can_only_read(filled, sql):
    with pytest.raises(TracetapError, match="Bad query"):
        filled.run("query", sql)
    assert filled.sql("SELECT dataset, count(*) FROM requests GROUP BY 1") == [(NAME, 6), (OTHER, 1)]


def test_ls_and_show(filled):
    assert [(row["name"], row["requests"], row["mean_input"]) for row in filled.json("ls", "flows")] == [
        (NAME, 6, 250)
    ]
    shown = filled.run("show", NAME).stdout
    items = (
        "Time range",
        "Request count",
        "Mean input",
        "Mean output",
        "Model version",
        "Scrubbing",
        "Usage limits",
    )
    assert all(item in shown for item in items)
    assert "2026-03-02T09:41:07.000Z to 2026-03-02T09:41:12.000Z" in shown


def test_reindex_mends_a_damaged_index(filled):
    before = filled.sql("SELECT * FROM requests")
    (filled.root / "index.sqlite").write_bytes(b"garbage" * 1000)
    assert "hub reindex" in refusal("hub", "--hub", filled.root, "ls")
    filled.run("reindex")
    assert filled.sql("SELECT * FROM requests") == before


def test_later_versions_are_refused_and_later_fields_kept(hub):
    card, path = hub.add([make_record()]), hub.root / NAME / "card.json"
    path.write_text(json.dumps(card | {"later": 1}))
    assert hub.json("show", NAME)["later"] == 1
    path.write_text(json.dumps(card | {"version": 2}))
    with pytest.raises(TracetapError, match=r"card\.json has version 2"):
        hub.records()
    with closing(sqlite3.connect(hub.root / "index.sqlite")) as database:
        database.execute(f"PRAGMA user_version = {len(index.MIGRATIONS) + 1}")
    with pytest.raises(TracetapError, match=r"index\.sqlite has version 2"):
        hub.run("ls")


def test_check_passes_a_sound_dataset_and_names_each_fault(hub):
    card, folder = hub.add([chat(0, "Mail ann.lee@example.com"), chat(1, "Hello")]), hub.root / NAME
    assert hub.run("check").exit_code == 0
    (folder / "card.json").write_text(json.dumps(card | {"usage_limits": " "}))
    write_records(folder / "records.jsonl.zst", [chat(1, "Hello"), chat(0, "Mail ann.lee@example.com")])
    result = hub.run("check", folder)
    assert result.exit_code == 1
    for fault in (
        "lacks usage_limits",
        "line 2: out of order",
        "line 2: text that is not scrubbed",
        "content hash",
    ):
        assert fault in result.stdout
    assert "ann.lee" not in result.output


def test_a_trace_is_found_by_the_start_of_its_id(hub):
    hub.add([make_record(order, trace_id=f"{order}" * 32) for order in (1, 2)])
    assert [row["trace_id"] for row in hub.json("query", "--trace-id", "2" * 8)] == ["2" * 32]
    assert hub.json("query", "--trace-id", "2") == []
