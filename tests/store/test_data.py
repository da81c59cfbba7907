import subprocess
import sys

import pytest

from tests.support.hubs import NAME
from tests.support.records import make_record
from tests.support.s3 import s3_server
from tests.support.segments import open_segment, write_segment
from tests.support.sources import describe
from tests.support.tools import ROOT
from tracetap_record.errors import TracetapError
from tracetap_store.data import read
from tracetap_store.jsonl import write_records
from tracetap_store.manifest import Counts


def two_sidecars(folder):
    first = [make_record(order, instance="a") for order in (4, 0, 2)]  # in order of completion
    second = [make_record(order, instance="b") for order in (3, 1)]
    engine = {"settings": {"slots": 4, "block_size": 16}}
    write_segment(folder, first, instance="a", engine=engine, sample_rate=0.5)
    write_segment(folder, second, instance="b", engine={"settings": {"slots": 8}}, sample_rate=1)
    write_segment(folder / "copy", first, instance="a")


def test_a_capture_is_merged_by_arrival_without_duplicates(tmp_path):
    two_sidecars(tmp_path)
    still_open = open_segment(tmp_path, [make_record(5)], instance="c")
    assert [record["arrival_order"] for record in read(tmp_path)] == [0, 1, 2, 3, 4, 5]
    info = describe(tmp_path)
    assert (info.engine_settings, info.sample_rate, len(info.manifests)) == ({"block_size": 16}, 0.5, 3)
    assert [source.origin for source in info.sources] == ["captured"]
    del still_open


def test_captures_in_s3_give_the_same_dataset(hub, tmp_path, monkeypatch):
    two_sidecars(tmp_path / "captures")
    (tmp_path / "s3").mkdir()
    with s3_server(tmp_path / "s3") as s3:
        for name, value in s3.env.items():
            monkeypatch.setenv(name, value)
        s3.upload(tmp_path / "captures", url := s3.new_url())
        card = hub.add(url)
    assert (card["request_count"], card["cleaning"]["left out: duplicate"]) == (5, 3)
    assert "Already there" in hub.run("add", tmp_path / "captures", "--as", NAME).stderr


def test_the_example_record_is_data():
    assert [record["arrival_order"] for record in read(ROOT / "docs/examples/record-full-example.json")] == [
        8812
    ]


def test_unknown_data_suggests_the_next_step(hub):
    hub.add([make_record()])
    with pytest.raises(TracetapError, match=f"Did you mean '{NAME}'. See: tracetap hub ls"):
        read("flows/prod/chat/2026-03-03", hub.root)
    with pytest.raises(TracetapError, match="is a whole hub"):
        read(hub.root)
    with pytest.raises(TracetapError, match="No file, folder or dataset 'nothing'"):
        read("nothing")


def test_reading_needs_only_the_base_install(tmp_path):
    write_records(tmp_path / "r.jsonl.zst", [make_record()])
    script = (
        "import sys, tracetap_store.data, tracetap_hub.erase;"
        "assert list(tracetap_store.data.read(sys.argv[1]));"
        "assert not {'numpy', 'pyarrow', 'matplotlib', 'jinja2', 'dateutil'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 0


@pytest.mark.bad_records
def test_a_fault_in_an_edited_dataset_is_named(hub):
    hub.add([make_record()])
    write_records(hub.root / NAME / "records.jsonl.zst", [make_record(prefix={"hashes": ["xyz"]})])
    with pytest.raises(TracetapError, match=r"line 1: prefix.hashes\[0\]"):
        hub.records()


def test_sealing_a_segment_leaves_the_hash_of_its_folder(tmp_path):
    segment = open_segment(tmp_path, [make_record()])
    before = describe(tmp_path).content_hash
    segment.seal(Counts(seen=1, written=1), complete=True)
    assert describe(tmp_path).content_hash == before
