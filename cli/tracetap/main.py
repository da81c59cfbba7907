"""The `tracetap` command."""

import atexit
import gc
import importlib
import io
import os
import re
import sys
from typing import Any

import typer
from typer.core import TyperCommand

from tracetap.overview import SUMMARY, overview
from tracetap_record.errors import TracetapError, needs_extra
from tracetap_store.access import keep_new_files_private

# Each command is the function (or Typer group) of its own name in `tracetap.commands.<name>`.
COMMANDS = {
    "Capture": ("demo", "run", "doctor", "engine"),
    "Watch": ("ui", "tail", "top", "explain", "usage", "sql"),
    "Protect and check": ("scrub", "erase", "hash", "validate", "schema"),
    "Share": ("hub",),
    "Measure": ("replay", "stress", "compare", "report", "suite"),
    "Ask what if": ("calibrate", "size", "simulate", "cache", "plan", "synth"),
}
_DATA_LIBRARIES = ("jinja2", "jsonschema_rs", "matplotlib", "numpy", "pyarrow", "scipy")
# These spend half their time on imports, during which Python would look for garbage about a hundred times.
_QUICK_COMMANDS = ("tail", "top", "explain", "usage", "sql", "report")
_QUICK_GC_THRESHOLD = 200_000


class _GroupedHelp(TyperCommand):
    """A command whose help lists each option under the heading in its `rich_help_panel`.

    It also leaves out the Python types and the braces that Typer puts around arguments.
    """

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        names = {
            one.metavar or str(one.name).upper(): one.required
            for one in self.params
            if one.param_type_name == "argument"
        }
        return ["[OPTIONS]", *(name if names[name] or name[0] == "[" else f"[{name}]" for name in names)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if line := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", "") or f"{parameter.param_type_name.title()}s"
                name = re.sub(r" <\S+>$", " TEXT" * line[0].startswith("-"), line[0])
                groups.setdefault(heading, []).append((name, line[1]))
        for heading, lines in groups.items():
            with formatter.section(heading):
                formatter.write_dl(lines)


def build_app(only: str | None = None) -> typer.Typer:
    """Import only the named command, if it exists, so that it starts quickly and stays small."""
    app = typer.Typer(
        callback=lambda: None,
        help=SUMMARY,
        add_completion=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        pretty_exceptions_enable=False,
        rich_markup_mode=None,  # Rich's tables cut long option names short in a terminal of 80 columns.
    )
    names = [name for group in COMMANDS.values() for name in group]
    for name in [only] if only in names else names:
        command = getattr(importlib.import_module(f"tracetap.commands.{name}"), name)
        if isinstance(command, typer.Typer):
            for subcommand in command.registered_commands:
                subcommand.cls = _GroupedHelp
            app.add_typer(command, name=name)
        else:
            app.command(name, cls=_GroupedHelp)(command)
    return app


def _run(first_argument: str | None) -> object:
    """Returns the exit status, if the command gives one."""
    if first_argument in (None, "--help", "-h"):
        print(overview(COMMANDS), flush=True)
        return 0 if first_argument else 2
    if first_argument == "--version":
        from importlib.metadata import version

        print(f"tracetap {version('tracetap')}")
        return 0
    if first_argument in _QUICK_COMMANDS:
        gc.set_threshold(_QUICK_GC_THRESHOLD)
        atexit.register(gc.freeze)  # It would also look several times on the way out.
    command = typer.main.get_command(build_app(first_argument))
    return command(standalone_mode=False, prog_name="tracetap")


def main() -> None:
    keep_new_files_private()
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # Searching every package for them is slow.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The locale may lack some of the characters that are printed.
        sys.stdout.reconfigure(errors="replace")
    try:
        status = _run(sys.argv[1] if sys.argv[1:] else None)
    except TracetapError as error:
        _fail(str(error), 1)
    except ModuleNotFoundError as error:
        if error.name not in _DATA_LIBRARIES:
            raise
        _fail(needs_extra("data", error.name), 1)
    except typer.TyperException as error:
        if (message := error.format_message()).startswith("Usage:"):  # A group was given no command.
            print(message)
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
    from tracetap.output import remark  # Rich is slow to import.

    remark(f"tracetap: {message}", "red")
    sys.exit(status)
