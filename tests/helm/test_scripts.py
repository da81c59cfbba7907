"""The two scripts in the chart, against a real sidecar."""

import os
import subprocess
import sys

import httpx
import pytest

from tests.support.kubernetes import CHART, example, render
from tests.support.processes import free_port
from tests.support.servers import sidecar, simulated_engine


@pytest.fixture(scope="module")
def tap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scripts")
    with (
        simulated_engine(folder) as engine,
        sidecar(folder, engine, env={"TRACETAP_TAIL_TOKEN": "right"}) as tap,
    ):
        yield tap


def helm_test(admin, traffic, token):
    command = [
        sys.executable,
        CHART / "files/check.py",
        *(url.removeprefix("http://") for url in (admin, traffic)),
    ]
    return subprocess.run(command, env=os.environ | {"TAIL_TOKEN": token}, capture_output=True, text=True)


def test_the_helm_test_passes_and_can_fail(tap):
    passed = helm_test(tap.admin, tap.url, "right")
    assert (passed.returncode, passed.stdout.count("ok ")) == (0, 4), passed.stderr
    assert "FAILED" in helm_test(tap.admin, tap.url, "wrong").stderr
    assert "cannot reach" in helm_test(tap.admin, f"127.0.0.1:{free_port()}", "right").stderr


def test_the_engines_pre_stop_hook_waits_for_a_stream(tap):
    workload = render(*example("vllm"), "--set", "shutdown.delaySeconds=0")["StatefulSet/tap-tracetap"]
    (engine,) = workload["spec"]["template"]["spec"]["containers"]
    *bash, script = engine["lifecycle"]["preStop"]["exec"]["command"]
    script = "set -x\n" + script.replace("/8801", f"/{httpx.URL(tap.admin).port}")
    body = {"model": "m", "prompt": "Go on", "max_tokens": 100_000, "ignore_eos": True, "stream": True}
    with httpx.stream("POST", f"{tap.url}/v1/completions", json=body, timeout=60) as reply:
        assert reply.is_success
        hook = subprocess.Popen([*bash, script], stderr=subprocess.PIPE, text=True)
        for _ in range(5):
            assert "+ sleep 1\n" in hook.stderr  # reads the trace up to the next wait
    hook.communicate(timeout=60)
    assert hook.returncode == 0
