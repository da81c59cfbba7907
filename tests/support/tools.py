"""Real components and public data: found, or the test is skipped and says why."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TOOLS = Path(os.environ.get("TEST_TOOLS") or Path.home() / ".cache/tracetap-tools")


def missing(what, installer):
    """Skip for want of a real component. In CI that is a failure."""
    message = f"{what} is not installed: run .ci/install/{installer}.sh"
    (pytest.fail if os.environ.get("CI") else pytest.skip)(message)


def program(name, installer):
    """The path of a program that `.ci/install/<installer>.sh` provides."""
    path = os.pathsep.join([str(TOOLS / installer / "bin"), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or missing(name, installer)


def shared(name):
    """A file of the public data that is kept beside the project, such as `data/azure2023_conv.csv.zst`."""
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the public data ../shared/{name} is absent")
    return path
