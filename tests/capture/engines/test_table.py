"""A new engine is one file and one line in the table."""

import ast

import pytest

from tests.support.tools import ROOT
from tracetap_capture.engines.table import ADAPTERS
from tracetap_capture.settings import Settings

ENGINES = ROOT / "capture/tracetap_capture/engines"
MODULES = {type(adapter).__module__ for adapter in ADAPTERS.values()}
# "simulated" is also a source and a kind of clock, and "ollama" also the name of an API dialect.
NAMES = {name for adapter in ADAPTERS.values() for name in (adapter.name, *adapter.aliases)}
OTHER_MEANINGS = {"simulated", "ollama"}


def engine_checks(source):
    """The lines that import one engine's adapter, or that compare or look up something by its name."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module in MODULES:
            yield node.lineno
        elif isinstance(node, ast.Compare | ast.MatchValue | ast.Subscript | ast.Dict | ast.Call):
            if isinstance(node, ast.Call) and not ast.unparse(node.func).endswith(("adapter_for", "with")):
                continue
            parts = filter(None, node.keys) if isinstance(node, ast.Dict) else [node]
            found = NAMES & {n.value for part in parts for n in ast.walk(part) if isinstance(n, ast.Constant)}
            text = ast.unparse(node).lower() if found else ""
            if found - OTHER_MEANINGS or (found and ("engine" in text or "adapter" in text)):
                yield node.lineno


def test_no_code_outside_an_adapter_tests_for_an_engines_name():
    own = {ENGINES / f"{module.rpartition('.')[2]}.py" for module in MODULES} | {ENGINES / "table.py"}
    sources = [path for path in ROOT.glob("[a-z]*/tracetap*/**/*.py") if path not in own]
    assert len(sources) > 100
    texts = {path: path.read_text() for path in sources}
    suspects = {path: text for path, text in texts.items() if any(name in text for name in NAMES | MODULES)}
    assert [f"{path}:{line}" for path, text in suspects.items() for line in engine_checks(text)] == []


@pytest.mark.parametrize(
    "source",
    [
        'if engine.name == "ollama": ...',
        'is_known = name in ("vllm", "sglang")',
        'writer = ADAPTERS["llama.cpp"]',
        'FLAGS = {"dynamo": 1}',
        "from tracetap_capture.engines.simulated import Simulated",
    ],
)
def test_the_check_finds_such_code(source):
    assert list(engine_checks(source))


def test_the_settings_accept_every_engine_in_the_table():
    for adapter in ADAPTERS.values():
        for name in (adapter.name.upper(), *adapter.aliases):
            assert Settings(upstream="http://127.0.0.1:1", engine=name).engine == adapter.name
