"""Every command says what a capture lacks, and reads past a damaged segment."""

import json

import pytest

from tests.support.hubs import NAME
from tests.support.processes import refusal, tracetap
from tests.support.records import make_record
from tests.support.segments import open_segment, write_segment
from tracetap_store.manifest import Counts
from tracetap_store.reader import open_requests

pytestmark = pytest.mark.bad_records
COUNTS = (
    "Requests without a record, of 20 seen: 7 lost (7 buffer_full), 2 sampled out, 1 left out (1 opt_out)."
)


@pytest.fixture
def cut(tmp_path):
    """A capture of eight readable records, and its segment that is cut short."""
    folder = tmp_path / "captures"
    write_segment(folder, [make_record(100), make_record(101)])
    [path] = folder.rglob("*.zst")
    path.write_bytes(path.read_bytes()[:40])
    counts = Counts(seen=18, written=8, lost={"buffer_full": 7}, left_out={"sampled_out": 2, "opt_out": 1})
    records = [make_record(order, cached=0, model="m") for order in range(8)]
    open_segment(folder, records).seal(counts, complete=True)
    return folder, path


@pytest.mark.parametrize("command", ["report", "top", "cache", "tail --no-follow", "explain req_00000001"])
def test_what_is_missing_comes_first(cut, command):
    folder, path = cut
    result = tracetap(*command.split(), folder)
    start = (result.stderr + result.stdout).splitlines()[:3]
    assert any(COUNTS in line for line in start)
    assert any(str(path) in line and "Records missing: 2 of 2." in line for line in start)


def test_hub_add_asks_for_a_flag_and_the_dataset_remembers(cut, hub):
    folder, path = cut
    refused = tracetap("hub", "add", folder, "--as", NAME, "--hub", hub.root, check=False)
    assert (refused.returncode, COUNTS in refused.stderr) == (1, True)
    assert str(path) in refused.stderr.splitlines()[-1]
    assert "--allow-damaged" in refused.stderr
    added = hub.run("add", folder, "--as", NAME, "--allow-damaged", "--since", "09:41:10", "--json")
    assert json.loads(added.stdout)["request_count"] == 5
    assert str(folder) not in added.stdout
    assert open_requests(NAME, hub=hub.root).missing.sentences() == [
        COUNTS,
        "Damaged segments whose records are partly or wholly missing: 1.",
    ]


def test_a_capture_with_nothing_readable_is_an_error(cut):
    assert "cut short" in refusal("sql", "SELECT count(*) FROM requests", cut[1])
