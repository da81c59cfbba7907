import re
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


def test_help_groups_the_settings_and_spells_out_long_names(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    page = tracetap("run", "-h").stdout
    assert "--upstream-connect-seconds TIME" in page.partition("\nProxy:\n")[2]
    assert not [word for word in ("<bool>", "<int", "<float", "…") if word in page]


def test_no_help_shows_a_python_type_or_braces():
    commands = typer.main.get_command(build_app()).commands
    pages = {
        name: command.get_help(typer.Context(command, info_name=name))
        for name, command in (commands | commands["hub"].commands).items()
    }
    assert pages["sql"].startswith("Usage: sql [OPTIONS] QUERY SOURCE...\n")
    assert pages["replay"].startswith("Usage: replay [OPTIONS] [SOURCE...]\n")
    assert not re.findall(r"<(?:str|int|float|bool|list|path)\S*|Usage:.*\{", "".join(pages.values()), re.I)


def test_a_group_without_a_command_lists_its_commands():
    done = subprocess.run(
        [sys.executable, "-m", "tracetap", "hub"], capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (2, "")
    assert "\n  reindex " in done.stdout
