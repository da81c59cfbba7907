"""Sources that stay open while they change, and their merged tables."""

from tests.support.processes import wait_for
from tests.support.records import START_S, make_record
from tests.support.segments import write_segment
from tracetap_record.progress import no_progress
from tracetap_record.selection import Period
from tracetap_store import merged_tables, watched
from tracetap_store.store import FolderStore
from tracetap_store.watched import WatchedSources


def test_merged_tables_give_the_same_records_as_segments_come_and_go(tmp_path, monkeypatch):
    monkeypatch.setattr(merged_tables, "TABLES_PER_FILE", 3)
    monkeypatch.setattr(merged_tables, "MIN_TABLES_READ", 2)
    monkeypatch.setattr(watched, "MERGE_DELAY_S", 0)
    for first in range(0, 14, 2):
        write_segment(tmp_path, [make_record(first), make_record(first + 1)])
    sources = WatchedSources([str(tmp_path)], tmp_path / "hub", no_progress)

    def orders(since_s=None):
        requests = sources.reader().select(within=Period(since_s))
        return [record["arrival_order"] for record in requests.records()]

    assert orders() == list(range(14))
    merged = wait_for(lambda: len(sources._merged._files) == 2 and list(sources._merged._files))
    assert str(merged[0]) in sources.reader().read_tables(sources.reader().kept_tables())
    assert orders() == list(range(14))
    assert orders(START_S + 2) == list(range(2, 14))

    store = FolderStore(tmp_path)
    store.delete(store.segments()[0])
    write_segment(tmp_path, [make_record(14)])
    sources.reader(is_stale=True)
    assert orders() == list(range(2, 15))
    wait_for(lambda: not merged[0].exists(), "the copy of the deleted segment's rows to go")
    sources.close()
