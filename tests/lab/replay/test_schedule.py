"""Agents as closed loops, on a clock that the test runs."""

import asyncio
import heapq
from contextlib import closing

import pytest

from tests.support.target import chat, fake_target, play
from tracetap_lab.replay.requests import as_requests
from tracetap_lab.replay.schedule import Playlist, Schedule


def turn(order, at_s, session, took_s=1.0, parent=None):
    fields = {"session_id": session, "parent_session_id": parent, "timing": {"e2e_ms": took_s * 1000}}
    return chat(order, f"{session} turn{order}", at_s=at_s, **fields)


def sent_at(records, reply_s, speed=1, sessions=None):
    """When each request is sent to a target that takes `reply_s` for a reply, and the times of whole runs."""
    with closing(Playlist(as_requests(records))) as playlist:
        schedule, sent, running = Schedule(playlist, speed, len(records), sessions), {}, []
        while (due_s := schedule.next_due_s()) is not None or running:
            if due_s is not None and (not running or due_s <= running[0][0]):
                number, _ = schedule.take()
                sent[number] = round(due_s, 3)
                heapq.heappush(running, (due_s + reply_s, number))
            else:
                schedule.ended(*heapq.heappop(running)[::-1])
    return [sent[number] for number in range(len(records))], schedule.run_times


# A parent starts two sub-agents at once, one of which takes two turns, and goes on when both are done.
AGENT = [
    turn(0, 0, "main"),
    turn(1, 1.5, "left", parent="main"),
    turn(2, 1.5, "right", parent="main"),
    turn(3, 4.5, "right", parent="main"),
    turn(4, 6, "main"),
]


@pytest.mark.parametrize(
    ("reply_s", "speed", "expected"),
    [
        (1, 1, [0, 1.5, 1.5, 4.5, 6]),
        (3, 1, [0, 3.5, 3.5, 8.5, 12]),
        (0.1, 1, [0, 0.6, 0.6, 2.7, 3.3]),
        (1, 2, [0, 1.25, 1.25, 3.25, 4.5]),
    ],
)
def test_the_clients_own_time_is_kept_on_any_target(reply_s, speed, expected):
    times, runs = sent_at(AGENT, reply_s, speed)
    assert times == expected
    assert list(runs.replayed_s.kept) == pytest.approx([expected[-1] + reply_s])
    assert list(runs.recorded_s.kept) == pytest.approx([7])


def test_a_slow_agent_holds_up_nobody_else():
    records = [turn(0, 0, "a"), turn(1, 2, "a"), turn(2, 3, "b"), turn(3, 4, "c")]
    assert sent_at(records, 10)[0] == [0, 11, 3, 4]


def test_sessions_holds_that_many_runs_in_flight():
    records = [turn(2 * n + t, 100 * n + 2 * t, f"s{n}") for n in range(5) for t in range(2)]
    times, runs = sent_at(records, 1, sessions=2)
    assert times == [0, 2, 0, 2, 3, 5, 3, 5, 6, 8]
    assert list(runs.replayed_s.kept) == pytest.approx([3] * 5)


def test_a_parent_waits_for_its_sub_agents_and_each_names_its_session(tmp_path):
    both = asyncio.Barrier(2)

    async def meet(request, asked):
        if asked.words[1] in ("turn1", "turn2"):
            await both.wait()

    with fake_target(before=meet) as target:
        played = play(tmp_path, AGENT, target, speed=20, sessions=1, session_header="x-route", timeout=60)
    *others, last = target.asked
    assert last.arrived_at >= max(asked.ended_at for asked in others) + 0.5 / 20
    names = [(asked.headers["x-route"], asked.headers.get("x-parent-session-id")) for asked in target.asked]
    assert sorted(names, key=str) == [("left", "main"), *[("main", None)] * 2, *[("right", "main")] * 2]
    assert played.data["run_time_s"]["replayed"]["count"] == 1
    assert [record.get("parent_session_id") for record in played.records] == [
        None,
        "main",
        "main",
        "main",
        None,
    ]


def test_a_sample_keeps_sub_agents_with_their_parents(tmp_path):
    records = [
        turn(2 * n + t, 0, f"s{n}-{t}", 0, f"s{n}-0" if t else None) for n in range(20) for t in range(2)
    ]
    with fake_target() as target:
        play(tmp_path, records, target, sample=0.5)
    runs = [asked.words[0].split("-")[0] for asked in target.asked]
    assert 0 < len(runs) < 40
    assert all(runs.count(run) == 2 for run in runs)
