import shlex

from tests.support.processes import refusal, tracetap
from tracetap_store.data import read


def test_the_demo_shows_scrubbed_traffic_and_its_advice_works(tmp_path):
    shown = tracetap("demo", "--requests", 10, cwd=tmp_path).stdout
    records = list(read(str(tmp_path / "demo-captures")))
    assert not (tmp_path / "captures").exists()  # That is where `run` writes.
    assert len(records) == 10
    assert {record["scenario"] for record in records} == {"chat", "code", "tool_call"}
    assert all("simulated_engine" in record["flags"] for record in records)
    assert any(len(record["messages"]) > 2 and record["server_metrics"]["cache_hit"] for record in records)
    for text in (shown, str(records)):
        assert all(f"<{kind}_" in text for kind in ("EMAIL", "PHONE", "CARD", "KEY"))
        assert not any(raw in text for raw in ("@example.com", "4111 1111", "sk-proj-", "1380013800"))
    advice = [shlex.split(line)[1:] for line in shown.splitlines() if line.startswith("  tracetap ")]
    assert len(advice) == 6
    for command in advice[1:-1]:  # The first serves until it is stopped, and the last needs an engine.
        tracetap(*command, cwd=tmp_path)


def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    assert "file/captures" in refusal("demo", "--out", tmp_path / "file/captures")
