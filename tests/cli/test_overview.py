import subprocess
import sys

import typer.main

from tests.support.processes import tracetap
from tracetap.main import build_app


def test_the_overview_gives_each_commands_own_purpose():
    page = " ".join(tracetap("--help").stdout.split())
    for name, command in typer.main.get_command(build_app()).commands.items():
        assert " ".join([name, *command.help.partition("\n\n")[0].split()]) in page


def test_the_overview_imports_no_command():
    command = [sys.executable, "-X", "importtime", "-m", "tracetap", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "tracetap.overview" in imports
    assert "tracetap.commands" not in imports
