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
SHARED_BY = 3
DESCRIBED_UNDER = {"stress": "replay"}  # These commands have many options in common.
SELECTION = ("--since", "--until", "--where", "--trace-id", "--session", "--user", "--key")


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


def record_page():
    schema = json_schema()

    def resolve(node):
        node = node.get("anyOf", [node])[0]
        return resolve(schema["$defs"][node["$ref"].rpartition("/")[2]]) if "$ref" in node else node

    def kind(node):
        if len([one for one in node.get("anyOf", ()) if one.get("type") != "null"]) > 1:
            return " or ".join(kind(one) for one in node["anyOf"] if one.get("type") != "null")
        node = resolve(node)
        if "enum" in node:
            return ", ".join(map(code, node["enum"]))
        if node["type"] == "array":
            return f"list of {kind(node['items'])}"
        return f"[{node['title']}](#{node['title'].lower()})" if "properties" in node else node["type"]

    objects = {name: node for name, node in schema["$defs"].items() if "properties" in node}
    for name, node in ({"Fields": schema} | objects).items():
        inherited = objects["Choice"]["properties"] if name == "Completion" else {}
        fields = defaultdict(list)  # Fields of one type whose names say what they are share a row.
        for field, one in node["properties"].items():
            if field not in inherited:
                required = " (required)" * (field in node.get("required", ()))
                fields[kind(one), one.get("description", "")].append(code(field) + required)
        rows = [[", ".join(names), *rest] for rest, names in fields.items()]
        level = "##" if node is schema else "###"
        yield f"\n{level} {name}\n\n{node['description']}\n\n" + table(["field", "type", "meaning"], rows)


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


def commands_page():
    app = typer.main.get_command(build_app())
    groups = {
        group: dict(leaf for name in names for leaf in leaf_commands(name, app.commands[name]))
        for group, names in COMMANDS.items()
    }
    options = {name: options_of(name, one) for group in groups.values() for name, one in group.items()}
    uses = Counter(option for each in options.values() for option in each.items())
    shared = {}  # An option that several commands define in the same way is described once.
    for (flag, line), count in uses.most_common():
        if count >= SHARED_BY and flag not in shared:
            shared[flag] = line
    yield "\n## Selection\n\nCommands marked *selection* take these. See [querying](querying.md).\n\n"
    yield from (shared[flag] for flag in SELECTION)
    yield "\n## Shared options\n\n"
    yield from (line for flag, line in shared.items() if flag not in SELECTION)
    for group, commands in groups.items():
        yield f"\n## {group}\n"
        for name, command in commands.items():
            words = "\n\n".join(" ".join(paragraph.split()) for paragraph in command.help.split("\n\n"))
            common = [flag for flag, line in options[name].items() if shared.get(flag) == line]
            lines = {flag: line for flag, line in options[name].items() if flag not in common}
            if sibling := DESCRIBED_UNDER.get(name):
                same = [flag for flag, line in lines.items() if options[sibling].get(flag) == line]
                lines = {flag: line for flag, line in lines.items() if flag not in same}
                lines[sibling] = f"- As for `{sibling}`: {', '.join(map(code, same))}.\n"
            own = list(lines.values())
            has_selection = set(SELECTION) <= set(common)
            names = [code(flag) for flag in common if not (has_selection and flag in SELECTION)]
            if names or has_selection:
                own.append(f"- Shared: {', '.join(names + ['*selection*'] * has_selection)}.\n")
            yield f"\n### tracetap {name}\n\n{words}\n" + "\n" * bool(own) + "".join(own)


def pages():
    """Each generated file, with what it should hold."""
    yield ROOT / "docs/record.schema.json", json.dumps(json_schema(), indent=2) + "\n"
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
