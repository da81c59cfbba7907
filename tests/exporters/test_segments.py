import json
import random
import secrets
import shutil
import subprocess
import time
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest import mock

import duckdb
import pandas
import pytest
import zstandard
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
from tracetap_store.jsonl import encode_record, read_lines
from tracetap_store.manifest import Counts, EngineFacts, Manifest
from tracetap_store.retention import Retention
from tracetap_store.sealing import seal_orphan
from tracetap_store.store import open_store

RECORDS = [make_record(order) for order in range(4)]


class Writing:
    def __init__(self, folder, settings):
        settings, self._ledger = RecorderSettings(out=folder, **settings), ProxyLedger()
        self.ledger = RecorderLedger(self._ledger.receive)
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


def test_an_unusable_folder_shows_without_traffic_and_capture_starts_when_it_works(tmp_path, caplog):
    (tmp_path / "file").touch()
    with writing(tmp_path / "file/captures") as session:
        wait_for(lambda: session.gauge("folder_writable") == 0)
        assert "Nothing is stored" in caplog.text
        assert session.write() == "disk_error"
        (tmp_path / "file").unlink()
        assert session.write() == "written"


def test_a_deleted_open_segment_is_counted_as_lost_once(tmp_path):
    with writing(tmp_path) as session:
        session.write()
        session.write()
        next(tmp_path.rglob("*.open")).unlink()
        wait_for(lambda: session.lost("deleted") == 2)
        assert session.write() == "written"
        assert settled(session._ledger.totals) == 3
    assert manifest_totals(tmp_path) == {"seen": 3, "written": 1, "deleted": 2}


def test_writing_stops_while_the_margin_is_still_free(tmp_path, monkeypatch):
    disk = SimpleNamespace(total=20 * 2**30, free=2 * 2**30)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    with writing(tmp_path) as session:
        assert session.write() == "disk_full"
        disk.free += 2**20
        assert session.write() == "written"
    assert manifest_totals(tmp_path) == {"seen": 2, "written": 1, "disk_full": 1}


def test_deleting_what_was_never_uploaded_is_a_loss(tmp_path):
    with writing(tmp_path, disk_quota_bytes=8000, over_quota="delete_oldest", s3_url="s3://b/p") as session:
        for _ in range(6):
            session.write(size=3000)
            wait_for(lambda: not list(tmp_path.rglob("*.open")))
            session.housekeeper.make_room()
            session.ledger.report()
    kept = len(stored_records(open_store(str(tmp_path))))
    assert kept < 6
    assert manifest_totals(tmp_path) == {"seen": 6, "written": kept, "not_uploaded": 6 - kept}


def first_release_orphan(folder, number, lines):
    """One unfinished frame without a checksum."""
    packer, path = zstandard.ZstdCompressor().compressobj(), folder / f"20261227T100000Z-old-00000{number}"
    data = b"".join(packer.compress(line) + packer.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for line in lines)
    path.with_suffix(".jsonl.zst.open").write_bytes(data)
    return path


def test_orphans_of_the_first_release_keep_every_good_line(tmp_path):
    good = [encode_record(record) for record in RECORDS]
    bad = [b"{\n", encode_record(RECORDS[0] | {"timestamp": 1766844000})]
    first_release_orphan(tmp_path, 0, good[:1]).with_suffix(".manifest.json").touch()
    second = first_release_orphan(tmp_path, 1, [good[1], bad[0], good[2], bad[1], good[3]])
    assert stored_lines(tmp_path) == [*good[:2], bad[0], good[2], bad[1], good[3]]
    with writing(tmp_path):
        pass
    assert stored_lines(tmp_path) == good
    assert second.with_suffix(".damaged").read_bytes() == b"".join(bad)
    with mock.patch("time.time", return_value=4e9):
        Retention(open_store(str(tmp_path)), 1).expire()
    assert not any(path.is_file() for path in tmp_path.rglob("*"))


def stored_lines(folder):
    paths = sorted(folder.glob("*.jsonl.zst*"))
    return [line for path in paths for _, line in read_lines(path.open("rb"), path.name)]


@pytest.mark.parametrize("seed", range(12))
def test_a_flipped_bit_in_an_orphan_costs_one_record_and_alters_none(tmp_path, seed):
    dice = random.Random(seed)
    path = open_segment(tmp_path, RECORDS).path
    data = bytearray(path.read_bytes())
    data[dice.randrange(len(data) // 2, len(data))] ^= 1 << dice.randrange(8)
    path.write_bytes(data)
    store = open_store(str(tmp_path))
    manifest = seal_orphan(store, store.segments()[0])
    assert all(record in RECORDS for record in stored_records(store))
    assert (manifest.records, manifest.counts.lost, len(store.damaged_files())) == (3, {"damaged": 1}, 1)


def test_disk_follows_new_text_when_sessions_outgrow_the_window(tmp_path, monkeypatch):
    for module in ("sealing", "segment_format"):
        monkeypatch.setattr(f"tracetap_store.{module}.WINDOW_LOG", 17)
    dice, histories, records = random.Random(1), [[] for _ in range(12)], []
    for order in range(120):
        history = histories[order % 12]
        history.append({"role": "user", "content": dice.randbytes(200 if history else 20_000).hex()})
        records.append(make_record(order, session_id=f"{order % 12:016x}", messages=list(history)))
    segment, new_bytes = open_segment(tmp_path, records), 12 * (20_000 + 9 * 200)
    store = open_store(str(tmp_path))
    assert stored_records(store) == records
    assert segment.size_bytes < 1.6 * new_bytes
    assert segment.seal(Counts(seen=120, written=120), complete=True).size_bytes < 1.6 * new_bytes
    assert sorted(stored_records(store), key=lambda record: record["arrival_order"]) == records
