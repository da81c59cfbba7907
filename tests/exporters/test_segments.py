import json
import secrets
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from unittest import mock

import duckdb
import pandas
import pytest
from prometheus_client import CollectorRegistry

from tests.support.accounts import manifest_totals, manifests
from tests.support.processes import wait_for
from tests.support.records import START_S, make_record
from tests.support.segments import open_segment, stored_records, write_segment
from tests.support.tools import program
from tracetap_capture.recorder.ledger import ProxyLedger, RecorderLedger, settled
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_exporters.segments import SegmentWriter
from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import encode_record
from tracetap_store.manifest import Counts, EngineFacts, Manifest
from tracetap_store.sealing import seal_orphan
from tracetap_store.store import open_store

RECORDS = [make_record(order) for order in range(4)]


class Writing:
    def __init__(self, folder, settings):
        settings, self._ledger = RecorderSettings(out=folder, **settings), ProxyLedger()
        self.ledger = RecorderLedger(self._ledger.hear)
        self.registry = CollectorRegistry()
        self.housekeeper = Housekeeper(settings, self.registry, self.ledger)
        self.writer = SegmentWriter(settings, self.ledger, self.housekeeper, 0)
        self.writer.describe(Manifest(instance="test", content="scrubbed"))
        self.housekeeper.start()

    def write(self, size=0):
        """Return the record's fate."""
        before, order = self._ledger.totals.copy(), settled(self._ledger.totals)
        record = make_record(order, messages=[{"role": "user", "content": secrets.token_hex(size)}])
        self.writer.export(record, encode_record(record))
        ((fate, reason),) = wait_for(lambda: self._ledger.totals - before)
        return reason or fate

    def lost(self, reason):
        return self._ledger.totals["lost", reason]

    def gauge(self, name):
        return self.registry.get_sample_value(f"tracetap_{name}")


@contextmanager
def writing(folder, **settings):
    session = Writing(folder, settings)
    yield session
    session.housekeeper.close()
    session.writer.close()


def test_standard_tools_read_segments_with_default_settings(tmp_path):
    with writing(tmp_path) as session:
        for _ in range(3):
            session.write()
    (path,) = tmp_path.glob("????-??-??/*-test-000000.jsonl.zst")
    with writing(tmp_path / "counts") as session:
        session.ledger.carry(Counter({("left_out", "capture_off"): 2}))
    (empty,) = (tmp_path / "counts").rglob("*.zst")
    assert manifest_totals(tmp_path / "counts") == {"seen": 2, "written": 0, "capture_off": 2}
    text = subprocess.check_output([program("zstd", "seaweedfs"), "-dc", path, empty])
    assert [json.loads(line)["arrival_order"] for line in text.splitlines()] == [0, 1, 2]
    assert duckdb.sql(f"select sum(arrival_order) from '{tmp_path}/**/*.jsonl.zst'").fetchall() == [(3,)]
    assert [len(pandas.read_json(one, lines=True)) for one in (path, empty)] == [3, 0]


def test_a_segment_is_sealed_by_size_and_by_age(tmp_path):
    with writing(tmp_path / "size", segment_bytes=2000) as session:
        for _ in range(4):
            session.write(size=1200)
    assert [manifest["records"] for manifest in manifests(tmp_path / "size")] == [2, 2]
    with writing(tmp_path / "age", segment_seconds=0.2) as session:
        session.write()
        wait_for(lambda: list((tmp_path / "age").rglob("*.zst")))
    assert len(manifests(tmp_path / "age")) == 1


def test_a_manifest_holds_for_all_its_records(tmp_path):
    engine = EngineFacts(name="vllm")
    with writing(tmp_path) as session:
        session.write()
        session.writer.describe(Manifest(instance="test", content="scrubbed", engine=engine))
        session.write()
        session.writer.describe(Manifest(instance="test", content="none", engine=engine))
        session.write()
    found = [(m["records"], m["content"], m["engine"]["name"]) for m in manifests(tmp_path)]
    assert found == [(2, "scrubbed", "vllm"), (1, "none", "vllm")]


def test_writing_goes_on_when_the_folder_is_deleted_or_unusable(tmp_path):
    folder = tmp_path / "captures"
    with writing(folder) as session:
        session.write()
        shutil.rmtree(folder)
        folder.touch()
        wait_for(lambda: session.lost("deleted") == 1)
        assert session.write() == "disk_error"
        folder.unlink()
        assert session.write() == "written"
    assert manifest_totals(folder) == {"seen": 3, "written": 1, "disk_error": 1, "deleted": 1}
    assert not manifests(folder)[0]["complete"]


def test_at_the_quota_nothing_is_deleted_and_writing_resumes_with_room(tmp_path):
    with writing(tmp_path, disk_quota_bytes=8000) as session:
        assert [session.write(size=3000) for _ in range(4)] == ["written"] * 3 + ["over_quota"]
        store = open_store(str(tmp_path))
        assert len(stored_records(store)) == 3
        store.delete(store.segments()[0])
        wait_for(lambda: session.write() == "written")


def test_the_oldest_segments_go_if_the_operator_chose_that(tmp_path):
    foreign = tmp_path / "0-export.jsonl.zst"
    foreign.touch()
    with writing(tmp_path, disk_quota_bytes=8000, over_quota="delete_oldest") as session:
        assert {session.write(size=3000) for _ in range(6)} == {"written"}
    kept = [record["arrival_order"] for record in stored_records(open_store(str(tmp_path)))]
    assert kept in ([4, 5], [3, 4, 5])
    assert foreign.exists()


def test_retention_goes_by_the_last_request_and_spares_other_files(tmp_path):
    def days_ago(order, days):
        return make_record(order, at_s=time.time() - START_S - days * 86_400)

    write_segment(tmp_path, [days_ago(0, 9), days_ago(1, 8)])
    write_segment(tmp_path, [days_ago(2, 7.5), days_ago(3, 6.5)])
    (tmp_path / "export.jsonl.zst").touch()
    with writing(tmp_path, retention_days=7):
        pass
    (tmp_path / "export.jsonl.zst").unlink()
    assert [record["arrival_order"] for record in stored_records(open_store(str(tmp_path)))] == [2, 3]
    assert len(manifests(tmp_path)) == len(list(tmp_path.iterdir())) == 1


def test_an_orphan_cut_at_any_byte_keeps_exactly_its_whole_lines(tmp_path):
    live = open_segment(tmp_path / "live", RECORDS)
    (path,) = (tmp_path / "live").rglob("*.open")
    store = open_store(str(tmp_path / "live"))
    assert not seal_orphan(store, store.segments()[0])  # Its writer lives.
    data, kept = path.read_bytes(), []
    for number, rest in enumerate(
        [*(data[:cut] for cut in [*range(0, len(data), 7), len(data)]), data + bytes(5000)]
    ):
        folder = tmp_path / str(number)
        folder.mkdir()
        (folder / path.name).write_bytes(rest)
        store = open_store(str(folder))
        with mock.patch("os.fsync"):
            assert seal_orphan(store, store.segments()[0])
        records = stored_records(store)
        for aside in store.damaged_files():
            assert rest.endswith(aside.read_bytes())
            aside.unlink()
        assert records == RECORDS[: len(records)]
        assert [(m["records"], m["complete"]) for m in manifests(folder)] == [(len(records), False)]
        kept.append(len(records))
    assert kept == sorted(kept)
    assert set(kept) == {0, 1, 2, 3, 4}
    live.discard()


def test_a_crash_between_manifest_and_rename_keeps_the_counts(tmp_path):
    open_segment(tmp_path, RECORDS).seal(Counts(seen=5, written=4, lost={"bug": 1}), complete=True)
    (path,) = tmp_path.rglob("*.zst")
    path.rename(f"{path}.open")
    with writing(tmp_path):
        pass
    assert manifest_totals(tmp_path) == {"seen": 5, "written": 4, "bug": 1}


def test_a_failed_rewrite_leaves_the_segment_as_it_was(tmp_path):
    def lines():
        yield encode_record(RECORDS[0])
        raise KeyboardInterrupt

    write_segment(tmp_path, RECORDS)
    store = open_store(str(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        store.replace(store.segments()[0], lines())
    assert stored_records(store) == RECORDS
    assert len(manifests(tmp_path)) == 1


@pytest.mark.parametrize(
    ("text", "cause"), [('{"version": 2}', "version 2"), ("[]", "damaged"), ("", "damaged")]
)
def test_an_unreadable_manifest_is_named(tmp_path, text, cause):
    write_segment(tmp_path, RECORDS)
    (path,) = tmp_path.rglob("*.json")
    path.write_text(text)
    store = open_store(str(tmp_path))
    with pytest.raises(TracetapError, match=f"{path.name} .*{cause}"):
        store.manifest(store.segments()[0])
