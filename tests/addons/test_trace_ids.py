import re

import pytest

from tracetap_addons.trace_ids import trace_of

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
UUID = "123E4567-e89b-12d3-a456-426614174000"
PARENT = f"00-{TRACE}-{SPAN}-00"


@pytest.mark.parametrize("own", ["ab" * 16, "AB" * 16, UUID])
def test_the_clients_own_id_is_kept_as_spelled(own):
    assert trace_of(own, "").trace_id == trace_of(own, PARENT).trace_id == own
    assert trace_of(own, "").otel_trace_id == own.replace("-", "").lower()


@pytest.mark.parametrize("own", ["", "ann@example.com", "ab" * 17, "g" * 32, "ab" * 16 + "\n", "٣" * 32])
def test_any_other_gives_way_to_the_traceparent_or_to_a_new_id(own):
    assert trace_of(own, PARENT).trace_id == TRACE
    first, second = trace_of(own, ""), trace_of(own, "")
    assert re.fullmatch("[0-9a-f]{32}", first.trace_id)
    assert first.otel_trace_id == first.trace_id != second.trace_id


@pytest.mark.parametrize(
    "traceparent",
    [
        f"ff-{TRACE}-{SPAN}-01",
        f"00-{'0' * 32}-{SPAN}-01",
        f"00-{TRACE}-{'0' * 16}-01",
        f"{PARENT}-more",
        TRACE,
    ],
)
def test_an_invalid_traceparent_is_ignored(traceparent):
    trace = trace_of("", traceparent)
    assert trace.parent_span_id is None
    assert trace.trace_id not in (TRACE, "0" * 32)


def test_our_traceparent_is_sampled_and_stays_in_the_clients_trace():
    trace = trace_of(UUID, f"01-{TRACE}-{SPAN}-02-a-later-field")
    assert trace.parent_span_id == SPAN
    assert trace.traceparent("1" * 16) == f"00-{TRACE}-{'1' * 16}-03"


def test_an_id_of_zeros_is_kept_but_names_no_trace():
    trace = trace_of("0" * 32, "")
    assert trace.trace_id == "0" * 32 != trace.otel_trace_id
