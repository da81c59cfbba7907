"""The package as users get it: installed outside the checkout."""

import os
import shutil
import subprocess
import sys

import httpx
import pytest

from tests.support.processes import free_port, running, wait_for
from tests.support.tools import ROOT

UV = shutil.which("uv", path=f"{ROOT / '.uv/bin'}{os.pathsep}{os.environ['PATH']}")


def run(*command, cwd, check=True):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr
    return result


def install(folder, origin, extras=""):
    if origin == "wheel":
        run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)
        (wheel,) = folder.glob("*.whl")
        url = wheel.as_uri()
    elif (ROOT / ".git").exists():
        url = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    run(UV, "venv", "--python", sys.executable, "env", cwd=folder)
    package, pins = f"tracetap{extras} @ {url}", ROOT / "constraints.txt"
    run(UV, "pip", "install", "--python", "env", "--constraints", pins, package, cwd=folder)
    return folder / "env/bin/tracetap"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_base_install_runs_the_demo(tmp_path, origin):
    tracetap = install(tmp_path, origin)

    assert "Ask what if" in run(tracetap, "--help", cwd=tmp_path).stdout
    assert "<EMAIL_" in run(tracetap, "demo", "--requests", 2, cwd=tmp_path).stdout
    assert "2 records" in run(tracetap, "validate", "demo-captures", cwd=tmp_path).stdout
    count = "import tracetap; print(len(list(tracetap.read('demo-captures'))))"
    assert run(tmp_path / "env/bin/python", "-c", count, cwd=tmp_path).stdout == "2\n"
    refused = run(tracetap, "report", "demo-captures", "--html", "r.html", cwd=tmp_path, check=False)
    assert "pip install '.[data]'" in refused.stderr
    assert "[ui]" in run(tracetap, "ui", "demo-captures", cwd=tmp_path, check=False).stderr
    refused = run(tracetap, "simulate", "demo-captures", cwd=tmp_path, check=False)
    assert refused.stderr.startswith("tracetap: This needs numpy, from the 'data' extra.")
    assert "[ui]" in run(tracetap, "demo", "--ui", cwd=tmp_path, check=False).stderr


@pytest.mark.full
def test_the_ui_extra_is_enough_for_the_demo_and_every_screen(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    command = [install(tmp_path, "wheel", "[ui]"), "demo", "--ui", "--out", tmp_path, "--listen", address]
    with running(command, tmp_path / "ui.log", f"http://{address}/requests"):
        for screen in ("", "timeline", "requests", "sessions", "usage", "cache"):
            url = f"http://{address}/{screen}"
            wait_for(lambda url=url: httpx.get(url, timeout=60).raise_for_status().status_code == 200, url)
