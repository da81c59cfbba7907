"""Figures and filters are written twice: in Python for live records, and in SQL for stored ones."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.records import START_S, make_record
from tracetap_record.columns import FIGURES
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys
from tracetap_record.row import Row
from tracetap_record.selection import Selection
from tracetap_record.times import Clock
from tracetap_store.table import ARRIVAL_ORDER, ROW_COLUMNS, MemoryTable

KEYS = Keys("a secret")
TEXTS = ["", "a", "A", "Straße", "İΣ", "it's", "%_\\", "abort", "0af7-6519"]


def sparse_record(order):
    """Any field may be absent or null."""
    dice = random.Random(order)

    def some(**choices):
        return {name: dice.choice([None, *values]) for name, values in choices.items() if dice.random() < 0.8}

    times, counts = [0, 0.5, 500, 901.4], [0, 1, 2, 500]
    usage = some(prompt_tokens=counts, completion_tokens=counts, cached_tokens=counts)
    phases = dict.fromkeys(("ttft_ms", "queue_delay_ms", "prefill_dur_ms", "decode_dur_ms"), times)
    record = make_record(order, order * 0.301) | {"completion": None}
    return record | some(
        model=TEXTS,
        trace_id=TEXTS,
        session_id=[KEYS.hash("session", "a"), "a"],
        stream=[True, False],
        status=[200, 200, 400, 503],
        error=[{}, {"kind": "http_error"}, {"kind": "engine_broke"}, None, None],
        flags=[[], ["abort"], ["outlier_slow"], ["a", "partial_history"]],
        labels=[{}, {"team": "a"}, {"team": ""}, {"other": "A"}],
        scrubbed=[{}, {"email": 2}],
        engine=[some(role=["prefill", "decode"])],
        client=[some(api_key_hash=TEXTS, user_hash=TEXTS, sdk_version=TEXTS)],
        timing=[some(ttft_ms=times, e2e_ms=times)] * 4,
        server_metrics=[some(kv_cache_hit_ratio=[0, 0.25, 1], **phases)] * 4,
        recount=[some(prompt_tokens=counts, completion_tokens=counts)],
        completion=[some(finish_reason=["stop", "abort", "error"], usage=[usage] * 4)] * 4,
    )


RECORDS = [sparse_record(order) for order in range(400)]


@pytest.fixture(scope="module")
def table():
    return MemoryTable(RECORDS)


def test_each_figure(table):
    for name, figure in FIGURES.items():
        in_sql = [
            value for (value,) in table.stream(f"SELECT {name} FROM all_records ORDER BY arrival_order")
        ]
        assert in_sql == [figure.read(record) for record in RECORDS], name
        assert len(set(in_sql)) > 1, name
    rows = table.stream(f"SELECT {ROW_COLUMNS} FROM all_records ORDER BY {ARRIVAL_ORDER}")
    assert list(rows) == [Row.of(record) for record in RECORDS]


def joined(*parts):
    return st.tuples(*parts).map(lambda words: f"({' '.join(words)})")


def words(text):
    return st.sampled_from(text.split())


ORDERS, EQUALS, IN = words("< <= > >="), words("== !="), st.sampled_from(["in", "not in"])
NUMBER = st.recursive(
    words("ttft_ms e2e_ms tpot_ms cached_tokens status scrubbed.email timing.ttft_ms 0 1 500 0.5 -1 1e299"),
    lambda inner: joined(inner, words("+ - * /"), inner),
    max_leaves=3,
)
TEXT = words("model client team labels.other failure trace_id session_id") | st.sampled_from(TEXTS).map(repr)
TIME = st.sampled_from(["'09:42'", "'2026-03-02T10:41:37.100+01:00'", "'1m'"])
TEST = st.one_of(
    joined(NUMBER, ORDERS | EQUALS, NUMBER),
    joined(NUMBER, ORDERS, NUMBER, ORDERS, NUMBER),
    joined(TEXT, ORDERS | EQUALS | IN, TEXT),
    joined(TEXT, IN, words("flags labels ['a',null] [model,'A']")),
    joined(NUMBER | TEXT | words("flags labels stream error timestamp"), EQUALS, words("null")),
    joined(words("timestamp"), ORDERS | EQUALS, TIME),
    joined(words("stream failed"), EQUALS, words("true false flagged")),
    NUMBER | TEXT | words("flags labels stream flagged has_error timestamp"),
)
FILTER = st.recursive(
    TEST, lambda inner: joined(words("not"), inner) | joined(inner, words("and or"), inner), max_leaves=3
)


@settings(max_examples=250)
@given(FILTER)
def test_any_filter(table, where):
    try:
        chosen = Selection(where=where, load_keys=lambda: KEYS).filter(Clock(START_S + 120), table.labels)
    except TracetapError:
        return
    in_python = [record["arrival_order"] for record in RECORDS if chosen.matches(record)]
    in_sql = (
        table.value(f"SELECT list(arrival_order ORDER BY arrival_order) FROM added WHERE {chosen.sql}") or []
    )
    assert set(in_python) <= set(in_sql) if chosen.needs_records else in_python == in_sql
