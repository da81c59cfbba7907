"""Sources that stay open while they change."""

from tests.support.records import make_record
from tests.support.segments import write_segment
from tracetap_record.progress import no_progress
from tracetap_store import watched
from tracetap_store.store import FolderStore


def test_a_reader_is_kept_until_the_records_change(tmp_path, monkeypatch):
    monkeypatch.setattr(watched, "MIN_CHECK_INTERVAL_S", 0)
    monkeypatch.setattr(watched, "CHECK_TIME_SHARE", float("inf"))
    for number in range(2):
        write_segment(tmp_path, [make_record(number)])
    sources = watched.WatchedSources([str(tmp_path)], tmp_path / "hub", no_progress)
    first = sources.reader()
    assert first.select().count() == 2
    assert sources.reader() is first

    store = FolderStore(tmp_path)
    store.delete(store.segments()[0])
    write_segment(tmp_path, [make_record(2)])
    assert [record["arrival_order"] for record in sources.reader().select().records()] == [1, 2]
