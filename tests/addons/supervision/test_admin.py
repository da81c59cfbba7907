import socket
import subprocess
from contextlib import ExitStack

import httpx
import pytest

from tests.support.accounts import ask, at_rest
from tests.support.processes import answers, free_port, refusal
from tests.support.servers import sidecar
from tests.support.tools import program
from tracetap_addons.admin import MAX_CONNECTIONS


@pytest.fixture(scope="module")
def tap(tmp_path_factory, engine):
    with sidecar(tmp_path_factory.mktemp("admin"), engine) as tap:
        yield tap


def connect(tap):
    return socket.create_connection(("127.0.0.1", httpx.URL(tap.admin).port), timeout=60)


@pytest.mark.parametrize(
    ("request_bytes", "status"),
    [
        (b"GET /healthz HTTP/1.0\r\n\r\n", b"200"),
        (b"GET /readyz?verbose HTTP/1.1\nHost: x\n\n", b"200"),
        (b"POST /metrics HTTP/1.1\r\n\r\n", b"405"),
        (b"GET /v1/models HTTP/1.1\r\n\r\n", b"404"),
        (b"\r\n\r\n", b"404"),
        (b"\xff\x00\n\n", b"404"),
    ],
)
def test_each_request_gets_one_answer_and_a_close(tap, request_bytes, status):
    with connect(tap) as connection:
        for byte in request_bytes:
            connection.sendall(bytes([byte]))
        assert connection.makefile("rb").read().split()[1] == status


def test_idle_connections_do_not_lock_out_a_probe(tap):
    with ExitStack() as stack:
        for _ in range(MAX_CONNECTIONS + 20):
            stack.enter_context(connect(tap))
        assert answers(f"{tap.admin}/healthz")


def test_the_metrics_of_both_processes_make_one_valid_page(tap):
    ask(tap, stream=True, max_tokens=5, ignore_eos=True)
    at_rest(tap, 1)
    assert tap.metric("tracetap_prefill_seconds_count", model="m") == 1
    assert tap.metric("tracetap_completion_tokens_total", model="m") == 5
    page = httpx.get(f"{tap.admin}/metrics").content
    check = subprocess.run(
        [program("promtool", "deploy"), "check", "metrics"], input=page, capture_output=True
    )
    assert check.returncode == 0, check.stderr


def test_a_start_that_cannot_work_is_refused_in_one_line(tmp_path, tap, engine):
    def why(*flags, env=None):
        ports = ["--listen", f"127.0.0.1:{free_port()}", "--admin", f"127.0.0.1:{free_port()}"]
        return refusal("run", "--upstream", engine, *ports, "--out", tmp_path / "out", *flags, env=env)

    busy = tap.admin.removeprefix("http://")
    assert f"admin port {busy}" in why("--admin", busy)
    assert "should be a URL" in why(env={"OTEL_EXPORTER_OTLP_ENDPOINT": "127.0.0.1:4318"})
    assert "--s3-url" in why("--out", "s3://bucket/captures")
    assert "missing.txt" in why(
        "--scrub-terms-file", tmp_path / "missing.txt"
    )  # Only the recorder finds this.
