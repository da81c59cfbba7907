"""The package as users get it: installed outside the checkout, without any extra."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support.tools import ROOT

UV = shutil.which("uv", path=f"{ROOT / '.uv/bin'}{os.pathsep}{os.environ['PATH']}")


def run(*command, cwd, check=True):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_base_install_runs_the_demo(tmp_path, origin):
    if origin == "wheel":
        run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=ROOT)
        (package,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        package = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this copy is not a git checkout")
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(
        UV,
        "pip",
        "install",
        "--python",
        "env",
        "--constraints",
        ROOT / "constraints.txt",
        package,
        cwd=tmp_path,
    )
    tracetap = tmp_path / "env/bin/tracetap"

    assert "Ask what if" in run(tracetap, "--help", cwd=tmp_path).stdout
    assert "<EMAIL_" in run(tracetap, "demo", "--requests", 2, cwd=tmp_path).stdout
    assert "2 records" in run(tracetap, "validate", "demo-captures", cwd=tmp_path).stdout
    count = "import tracetap; print(len(list(tracetap.read('demo-captures'))))"
    assert run(tmp_path / "env/bin/python", "-c", count, cwd=tmp_path).stdout == "2\n"
    refused = run(tracetap, "report", "demo-captures", "--html", "r.html", cwd=tmp_path, check=False)
    assert "pip install '.[data]'" in refused.stderr
    assert "[ui]" in run(tracetap, "ui", "demo-captures", cwd=tmp_path, check=False).stderr
