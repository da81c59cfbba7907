import re
import shlex

import pytest
import typer.main

import tracetap
from tests.docs.reference import leaf_commands, pages
from tests.support.tools import ROOT
from tracetap.main import build_app

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_reference_pages_are_current():
    stale = [path.name for path, text in pages() if path.read_text() != text]
    assert not stale, "run: ./run.sh python -m tests.docs.reference"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_every_command_line_in_the_docs_uses_flags_that_exist():
    root = typer.main.get_command(build_app())
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", " ")
    lines = re.findall(
        r"^(?:\$ )?(?:\./run\.sh (?:--extra \w+ )?)?tracetap ([a-z]+ [^|>\n]*)", text, re.MULTILINE
    )
    assert len(lines) > 20
    for line in lines:
        command, words = root, re.sub(r"'[^']*'?|\"[^\"]*\"?|#.*", "X", line)
        for word in shlex.split(words):
            command = getattr(command, "commands", {}).get(word, command)
            if word.startswith("--"):
                flags = {flag for one in command.params for flag in (*one.opts, *one.secondary_opts)}
                assert word.partition("=")[0] in flags | {"--help"}, line


def test_every_option_has_a_help_text():
    root = typer.main.get_command(build_app())
    shown = [
        (f"{name} {one.opts[0]}", one)
        for name, command in leaf_commands("tracetap", root)
        for one in command.params
        if not getattr(one, "hidden", False)
    ]
    assert len(shown) > 100
    assert [name for name, one in shown if not one.help] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


def test_every_public_name_loads_and_is_documented():
    page = (ROOT / "docs/python.md").read_text()
    for name in tracetap.__all__:
        assert getattr(tracetap, name)
        assert f"`tracetap.{name}" in page
