"""Starting the proxy: what is refused, TLS, and a user's own mitmdump."""

import os
import socket
import subprocess

import pytest

from tests.support.processes import free_port, refusal
from tests.support.proxies import mitmdump_command, mitmdump_with_tap, tap_script, tls_sidecar
from tests.support.wire_engine import STREAM_HEAD, Client, answer, chunk, event
from tracetap_capture.settings import load_settings
from tracetap_record.errors import TracetapError


@pytest.mark.parametrize(
    ("typed", "root"),
    [
        ("http://localhost:8000/v1", "http://localhost:8000"),
        ("http://localhost:8000/v1/chat/completions/", "http://localhost:8000"),
        ("HTTP://v1/team/v1/", "http://v1/team"),
        ("https://localhost/v1beta", "https://localhost/v1beta"),
    ],
)
def test_the_upstream_may_be_typed_as_an_sdks_base_url(typed, root):
    assert load_settings(upstream=typed).upstream == root


@pytest.mark.parametrize("typed", ["http://ann:hunter2@localhost", "http://localhost/?key=hunter2"])
def test_an_upstream_with_a_secret_is_refused_without_quoting_it(typed):
    with pytest.raises(TracetapError, match="no password or query") as refused:
        load_settings(upstream=typed)
    assert "hunter2" not in str(refused.value)


def refused_start(tmp_path, *flags):
    usual = ["--upstream", f"http://127.0.0.1:{free_port()}", "--listen", f"127.0.0.1:{free_port()}"]
    return refusal("run", *usual, "--admin", f"127.0.0.1:{free_port()}", "--out", tmp_path, *flags)


def test_a_busy_port_stops_the_start(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        line = refused_start(tmp_path, "--listen", address)
    assert f"Cannot listen on {address}: Address already in use" in line


def test_a_proxy_in_front_of_itself_is_refused(tmp_path):
    port = free_port()
    line = refused_start(tmp_path, "--listen", f"127.0.0.1:{port}", "--upstream", f"http://localhost:{port}")
    assert "own address" in line


@pytest.mark.parametrize(
    ("flags", "named"),
    [(["--grace-seconds", "soon"], "grace_seconds"), (["--tls-cert", __file__], "tls_cert")],
)
def test_a_bad_setting_stops_the_start(tmp_path, flags, named):
    assert named in refused_start(tmp_path, *flags)


def test_tls_offers_only_http1_and_sends_nothing_to_an_upstream_with_the_wrong_name(tmp_path):
    with tls_sidecar(tmp_path, engine_name="other.invalid") as (engine, proxy, trust):
        trust.set_alpn_protocols(["h2", "http/1.1"])
        with Client(proxy.url) as plain, pytest.raises(ConnectionError):
            plain.ask(engine.expect())
        with Client(proxy.url, trust) as client:
            assert client.sock.selected_alpn_protocol() == "http/1.1"
            for call in (engine.expect(), engine.expect()):
                got = client.ask(call)
                assert (got.status, call.runs) == (502, 0)
                got.read()
        assert len(proxy.stop()) == 2
    assert "certificate verify failed" in proxy.log.read_text()
    assert "bug" not in proxy.log.read_text()


def test_mitmdump_seals_its_records_at_exit_with_the_streams_that_it_cut(engine, tmp_path):
    with mitmdump_with_tap(tmp_path, engine.url) as proxy, Client(proxy.url) as client:
        assert client.ask(engine.expect()).read() == answer()
        got = client.ask(engine.expect(STREAM_HEAD + chunk(event("So far"))))
        assert got.read(len(event("So far"))) == event("So far")
        records = proxy.stop()
    assert [record["completion"]["content"] for record in records] == ["Hi", "So far"]
    assert not list(proxy.out.rglob("*.open"))


def test_a_bad_setting_stops_mitmdump(engine, tmp_path):
    command = mitmdump_command(tmp_path, engine.url, free_port(), "-s", tap_script())
    env = os.environ | {"TRACETAP_CONTENT": "all"}
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert "TRACETAP_CONTENT" in result.stderr
