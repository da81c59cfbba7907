"""Who gets the pages, and what bad addresses get."""

import csv
import html
import io
import re
import shlex
import socket

import httpx
import orjson
import pytest

from tests.support.browser import web_app
from tests.support.processes import free_port, refusal, tracetap
from tests.support.records import make_record
from tests.support.segments import write_segment
from tests.web.traffic import HOSTILE, write_traffic
from tracetap_record.keys import load_keys
from tracetap_web import view
from tracetap_web.access import Access
from tracetap_web.app import create_app
from tracetap_web.site import Site

TOKEN = "a token for the tests"
SCREENS = ("/", "/timeline", "/requests", "/sessions", "/usage", "/cache")


def client_of(folder, access=None):
    return create_app(Site([str(folder)], folder / "hub", load_keys), access or Access()).test_client()


def get(client, path, **query):
    while (response := client.get(path, query_string=query or None)).status_code == 202:
        pass
    return response


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_traffic(folder := tmp_path_factory.mktemp("traffic"))
    return folder


@pytest.fixture(scope="module")
def client(folder):
    return client_of(folder)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "127.0.0.1:9000"}, 200),
        ({"Host": "[::1]:8802"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "127.0.0.1.rebound.example"}, 403),
        ({"Origin": "http://localhost"}, 200),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"}, 403),
        ({"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}, 200),
    ],
)
def test_host_and_origin(client, headers, status):
    response = client.get("/theme.css", headers=headers)
    assert response.status_code == status
    assert "default-src 'none'" in response.headers["Content-Security-Policy"]
    assert "unsafe" not in response.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("host", "status"),
    [("192.0.2.7:8802", 200), ("[2001:db8::7]", 200), ("rebound.example", 403), ("192.0.2.7.example", 403)],
)
def test_a_token_admits_ip_addresses_but_no_unknown_name(folder, client, host, status):
    assert client_of(folder, Access(TOKEN)).get("/theme.css", headers={"Host": host}).status_code == status
    assert client.get("/theme.css", headers={"Host": host}).status_code == 403


def test_every_route_with_data_needs_the_token(folder):
    client = client_of(folder, Access(TOKEN))
    routes = [rule for rule in client.application.url_map.iter_rules() if not rule.arguments]
    statuses = {
        r.rule: client.open(r.rule, method=min(r.methods)).status_code for r in routes if "GET" in r.methods
    }
    assert {path for path, status in statuses.items() if status != 401} == {"/healthz", "/theme.css"}
    assert client.post("/hash-key").status_code == 401
    assert client.post("/sign-in", data={"token": "wrong é"}).status_code == 401
    assert client.post("/sign-in", data={"token": TOKEN, "next": "//other.example"}).location == "/"
    response = client.post("/sign-in", data={"token": f"{TOKEN}\n", "next": "/requests?page=2"})
    assert response.location == "/requests?page=2"
    assert "HttpOnly" in response.headers["Set-Cookie"]
    assert get(client, "/requests").status_code == 200


def test_the_command_needs_a_token_beyond_loopback_and_takes_it_from_the_environment(folder, tmp_path):
    assert "TRACETAP_UI_TOKEN" in refusal("ui", folder, "--listen", f":{free_port()}")
    with web_app(
        tmp_path, "ui", folder, "--allow-host", "https://Tap.example:8802/", env={"TRACETAP_UI_TOKEN": TOKEN}
    ) as url:
        signed = {"Authorization": f"Bearer {TOKEN}"}
        assert httpx.get(f"{url}/plotly.js").status_code == 401
        for host in ("tap.example", socket.gethostname()):
            assert httpx.get(f"{url}/theme.css", headers={"Host": host}).status_code == 200
        assert httpx.get(f"{url}/plotly.js", headers=signed | {"Host": "other.example"}).status_code == 403
        assert httpx.get(f"{url}/healthz", headers={"Host": "pod.example"}).status_code == 200


@pytest.mark.parametrize(
    ("path", "query", "message"),
    [
        ("/requests", {"where": "1; DROP TABLE requests"}, "Bad filter"),
        ("/requests", {"sort": "(SELECT 1)"}, "Cannot sort by"),
        ("/timeline", {"by": "read_text('x')"}, "Cannot group by"),
        ("/", {"since": "soon"}, "Cannot read the time"),
        ("/sessions", {"page": "nan"}, "should be a positive number"),
        ("/request", {"id": "' OR true --"}, "No request with the id"),
        ("/session", {"id": "nobody"}, "No session has this id"),
    ],
)
def test_a_bad_address_is_explained(client, path, query, message):
    response = get(client, path, **query)
    assert response.status_code == 400
    assert message in response.text


def test_the_download_and_the_shown_command_select_the_same_records(client):
    query = {"q": "QUESTION 1", "where": "ttft_ms < 1000 or false", "since": "2026-03-02 09:41:30"}
    downloaded = [orjson.loads(line) for line in get(client, "/records.jsonl", **query).data.splitlines()]
    assert [record["arrival_order"] for record in downloaded] == list(range(12, 20))
    command = html.unescape(
        re.search(">(tracetap simulate .*)<", get(client, "/part/export", **query).text)[1]
    )
    printed = tracetap("sql", "SELECT count(*) AS n FROM requests", *shlex.split(command)[2:-2], "--csv")
    assert printed.stdout.split() == ["n", "8"]


def test_usage_as_csv_keeps_a_label_from_being_a_formula(client):
    rows = list(csv.DictReader(io.StringIO(get(client, "/usage.csv", every="day").text)))
    requests = {row["team"]: row["requests"] for row in rows}
    assert (requests["search"], requests[f"'{HOSTILE} team"]) == ("60", "2")


def test_empty_and_bare_captures_say_what_to_do(tmp_path, monkeypatch):
    monkeypatch.setattr(view, "PROGRESS_AFTER_S", 0.001)
    client = client_of(tmp_path)
    assert all("No requests yet" in get(client, path).text for path in SCREENS)
    for order in range(10):
        write_segment(tmp_path, [make_record(order)])
    client = client_of(tmp_path)
    assert "Indexing segments" in client.get("/").text
    assert "tracetap doctor" in get(client, "/").text
    assert "only their arrivals are drawn" in get(client, "/timeline").text
    assert "holds no text" in get(client, "/request", id="req_00000001").text
    assert "x-session-id" in get(client, "/sessions").text
    assert "neither prefix.hashes nor cached_tokens" in get(client, "/cache").text
    assert "No request matches" in get(client, "/requests", since="1m").text
