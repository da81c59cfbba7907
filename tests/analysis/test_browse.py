"""The figures behind the web app's screens."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.records import START_S, make_record
from tests.support.segments import open_segment, write_segment
from tracetap_analysis.browse import timeline as timelines
from tracetap_analysis.browse.over_time import over_time
from tracetap_analysis.browse.request_list import page_of_requests, start_of_newest
from tracetap_analysis.browse.sessions import find_run, page_of_sessions
from tracetap_analysis.browse.timeline import BUCKETS, timeline
from tracetap_analysis.cache.difference import first_difference
from tracetap_record.selection import Period, Selection
from tracetap_store.manifest import Counts
from tracetap_store.reader import Reader, open_requests
from tracetap_store.table import MemoryTable


def timed(order, at_s, queue_ms, prefill_ms, decode_ms, team="a", **fields):
    phases = {"queue_delay_ms": queue_ms, "prefill_dur_ms": prefill_ms, "decode_dur_ms": decode_ms}
    timing = {"ttft_ms": queue_ms + prefill_ms, "e2e_ms": queue_ms + prefill_ms + decode_ms}
    return make_record(order, at_s, server_metrics=phases, timing=timing, labels={"team": team}, **fields)


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(0, 30), *[st.integers(0, 9000)] * 3), min_size=1, max_size=12))
def test_each_bucket_holds_the_mean_number_of_requests_in_each_phase(requests):
    table = MemoryTable([timed(99, 10, 0, 0, 1), *(timed(n, *one) for n, one in enumerate(requests))])
    [track] = timeline(table, Period(START_S + 5, START_S + 23), "team").tracks
    width_s = 18 / BUCKETS
    for phase, levels in enumerate(track.levels[0]):
        spans = [
            (at_s + sum(ms[:phase]) / 1000, at_s + sum(ms[: phase + 1]) / 1000)
            for at_s, *ms in [(10, 0, 0, 1), *requests]
        ]
        starts_s = (5 + bucket * width_s for bucket in range(BUCKETS))
        inside = [sum(max(0, min(b, at + width_s) - max(a, at)) for a, b in spans) for at in starts_s]
        assert levels == pytest.approx([seconds / width_s for seconds in inside], abs=0.002)


def test_the_timeline_says_who_ran_and_who_waited_and_drops_bars_past_its_limit(monkeypatch):
    table = MemoryTable([timed(0, 0, 0, 2000, 8000, "batch"), timed(1, 1, 9000, 100, 900, "chat")])
    found = timeline(table, Period(START_S + 1), "team")
    seconds = [
        (g.name, round(g.queue_s, 3), round(g.prefill_s, 3), round(g.decode_s, 3)) for g in found.groups
    ]
    assert sorted(seconds) == [("batch", 0, 1, 8), ("chat", 9, 0.1, 0.9)]
    assert len(found.tracks[0].bars) == 2
    monkeypatch.setattr(timelines, "MAX_BARS", 1)
    assert timeline(table, Period(), "team").tracks[0].bars == []
    assert timeline(table, Period(START_S + 60), "team") is None


def test_a_restart_keeps_its_track_and_engines_that_share_a_name_do_not():
    sidecars = [("a", "a-1", 0), ("a", "a-2", 9), ("b", "b-1", 0), ("b", "b-2", 1), ("b", "b-1", 2)]
    records = (
        timed(n, at_s, 1, 1, 1, f"team-{n}{copy}", instance=instance, engine={"replica": replica})
        for n, (replica, instance, at_s) in enumerate(sidecars)
        for copy in "xy"
    )
    found = timeline(MemoryTable(records), Period(), "team")
    assert [(track.name, track.requests) for track in found.tracks] == [
        ("a", 4),
        ("b · b-1", 4),
        ("b · b-2", 2),
    ]
    assert (found.groups[-1].name, found.groups[-1].requests) == ("(others)", 2)


def test_rates_add_up_to_the_requests_and_to_the_losses(tmp_path):
    records = [timed(n, n * 0.7, 0, 100 + n, 1000, "ab"[n % 2]) for n in range(200)]
    counts = Counts(seen=260, written=200, lost={"queue_full": 10}, left_out={"sampled_out": 50})
    open_segment(tmp_path, records).seal(counts, complete=True)
    found = over_time(open_requests(tmp_path), "team")

    def totals(figure):
        return {
            one.name: round(sum(y * (b - a) for y, a, b in zip(one.y, one.x, one.x[1:], strict=False)), 2)
            for one in figure.series
        }

    assert totals(found.traffic[0]) == {"a": 100, "b": 100}
    assert totals(found.unrecorded) == {"lost": 10, "sampled out": 50}
    assert found.totals["ttft_ms"] == pytest.approx([199.5, 289.05])
    assert not any(figure.series for figure in found.engines)


def test_pages_hold_each_request_once_even_with_ties(tmp_path):
    write_segment(tmp_path, [make_record(n, prompt=n // 40 + 1) for n in range(120)])
    requests = open_requests(tmp_path)
    rows = [row for page in (1, 2, 3, 4) for row in page_of_requests(requests, None, "-prompt_tokens", page)]
    assert len({row["request_id"] for row in rows}) == len(rows) == 120
    assert [row["prompt_tokens"] for row in rows] == [3] * 40 + [2] * 40 + [1] * 40
    assert start_of_newest(requests, 10, 10**6) == START_S + 109.001
    assert start_of_newest(requests, 500, 9) == START_S + 116.001
    assert start_of_newest(requests, 500, 10**6) is None


def test_a_run_holds_its_sub_agents_its_idle_time_and_its_misses(tmp_path):
    root, child, grandchild = "a" * 16, "b" * 16, "c" * 16
    records = [
        timed(0, 0, 0, 0, 1000, session_id=root, prompt=1000, cached=0),
        timed(1, 2, 0, 0, 2000, session_id=child, parent_session_id=root),
        timed(2, 3, 0, 0, 2000, session_id=grandchild, parent_session_id=child),
        timed(3, 9, 0, 0, 1000, session_id=root, prompt=1200, cached=100),
        timed(4, 9, 0, 0, 1000, session_id="d" * 16),
    ]
    write_segment(tmp_path, records)
    run = find_run(Reader(tmp_path), Selection(sessions=[root]))
    turns = [(turn.agent, turn.depth, turn.number, turn.idle_s) for turn in run.turns]
    assert turns == [(0, 0, 1, None), (1, 1, 1, None), (2, 2, 1, None), (0, 0, 2, 8)]
    assert [run.totals()[name] for name in ("server_s", "client_s", "missed_tokens")] == [5, 5, 900]
    total, rows = page_of_sessions(open_requests(tmp_path), None, "first_s", 1)
    assert (total, [(row["session_id"][0], row["sub_agents"]) for row in rows]) == (2, [("a", 1), ("d", 0)])


def prompt(*texts, **fields):
    roles = ("system", "user", "assistant", "user")
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    return make_record(messages=messages, **fields)


def hashed(*blocks, scheme="s"):
    prefix = {"scheme": scheme, "unit": "byte", "block_size": 10, "message_ends": [15, 40]}
    return make_record(prefix=prefix | {"hashes": [block * 16 for block in blocks]})


@pytest.mark.parametrize(
    ("earlier", "record", "kind", "place"),
    [
        (prompt("At 10:01", "hi"), prompt("At 10:02", "hi"), "text", "message 1 (system), at character 8"),
        (prompt("s", "hi"), prompt("s", "hi", "yes?", "more"), "none", ""),
        (prompt("s", "hi"), prompt("s", "ho", tools=[{}]), "text", "the tool definitions, at character 2"),
        (prompt("s", "hi"), prompt("s"), "text", "message 2 (user), which is now missing, at character 1"),
        (
            hashed(*"abc"),
            hashed(*"abde"),
            "hashes",
            "the block that starts at byte 21, in or after message 2",
        ),
        (hashed(*"ab"), hashed(*"abc"), "none", ""),
        (hashed(*"ab"), hashed(*"cd", scheme="other"), "unknown", ""),
    ],
)
def test_where_a_prompt_first_differs(earlier, record, kind, place):
    found = first_difference(earlier, record)
    assert (found.kind, found.place) == (kind, place)
