"""The `tracetap` command."""

import importlib
import io
import os
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer

from tracetap.output import remark
from tracetap_record.errors import TracetapError
from tracetap_store.access import keep_new_files_private

# Each command is the function (or Typer group) of its own name in `tracetap.commands.<name>`.
COMMANDS = {
    "Capture": ("demo", "run", "doctor", "engine"),
    "Watch": ("tail", "top", "explain", "sql"),
    "Protect and check": ("scrub", "erase", "hash", "validate", "schema"),
    "Share": ("hub",),
    "Measure": ("replay", "stress", "compare", "report", "suite"),
    "Ask what if": ("calibrate", "size", "simulate", "cache", "plan", "synth"),
}


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tracetap {version('tracetap')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """The flight recorder for LLM serving. Start with: tracetap demo"""


def build_app(only: str | None = None) -> typer.Typer:
    """Load one command, so that the sidecar carries none of the toolkit; or all, for the help page."""
    app = typer.Typer(
        callback=_root, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
    )
    panels = {name: panel for panel, names in COMMANDS.items() for name in names}
    for name in [only] if only in panels else panels:
        command = getattr(importlib.import_module(f"tracetap.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panels[name])
        else:
            app.command(name, rich_help_panel=panels[name])(command)
    return app


def _tidy_help(command: Any) -> None:
    """Typer would show `<bool>` after each flag that takes no value."""
    for parameter in command.get_params(typer.Context(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _tidy_help(subcommand)


def main() -> None:
    keep_new_files_private()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # For a locale that lacks our characters, or the users'.
    try:
        command = typer.main.get_command(build_app(sys.argv[1] if sys.argv[1:] else None))
        _tidy_help(command)
        status = command(standalone_mode=False, prog_name="tracetap")
    except TracetapError as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        if not (message := error.format_message()):  # no arguments: the help page has been printed
            sys.exit(error.exit_code)
        path = context.command_path if (context := getattr(error, "ctx", None)) else "tracetap"
        stop = "" if message.endswith((".", "?")) else "."
        _fail(f"{message}{stop} See: {path} --help", error.exit_code)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    else:
        sys.exit(status if isinstance(status, int) else 0)


def _fail(message: str, status: int) -> None:
    remark(f"tracetap: {message}", "red")
    sys.exit(status)
