"""Against SeaweedFS."""

import time

import pytest

from tests.support.accounts import ask, at_rest, manifest_totals
from tests.support.processes import free_port, wait_for
from tests.support.records import START_S, make_record
from tests.support.s3 import s3_server
from tests.support.segments import stored_records, write_segment
from tests.support.servers import sidecar, simulated_engine
from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import encode_record
from tracetap_store.retention import Retention
from tracetap_store.store import open_store


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    return server


@pytest.mark.parametrize("where", ["folder", "s3"])
def test_a_store_rewrites_and_deletes_a_segment_with_its_manifest(tmp_path, s3, where):
    records = [make_record(order) for order in range(4)]
    write_segment(tmp_path, records[:3], from_a_later_release=7)
    write_segment(tmp_path, records[3:])
    location = str(tmp_path)
    if where == "s3":
        s3.upload(tmp_path, location := s3.new_url())
    store = open_store(location)
    first, second = store.segments()
    store.replace(first, map(encode_record, records[1:3]))
    store.delete(second)
    assert stored_records(store) == records[1:3]
    assert store.manifest(second) is None
    manifest = store.manifest(first)
    assert (manifest.records, manifest.counts.written, manifest.counts.erased) == (2, 3, 1)
    assert (manifest.first_timestamp, manifest.size_bytes) == (
        records[1]["timestamp"],
        store.segments()[0].size,
    )
    assert manifest.from_a_later_release == 7


def test_retention_stays_within_its_prefix(tmp_path, s3):
    fresh = make_record(1, at_s=time.time() - START_S)
    write_segment(tmp_path, [make_record(0, at_s=time.time() - START_S - 3 * 86_400)])
    write_segment(tmp_path, [fresh])
    url = s3.new_url()
    for prefix in (url, f"{url}-other"):
        s3.upload(tmp_path, prefix)
    assert Retention(open_store(url), days=2).expire() == 1
    assert stored_records(open_store(url)) == [fresh]
    assert (len(s3.objects(url)), len(s3.objects(f"{url}-other"))) == (2, 4)


def test_each_mistake_gets_one_line(s3, monkeypatch):
    def why(url="s3://captures/x"):
        with pytest.raises(TracetapError) as error:
            open_store(url).segments()
        assert "\n" not in str(error.value)
        return str(error.value)

    assert "NoSuchBucket" in why("s3://nowhere/x")
    assert "names no bucket" in why("s3:///x")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    assert "SignatureDoesNotMatch" in why()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "no answer" in why()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "127.0.0.1:9000")
    assert "should be a URL" in why()


def test_without_credentials_no_client_is_made(s3, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    monkeypatch.setattr("botocore.session.Session", None)
    with pytest.raises(TracetapError, match="No credentials"):
        open_store("s3://captures/x")


def test_an_outage_and_a_restart_lose_and_double_nothing(tmp_path, s3):
    url, sent = s3.new_url(), []
    flags = ["--s3-url", url, "--segment-bytes", 1000, "--retention-days", 2]
    write_segment(tmp_path / "old", [make_record(at_s=time.time() - START_S - 3 * 86_400)])
    s3.upload(tmp_path / "old", url)

    def send(tap, number):
        for _ in range(number):
            sent.append(ask(tap, f"Question {len(sent)}.").headers["x-trace-id"])

    with simulated_engine(tmp_path, "--speed", 1000) as engine:
        with sidecar(tmp_path, engine, *flags, "--s3-shutdown-seconds", 0.5) as tap:
            send(tap, 10)
            wait_for(lambda: tap.metric("tracetap_s3_uploads_total", result="ok"))
            wait_for(lambda: tap.metric("tracetap_segments_deleted_total", reason="retention"))
            send(tap, 10)
            s3.kill()
            send(tap, 10)
            assert at_rest(tap, 30)["written"] == 30
            wait_for(lambda: tap.metric("tracetap_s3_uploads_total", result="failed"))
            wait_for(lambda: tap.metric("tracetap_s3_backlog_segments") > 0)
            assert len(tap.stop()) >= 10
        with sidecar(tmp_path, engine, *flags, "--s3-shutdown-seconds", 50) as tap:
            send(tap, 5)
            s3.start()
            wait_for(lambda: tap.metric("tracetap_s3_uploads_total", result="ok"), "uploads to resume")
            send(tap, 5)
            assert tap.stop() == []
    assert not any(path.is_file() for path in tap.out.rglob("*"))
    for name, data in s3.objects(url).items():
        (tmp_path / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "bucket" / name).write_bytes(data)
    assert manifest_totals(tmp_path / "bucket") == {"seen": 40, "written": 40}
    assert sorted(record["trace_id"] for record in stored_records(open_store(url))) == sorted(sent)
