from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import make_record
from tracetap_analysis.closed_loop import ClosedLoops, SessionsFromHashes, Wait


def loops_of(*turns):
    """Each turn is (session, start, end); "a/b" is sub-agent b of a, and an end of None is unknown."""
    loops = ClosedLoops()
    for order, (name, start_s, end_s) in enumerate(turns):
        *parents, session = name.split("/")
        timing = None if end_s is None else {"e2e_ms": (end_s - start_s) * 1000}
        record = make_record(order, start_s, session_id=session or None, timing=timing, server_metrics=None)
        loops.add(record | {"parent_session_id": parents[-1] if parents else None})
    return loops


def test_a_turn_waits_for_the_one_before_it_and_then_for_the_clients_time():
    waits = loops_of(("a", 0, 1), ("", 0.5, 1), ("b", 2, 3), ("a", 3, 4), ("a", 4.5, 5)).waits()
    assert waits == {3: Wait((0,), 2), 4: Wait((3,), 0.5)}
    assert waits[3].send_at_s(last_reply_s=10, recorded_s=1.5, speed=2) == 11


def test_without_reply_times_a_turn_keeps_its_time_unless_the_reply_is_later():
    wait = loops_of(("a", 0, None), ("a", 3, None)).waits()[1]
    assert [wait.send_at_s(reply_s, recorded_s=3) for reply_s in (1, 7)] == [3, 7]


def test_overlapping_calls_stay_parallel_and_the_next_turn_waits_for_both():
    waits = loops_of(("a", 0, 1), ("a", 2, 5), ("a", 2.5, 4), ("a", 6, 7)).waits()
    assert waits == {1: Wait((0,), 1), 2: Wait((0,), 1.5), 3: Wait((1, 2), 1)}


def test_sub_agents_run_side_by_side_and_their_parent_waits_for_them():
    loops = loops_of(
        ("p", 0, 1),
        ("p/x", 1.5, 2),
        ("p/y", 3, 6),
        ("x/z", 3, 4),
        ("p/x", 5, 7),
        ("p", 8, 9),
        ("p/y", 10, 11),
    )
    assert loops.waits() == {
        1: Wait((0,), 0.5),
        2: Wait((0,), 2),
        3: Wait((1,), 1),
        4: Wait((1, 3), 1),
        5: Wait((0, 2, 4), 1),
        6: Wait((2, 5), 1),
    }
    assert {loops.run_of(session) for session in "pxyz"} == {"p"}


def test_a_parent_does_not_wait_for_a_sub_agent_in_the_background():
    waits = loops_of(("p", 0, 1), ("p/x", 1, 2), ("p", 3, 5), ("p/x", 4, 6), ("p", 7, 8)).waits()
    assert [waits[number].requests for number in (2, 3, 4)] == [(0,), (1,), (2, 3)]


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "a/b", "b/a", "b/c", "a/a"]), *[st.integers(0, 9)] * 2)))
def test_a_target_as_fast_as_the_original_gets_the_recorded_times(shapes):
    turns = [(name, start, start + length) for name, start, length in sorted(shapes, key=lambda one: one[1])]
    for number, wait in loops_of(*turns).waits().items():
        assert max(wait.requests) < number
        assert wait.send_at_s(max(turns[earlier][2] for earlier in wait.requests), -1) == turns[number][1]


def test_sessions_are_recovered_from_hashes():
    def hashed(order, blocks):
        hashes = [blocks[: i + 1].encode().hex().rjust(16, "0") for i in range(len(blocks))]
        return make_record(
            order, output=5, prefix={"block_size": 16, "hashes": hashes, "length": 16 * len(blocks)}
        )

    finder = SessionsFromHashes()
    found = [
        finder.session_of(hashed(i, blocks)) for i, blocks in enumerate(["sa", "sb", "sac", "s", "sacd"])
    ]
    assert found == ["req_00000000", "req_00000001", "req_00000000", None, "req_00000000"]
