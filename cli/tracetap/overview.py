"""The page of `tracetap --help`. It imports no command, because importing them all takes most of a second."""

import ast
import shutil
import textwrap
from pathlib import Path

SUMMARY = "The flight recorder for LLM serving. Start with: tracetap demo"
_INDENT = 14


def overview(commands: dict[str, tuple[str, ...]]) -> str:
    width = min(max(shutil.get_terminal_size().columns, 40), 120)
    lines = ["Usage: tracetap COMMAND [ARGS]...", "", SUMMARY]
    for group, names in commands.items():
        lines += ["", f"{group}:"]
        for name in names:
            start = f"  {name}".ljust(_INDENT)
            lines.append(
                textwrap.fill(_purpose(name), width, initial_indent=start, subsequent_indent=" " * _INDENT)
            )
    return "\n".join([*lines, "", "See a command's options with: tracetap COMMAND --help. Also: --version."])


def _purpose(name: str) -> str:
    """The first paragraph of the command's docstring, or of its module's for a group of commands."""
    module = ast.parse((Path(__file__).with_name("commands") / f"{name}.py").read_bytes())
    functions = (node for node in module.body if isinstance(node, ast.FunctionDef) and node.name == name)
    return (ast.get_docstring(next(functions, module)) or "").partition("\n\n")[0]
