import gzip
from itertools import pairwise

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tracetap_capture.dialects.framing import inflate, ndjson_events, sse_events
from tracetap_capture.dialects.loose import TooLargeError, UnreadableError, parse_object

COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "br": lambda data: brotli.compress(data, quality=1),
}


def data_of(events):
    return [data for _, data in events]


def test_events_do_not_depend_on_the_cut():
    wire = (
        ': hi\r\n\r\nevent: x\r\ndata:{"t":"你"}\r\n\r\ndata: a\rdata:  b\r\rdata: c\n\ndata: [DONE]'.encode()
    )
    for cut in range(len(wire) + 1):
        events = sse_events([(0, wire[:cut]), (1, wire[cut:])])
        assert data_of(events) == ['{"t":"你"}'.encode(), b"a\n b", b"c", b"[DONE]"]


@given(
    st.lists(st.sampled_from([b"data: ", b"data:", b"x", b"\n", b"\r", b"\n\n", b":", b"data: y\n\n"])),
    st.data(),
)
def test_any_bytes_give_the_same_events_however_they_are_cut(pieces, data):
    wire = b"".join(pieces)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(wire))))), len(wire)]
    for framing in (sse_events, ndjson_events):
        bytewise = data_of(framing((0, bytes([byte])) for byte in wire))
        assert data_of(framing((0, wire[start:end]) for start, end in pairwise(cuts))) == bytewise
        assert data_of(framing((0, piece) for piece in pieces)) == bytewise


def test_an_event_has_the_time_of_the_chunk_that_completed_it():
    assert list(sse_events([(1, b"data: a\n\nda"), (2, b"ta: b\n"), (3, b"\n")])) == [(1, b"a"), (3, b"b")]


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_inflating_stops_at_the_limit(encoding):
    packed = [(0, COMPRESSORS[encoding](b"a" * 3_000_000))]
    assert b"".join(data_of(inflate(packed, encoding, 3_000_000))) == b"a" * 3_000_000
    with pytest.raises(TooLargeError):
        list(inflate(packed, encoding, 100_000))
    with pytest.raises(UnreadableError):
        list(inflate([(0, b"\xff plain text, whatever the header says")], encoding, 100_000))


def test_half_an_emoji_is_read_and_a_whole_one_kept():
    assert parse_object(rb'{"a": "x\ud83d \ud83d\ude00 \\ud83d"}') == {"a": "x\ufffd 😀 \\ud83d"}
