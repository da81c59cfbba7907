"""The reference pages, made from the code. Rewrite them with: ./run.sh python -m tests.docs.reference"""

import json
from collections import Counter, defaultdict

import typer.main

from tests.support.tools import ROOT
from tracetap.flags.settings import default_text, has_flag
from tracetap.main import COMMANDS, build_app
from tracetap_capture.settings import SECTIONS, Settings
from tracetap_record.columns import FIGURES, stored_fields
from tracetap_record.schema import json_schema

MARK = "<!-- From here on, written by tests/docs/reference.py. -->\n"
SCHEMA = json_schema()
GROUPS = {  # Options that commands take together.
    "sources": ("SOURCE...", "--hub", "--config"),
    "selection": ("--since", "--until", "--where", "--trace-id", "--session", "--user", "--key"),
    "reports": ("--json", "--html", "--figures"),
    "limits": ("--slots", "--token-budget", "--kv-tokens"),
    "sending": ("--target", "--model", "--timeout", "--force-lengths", "--completions", "--repeat"),
}


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    return "".join(
        "| " + " | ".join(" ".join(c.split()).replace("|", "\\|") for c in line) + " |\n" for line in lines
    )


def code(text):
    return f"`{text}`" if text else ""


def settings_page():
    for section in SECTIONS:
        rows = [
            [
                code(name) + ("" if has_flag(field) else " (no flag)"),
                code(default_text(field)),
                field.description,
            ]
            for name, field in section.model_fields.items()
        ]
        yield f"\n## {section.__doc__}\n\n" + table(["setting", "default", "meaning"], rows)


def resolve(node):
    node = node.get("anyOf", [node])[0]
    return resolve(SCHEMA["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node


def object_in(node):
    """The object that a field holds, alone or in a list."""
    inner = (resolve(one.get("items", one)) for one in map(resolve, node.get("anyOf", [node])))
    return next((one for one in inner if "properties" in one), None)


def type_text(node, paths):
    if len(choices := [one for one in node.get("anyOf", ()) if one.get("type") != "null"]) > 1:
        return " or ".join(type_text(one, paths) for one in choices)
    node = resolve(node)
    if "enum" in node:
        return ", ".join(map(code, node["enum"]))
    if node["type"] == "array":
        return f"list of {type_text(node['items'], paths)}"
    return f"[object](#{paths[node['title']].replace('.', '')})" if "properties" in node else node["type"]


def record_section(node, path, paths):
    """Each object is described once, under the first path that holds it, which `paths` remembers."""
    fields = defaultdict(list)  # Fields of one type whose names say what they are share a row.
    children = []
    for field, one in node["properties"].items():
        if (child := object_in(one)) and child["title"] not in paths:
            paths[child["title"]] = f"{path}.{field}".lstrip(".")
            children.append(child)
            if resolve(one) is child and "description" not in one:
                continue  # Its heading says all that a row would.
        required = " (required)" * (field in node.get("required", ()))
        fields[type_text(one, paths), one.get("description", "")].append(code(field) + required)
    yield f"\n### {path}\n\n{node['description']}\n\n" if path else "\n## Fields\n\n"
    yield table(["field", "type", "meaning"], [[", ".join(names), *rest] for rest, names in fields.items()])
    for child in children:
        yield from record_section(child, paths[child["title"]], paths)


def record_page():
    return record_section(SCHEMA, "", {"Choice": "completion"})


def querying_page():
    figures = [[code(name), figure.meaning] for name, figure in FIGURES.items()]
    figures.append([code("has_error"), "Whether the record has an `error`."])
    yield "\n## Figures\n\n" + table(["column", "meaning"], figures)
    columns = defaultdict(list)
    for field in stored_fields():
        parent, _, last = field.path.rpartition(".")
        columns[parent].append(code(field.name) + f" ({last})" * (not field.name.endswith(last)))
    rows = [[code(parent) or "top level", ", ".join(names)] for parent, names in columns.items()]
    yield "\n## Fields\n\nEach is described in [the record](record.md).\n\n"
    yield table(["part of the record", "columns"], rows)


def leaf_commands(name, command):
    for sub, one in getattr(command, "commands", {}).items():
        yield from leaf_commands(f"{name} {sub}", one)
    if not hasattr(command, "commands"):
        yield name, command


def option_line(one):
    is_option = one.opts[0].startswith("-")
    value = "" if getattr(one, "is_flag", False) else one.metavar or one.name.upper()
    spelling = f"{'/'.join(one.opts + one.secondary_opts)} {value}".strip() if is_option else value
    default = one.show_default if isinstance(one.show_default, str) else one.default
    note = " (required)" if one.required and is_option else f" (default {code(default)})" if default else ""
    return f"- {code(spelling)}{note}: {' '.join((one.help or '').split())}\n"


def options_of(name, command):
    """Each option's line. The settings of `run` and `doctor` have a page of their own."""
    settings = Settings.model_fields.keys() if name in ("run", "doctor") else set()
    settings -= {"admin"} if name == "doctor" else set()  # There it names another sidecar.
    shown = (one for one in command.params if not getattr(one, "hidden", False) and one.name not in settings)
    return {one.opts[0] if one.opts[0].startswith("-") else one.metavar: option_line(one) for one in shown}


def shared_line(flags):
    """Name the shared options that a command takes, by their group where it takes the whole group."""
    whole = [group for group, members in GROUPS.items() if set(members) <= set(flags)]
    grouped = {flag for group in whole for flag in GROUPS[group]}
    names = [f"*{group}*" for group in whole] + [code(flag) for flag in flags if flag not in grouped]
    return f"- Also {', '.join(names)}.\n" if names else ""


def commands_page():
    app = typer.main.get_command(build_app())
    groups = {
        group: dict(leaf for name in names for leaf in leaf_commands(name, app.commands[name]))
        for group, names in COMMANDS.items()
    }
    options = {name: options_of(name, one) for group in groups.values() for name, one in group.items()}
    uses = Counter(option for each in options.values() for option in each.items())
    grouped = {flag for flags in GROUPS.values() for flag in flags}
    shared = {}  # An option that several commands define in the same way is described once.
    for (flag, line), count in uses.most_common():
        if count >= (2 if flag in grouped else 3) and flag not in shared:
            shared[flag] = line
    yield "\n## Shared options\n"
    for group, flags in GROUPS.items():
        yield f"\n### {group.capitalize()}\n\n" + "".join(shared[flag] for flag in flags)
    yield "\n### Others\n\n" + "".join(shared[flag] for flag in sorted(shared.keys() - grouped))
    for group, commands in groups.items():
        yield f"\n## {group}\n"
        for name, command in commands.items():
            paragraphs = (" ".join(paragraph.split()) for paragraph in command.help.split("\n\n"))
            words = " ".join(one for one in paragraphs if not one.startswith("Example:"))
            common = [flag for flag, line in options[name].items() if shared.get(flag) == line]
            own = "".join(line for flag, line in options[name].items() if flag not in common)
            yield f"\n### tracetap {name}\n\n{words}\n\n{own}{shared_line(common)}".rstrip() + "\n"


def pages():
    """Each generated file, with what it should hold."""
    yield ROOT / "docs/record.schema.json", json.dumps(SCHEMA, indent=2) + "\n"
    made = {
        "settings": settings_page,
        "record": record_page,
        "commands": commands_page,
        "querying": querying_page,
    }
    for name, page in made.items():
        path = ROOT / f"docs/{name}.md"
        yield path, path.read_text().partition(MARK)[0] + MARK + "".join(page())


if __name__ == "__main__":
    for path, text in pages():
        path.write_text(text)
