"""Against SeaweedFS."""

import json
import os
import shutil
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import zstandard
from prometheus_client import CollectorRegistry

from tests.support.accounts import ask, at_rest, manifest_totals
from tests.support.processes import free_port, tracetap, wait_for
from tests.support.records import START_S, make_record
from tests.support.s3 import s3_server
from tests.support.segments import stored_records, write_segment
from tests.support.servers import sidecar, simulated_engine
from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_exporters.s3 import S3Uploader
from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import encode_record
from tracetap_store.retention import Retention
from tracetap_store.s3_client import new_client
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


def test_erase_reaches_old_versions(tmp_path, s3):
    client, url = new_client(s3.endpoint, None), "s3://versioned/prod"
    client.create_bucket(Bucket="versioned")
    client.put_bucket_versioning(Bucket="versioned", VersioningConfiguration={"Status": "Enabled"})
    records = [make_record(n, client={"user_hash": f"{n % 2:016x}"}) for n in range(5)]
    for part in (records[:2], records[2:4], records[4:]):
        write_segment(tmp_path, part)
    s3.upload(tmp_path, url)
    store = open_store(url)
    for expired in store.segments()[1:]:
        store.delete(expired)
    command = ("erase", url, "--user", f"{1:016x}")
    assert "Would remove 2 records" in tracetap(*command).stderr
    assert "Removed 2 records" in tracetap(*command, "--yes").stderr
    left = [
        zstandard.open(
            client.get_object(Bucket="versioned", Key=v["Key"], VersionId=v["VersionId"])["Body"]
        ).read()
        for v in client.list_object_versions(Bucket="versioned")["Versions"]
        if v["Key"].endswith(".zst")
    ]
    assert left == [encode_record(records[0]), encode_record(records[4])]


@contextmanager
def stand_in(reply):
    """A loopback server for what SeaweedFS cannot do. Yields its URL and the requests that it got."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            requests.append((self.command, self.path, self.headers.get("authorization", "")))
            body = reply(self.path).encode()
            self.send_response(200)
            self.send_header("content-length", len(body))
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_DELETE = do_POST = do_PUT = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_odd_keys_single_deletes_and_container_credentials(monkeypatch):
    def reply(path):
        if path == "/role":
            keys = {"AccessKeyId": "FROMROLE", "SecretAccessKey": "s", "Token": "t"}
            return json.dumps(keys | {"Expiration": "2099-01-01T00:00:00Z"})
        entry = "<Contents><Key>p/{}</Key><Size>1</Size><ETag>e</ETag></Contents>"
        return (
            f"<ListBucketResult>{entry.format('other//file')}{entry.format('a.jsonl.zst')}</ListBucketResult>"
        )

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("botocore.credentials.InstanceMetadataProvider", None)  # It must not even be made.
    with stand_in(reply) as (url, requests):
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{url}/role")
        store = open_store("s3://b/p")
        (segment,) = store.segments()
        store.delete(segment)
    assert [request[:2] for request in requests[2:]] == [
        ("DELETE", "/b/p/a.jsonl.zst"),
        ("DELETE", "/b/p/a.manifest.json"),
    ]
    assert all("FROMROLE" in authorization for _, _, authorization in requests[1:])


@pytest.mark.parametrize("role", ["web identity", "instance"])
def test_a_role_is_fetched_from_the_address_that_was_given(tmp_path, monkeypatch, role):
    keys = {"AccessKeyId": "FROMROLE", "SecretAccessKey": "s", "Expiration": "2099-01-01T00:00:00Z"}

    def reply(path):
        if path.startswith("/latest/"):
            return json.dumps(keys | {"Token": "t"}) if path.endswith("/name") else "name"
        fields = "".join(
            f"<{name}>{value}</{name}>" for name, value in (keys | {"SessionToken": "t"}).items()
        )
        result = "AssumeRoleWithWebIdentityResult"
        return f"<R><{result}><Credentials>{fields}</Credentials></{result}></R>"

    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    (tmp_path / "token").write_text("a token")
    with stand_in(reply) as (url, requests):
        variables = {"METADATA_ENDPOINT": url}
        if role == "web identity":
            variables = {
                "WEB_IDENTITY_TOKEN_FILE": tmp_path / "token",
                "ROLE_ARN": "arn:aws:iam::1:role/tracetap",
            }
        for name, value in (variables | {"ENDPOINT_URL": url, "ENDPOINT_URL_STS": url}).items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        assert open_store("s3://b/p").segments() == []
    assert "FROMROLE" in requests[-1][2]


def test_erase_beside_a_sidecar_that_uploads(tmp_path, s3):
    url = s3.new_url()
    with (
        simulated_engine(tmp_path, "--speed", 1000) as engine,
        sidecar(tmp_path, engine, "--s3-url", url) as tap,
    ):
        for user in ("ann", "bob"):
            ask(tap, f"From {user}", user=user)
        at_rest(tap, 2)
        assert "Removed 1 record" in tracetap("erase", url, tap.out, "--user", "ann", "--yes").stderr
        tap.stop()
    assert [record["messages"][0]["content"] for record in stored_records(open_store(url))] == ["From bob"]


def test_the_backlog_is_counted_while_an_upload_hangs(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "test")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "test")
    release, registry = threading.Event(), CollectorRegistry()
    with stand_in(lambda _: release.wait() and "") as (url, requests):
        settings = RecorderSettings(out=tmp_path, s3_url="s3://b/p", s3_endpoint=url, s3_shutdown_seconds=0)
        write_segment(tmp_path, [make_record(0)])
        housekeeper = Housekeeper(settings, registry, RecorderLedger(lambda _: None))
        housekeeper.start()
        uploader = S3Uploader(settings, registry, housekeeper)
        wait_for(lambda: requests)
        for order in (1, 2):
            write_segment(tmp_path, [make_record(order)])
        wait_for(lambda: registry.get_sample_value("tracetap_s3_backlog_segments") == 3)
        assert registry.get_sample_value("tracetap_s3_oldest_waiting_seconds") > 0
        shutil.rmtree(tmp_path)
        housekeeper.close()
        uploader.close()
        release.set()
