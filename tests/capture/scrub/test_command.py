import json

import pytest

from tests.support.processes import refusal, tracetap
from tests.support.scrubbing import kinds_only


def test_text_passes_from_stdin_to_stdout_with_the_configs_rules(tmp_path):
    (config := tmp_path / "tracetap.yaml").write_text(
        "upstream: http://127.0.0.1:1\nscrub_patterns: {badge: 'B-\\d+'}\nscrub_terms: [falcon]\n"
    )
    result = tracetap("scrub", "--config", config, input="Falcon, B-77\n\n写信给ann@example.com")
    assert kinds_only(result.stdout) == "<TERM>, <BADGE>\n\n写信给<EMAIL>"


def test_jsonl_gives_a_line_for_each_string():
    texts = ["", "a\u2028b\nann@example.com", "cut \ud83d ann@example.com"]
    result = tracetap("scrub", "--jsonl", input="\ufeff" + "\r\n\n".join(map(json.dumps, texts)))
    scrubbed = [kinds_only(json.loads(line)) for line in result.stdout.removesuffix("\n").split("\n")]
    assert scrubbed == [text.replace("ann@example.com", "<EMAIL>") for text in texts]


@pytest.mark.parametrize("line", ["ann@example.com", '{"text": "ann@example.com"}'])
def test_a_line_that_is_no_json_string_is_named_and_not_shown(line):
    complaint = refusal("scrub", "--jsonl", input=f'"fine"\n{line}\n')
    assert "Line 2 is not a JSON string" in complaint
    assert "ann@" not in complaint


def test_placeholders_are_keyed_by_the_configs_secret_as_the_sidecars_are(tmp_path, monkeypatch):
    (config := tmp_path / "tracetap.yaml").write_text("secret: of-the-file\n")
    monkeypatch.delenv("TRACETAP_SECRET", raising=False)
    by_file = tracetap("scrub", "--config", config, input="ann@example.com").stdout
    assert (
        by_file == tracetap("scrub", input="ann@example.com", env={"TRACETAP_SECRET": "of-the-file"}).stdout
    )
