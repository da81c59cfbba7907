"""/tail and its followers, over real sockets."""

import socket
import threading
from contextlib import contextmanager, suppress
from itertools import islice

import httpx
import pytest

from tests.support.processes import free_port, wait_for
from tests.support.records import START_S, make_record
from tests.support.segments import write_segment
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters import live
from tracetap_record.errors import TracetapError
from tracetap_record.selection import Selection
from tracetap_store.data import read
from tracetap_store.follow import FollowNotice, follow
from tracetap_store.jsonl import encode_record
from tracetap_store.reader import open_requests
from tracetap_store.segment_format import instance_of


class Admin:
    """Hands connections to a LiveTail, as the sidecar's admin port does."""

    def __init__(self, listener, settings, instance):
        self.url, self.connections = f"http://127.0.0.1:{listener.getsockname()[1]}", []
        self.tail, self.is_up = live.LiveTail(settings, instance), True
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()

    def _accept(self, listener):
        with suppress(OSError):
            while connection := listener.accept()[0]:
                self.connections.append(connection)
                self.tail.serve(connection, connection.recv(65536)) if self.is_up else connection.close()

    def export(self, *orders, **fields):
        for order in orders:
            record = make_record(order, **fields)
            self.tail.export(record, encode_record(record))

    def cut(self):
        self.is_up = False
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


@contextmanager
def admin_port(folder, instance="test", **settings):
    with socket.create_server(("127.0.0.1", free_port())) as listener:
        admin = Admin(listener, RecorderSettings(out=folder, **settings), instance)
        yield admin
        admin.cut()
        listener.shutdown(socket.SHUT_RDWR)


def take(items, count):
    taken = islice((item for item in items if item is not None), count)
    return [item.text if isinstance(item, FollowNotice) else item["arrival_order"] for item in taken]


def test_a_viewer_resumes_where_it_was_and_hears_what_it_missed(tmp_path, monkeypatch):
    with admin_port(tmp_path) as admin:
        admin.export(0)
        items = follow([admin.url], from_start=False)
        assert take(items, 1) == [f"Following {admin.url}"]
        admin.export(1, model="a line separator \u2028 is no end of line")
        assert take(items, 1) == [1]
        admin.cut()
        assert "reconnecting" in take(items, 1)[0]
        monkeypatch.setattr(live, "RING_BYTES", 2 * len(encode_record(make_record(9))))
        admin.export(2, 3, 4, 5, 6)
        admin.is_up = True
        reconnected, missed, *records = take(items, 4)
        assert ("Reconnected" in reconnected, "Missed 3 records" in missed, records) == (True, True, [5, 6])

        admin.cut()
        admin.tail = live.LiveTail(RecorderSettings(out=tmp_path), "test")
        admin.export(7)
        admin.is_up = True
        _, restarted, record = take(items, 3)
        assert ("restarted" in restarted, record) == (True, 7)


def test_history_joins_the_disk_and_the_ring_without_gap_or_double(tmp_path):
    write_segment(tmp_path, [make_record(order) for order in range(4)])
    with admin_port(tmp_path, instance_of(next(tmp_path.rglob("*.zst")).name)) as admin:
        admin.export(2, 3, 4)
        assert [record["arrival_order"] for record in read(admin.url)] == [0, 1, 2, 3, 4]
        period = Selection(since=str(START_S + 1), until=str(START_S + 3))
        assert [record["arrival_order"] for record in open_requests(admin.url, period).records()] == [1, 2]


def test_a_viewer_that_reads_nothing_holds_nothing_up(tmp_path):
    with admin_port(tmp_path) as admin, httpx.stream("GET", f"{admin.url}/tail") as stalled:
        admin.export(*range(400), model="x" * 100_000)
        lines = stalled.iter_lines()
        assert wait_for(lambda: '"missed":' in (line := next(lines)) and '"missed":0' not in line)


@pytest.mark.parametrize(
    ("settings", "headers", "status"),
    [
        ({}, {}, 200),
        ({}, {"host": "localhost:8801"}, 200),
        ({}, {"host": "[::1]:8801"}, 200),
        ({}, {"origin": "http://127.0.0.1"}, 403),
        ({}, {"sec-fetch-site": "same-origin"}, 403),
        ({}, {"host": "rebound.example:8801"}, 403),
        ({"admin": "0.0.0.0:8801"}, {}, 403),
        ({"admin": "0.0.0.0:8801", "tail_token": "t0ken"}, {}, 401),
        ({"tail_token": "t0ken"}, {"authorization": "Bearer other"}, 401),
        (
            {"admin": "0.0.0.0:8801", "tail_token": "t0ken"},
            {"authorization": "Bearer t0ken", "host": "pod"},
            200,
        ),
    ],
)
def test_who_may_read(tmp_path, settings, headers, status):
    with admin_port(tmp_path, **settings) as admin:
        admin.export(0)
        answer = httpx.get(f"{admin.url}/tail?from_start=1&follow=0", headers=headers)
    assert (answer.status_code, "request_id" in answer.text) == (status, status == 200)
    assert "access-control-allow-origin" not in answer.headers


def test_the_token_comes_from_the_environment(tmp_path, monkeypatch):
    with admin_port(tmp_path, tail_token="t0ken") as admin:
        admin.export(0)
        with pytest.raises(TracetapError, match="TRACETAP_TAIL_TOKEN"):
            next(follow([admin.url], from_start=True, idle_s=60))
        monkeypatch.setenv("TRACETAP_TAIL_TOKEN", "t0ken")
        assert len(list(read(admin.url))) == 1


@pytest.mark.bad_records
def test_a_growing_file_is_followed_past_half_a_line_and_a_bad_one(tmp_path):
    path, line = tmp_path / "r.jsonl", encode_record(make_record(1))
    path.write_bytes(encode_record(make_record(0)) + line[:20])
    items = follow([str(path)], from_start=False)
    assert take(items, 1) == [f"Following {path}"]
    with path.open("ab") as file:
        file.write(line[20:] + b"nonsense\n" + encode_record(make_record(2)))
    first, fault, last = take(items, 3)
    assert (first, "line 3: not JSON" in fault, last) == (1, True, 2)


def test_a_viewer_ignores_proxy_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    with admin_port(tmp_path) as admin:
        admin.export(0)
        assert len(list(read(admin.url))) == 1


@pytest.mark.bad_records
def test_a_damaged_segment_in_a_sidecars_folder_costs_only_its_own_records(tmp_path):
    write_segment(tmp_path, [make_record(0)])
    [path] = tmp_path.rglob("*.zst")
    path.write_bytes(path.read_bytes()[:30])
    write_segment(tmp_path, [make_record(1)])
    with admin_port(tmp_path) as admin:
        requests = open_requests(admin.url)
        assert [record["arrival_order"] for record in requests.records()] == [1]
        [damage] = requests.missing.damage
    assert path.name in damage
