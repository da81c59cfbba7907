"""Merged tables change no answer, and hold no row longer than its own table does."""

import pytest

from tests.support.records import START_S, make_record
from tests.support.segments import write_segment
from tracetap_record.selection import Period
from tracetap_store import merged_tables
from tracetap_store.jsonl import encode_record
from tracetap_store.reader import Reader, open_requests
from tracetap_store.store import FolderStore
from tracetap_store.table_files import new_merged_table
from tracetap_store.user_sql import run_sql


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Seven segments of two records: two merged tables of three, and one table by itself."""
    for name, value in {"MIN_MEMBERS": 2, "MAX_MEMBERS": 3, "MIN_MEMBERS_READ": 2}.items():
        monkeypatch.setattr(merged_tables, name, value)
    for first in range(0, 14, 2):
        write_segment(tmp_path, [make_record(first), make_record(first + 1)])
    assert orders(tmp_path) == list(range(14))
    return FolderStore(tmp_path)


def orders(sources, since_s=None):
    return [record["arrival_order"] for record in Reader(sources).select(within=Period(since_s)).records()]


def merged(store):
    return set(store.folder.rglob(".*.merged"))


def test_any_part_of_a_merged_table_can_be_read(store):
    made = merged(store)
    requests = open_requests(store.folder)
    assert len(made) == 2
    assert made < set(requests._paths)
    assert list(run_sql(requests, "SELECT sum(arrival_order) FROM requests")[1]) == [(sum(range(14)),)]
    for first in (2, 4):
        assert orders(store.folder, START_S + first) == list(range(first, 14))
    assert orders([store.folder, store.folder / store.segments()[1].name]) == list(range(14))
    assert merged(store) == made


def test_a_merged_table_goes_with_any_of_its_segments(store):
    made = merged(store)
    store.replace(store.segments()[1], [encode_record(make_record(3))])
    assert len(merged(store)) == 1
    assert merged(store) < made
    assert orders(store.folder) == [0, 1, *range(3, 14)]

    for table in store.folder.rglob(".*.table*"):
        table.unlink()
    store.delete(store.segments()[0])
    assert len(merged(store)) == 1
    (store.folder / store.segments()[3].name).unlink()  # by hand
    Reader(store.folder)
    assert not list(store.folder.rglob("*.merged*"))
    assert orders(store.folder) == [3, 4, 5, 6, 7, 10, 11, 12, 13]


def test_a_segment_that_is_erased_during_a_merge_leaves_no_copy(store):
    made = merged(store)
    members = sorted(store.folder.rglob(".*.table"))[-2:]
    with pytest.raises(FileNotFoundError), new_merged_table(members):
        store.delete(store.segments()[-1])
    assert merged(store) == made
    with new_merged_table(members):  # The segment went before the merge had begun to write.
        pass
    assert merged(store) == made
