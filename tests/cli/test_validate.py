import json
import os

import pytest

from tests.support.processes import refusal, tracetap
from tests.support.records import check_record, make_record
from tests.support.segments import write_segment
from tests.support.tools import ROOT
from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import read_records, write_records


def test_the_examples_are_valid_to_both_validators():
    examples = sorted((ROOT / "docs/examples").glob("record-*.json"))
    assert "2 records, 2 files, 0 faults, 0 warnings" in tracetap("validate", *examples).stdout
    for example in examples:
        check_record(json.loads(example.read_text()))


@pytest.mark.bad_records
def test_each_fault_is_named_by_file_line_and_field(tmp_path):
    bad = make_record(prompt=-1, messages=[{"role": "user", "content": [{"text": "x"}]}])
    lines = [make_record(), bad, make_record() | {"timestamp": "2026-02-30T00:00:00.000Z"}, {"later": 1}]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, lines)) + "\n\n{half\n")
    result = tracetap("validate", "r.jsonl", cwd=tmp_path, check=False)
    assert result.returncode == 1
    for expected in (
        "r.jsonl:2: completion.usage.prompt_tokens: should be greater than or equal to 0",
        "r.jsonl:2: messages[0].content[0].type: missing",
        "r.jsonl:3: timestamp: no such date",
        "r.jsonl:4: request_id: missing",
        "r.jsonl:4: warning: later: unknown field",
        "r.jsonl:6: not JSON",
    ):
        assert expected in result.stdout
    with pytest.raises(AssertionError, match="breaks the schema"):
        check_record(bad)


def test_a_field_from_a_later_release_is_kept_and_only_warns(tmp_path):
    records = [make_record(order, later={"a": 1}) for order in range(3)]
    write_records(tmp_path / "r.jsonl.zst", records)
    assert list(read_records(tmp_path / "r.jsonl.zst")) == records
    report = json.loads(tracetap("validate", tmp_path, "--json").stdout)
    assert (report["faults"], report["warnings"]) == (0, 1)


@pytest.mark.bad_records
def test_a_cut_or_changed_segment_is_a_fault(tmp_path):
    write_segment(tmp_path, [make_record(order) for order in range(50)])
    (segment,) = tmp_path.rglob("*.zst")
    segment.write_bytes(segment.read_bytes()[:-4])
    assert "cut short" in tracetap("validate", tmp_path, check=False).stdout
    with pytest.raises(TracetapError, match="cut short"):
        list(read_records(segment))
    write_records(segment, [make_record()])
    assert "checksum" in tracetap("validate", tmp_path, check=False).stdout


def test_nothing_to_check_is_not_success(tmp_path):
    assert "No .jsonl" in refusal("validate", tmp_path)
    assert "No file, folder" in refusal("validate", tmp_path / "absent")


def test_writing_follows_a_link_and_never_replaces_a_pipe(tmp_path):
    (tmp_path / "link.jsonl").symlink_to("real.jsonl")
    write_records(tmp_path / "link.jsonl", [make_record()])
    assert list(read_records(tmp_path / "real.jsonl")) == [make_record()]
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(TracetapError, match="not a plain file"):
        write_records(tmp_path / "pipe", [])
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.bad_records
@pytest.mark.parametrize(
    "command",
    ["tail --no-follow", "top", "explain req_00000001", "report --html r.html", "simulate", "cache"],
)
def test_readers_name_a_field_of_the_wrong_type(tmp_path, command):
    bad = make_record(1)
    bad["completion"]["usage"]["prompt_tokens"] = "many"
    write_records(tmp_path / "r.jsonl", [make_record(0), bad])
    line = refusal(*command.split(), "r.jsonl", cwd=tmp_path)
    assert "line 2" in line
    assert "prompt_tokens" in line
