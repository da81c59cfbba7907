import gzip
from itertools import pairwise

import brotli
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from tracetap_capture.dialects.framing import Inflater, LineFramer, SseFramer
from tracetap_capture.dialects.untrusted_json import TooLargeError, UnreadableError, parse_object

COMPRESSORS = {
    "gzip": gzip.compress,
    "zstd": zstandard.compress,
    "br": lambda data: brotli.compress(data, quality=1),
}


def framed(framer, chunks):
    return [event for chunk in chunks for event in framer.feed(chunk)] + framer.end()


def test_events_do_not_depend_on_the_cut():
    wire = (
        ': hi\r\n\r\nevent: x\r\ndata:{"t":"你"}\r\n\r\ndata: a\rdata:  b\r\rdata: c\n\ndata: [DONE]'.encode()
    )
    for cut in range(len(wire) + 1):
        events = framed(SseFramer(), [wire[:cut], wire[cut:]])
        assert events == ['{"t":"你"}'.encode(), b"a\n b", b"c", b"[DONE]"]


PIECES = [b"data: ", b"data:", b"x", b"{", b"\n", b"\r", b"\n\n", b":", b"data: y\n\n", b"event: error\n"]


@given(st.lists(st.sampled_from(PIECES)), st.data())
def test_any_bytes_give_the_same_events_however_they_are_cut(pieces, data):
    wire = b"".join(pieces)
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(wire))))), len(wire)]
    for framer in (SseFramer, LineFramer):
        bytewise = framed(framer(), [bytes([byte]) for byte in wire])
        assert framed(framer(), [wire[start:end] for start, end in pairwise(cuts)]) == bytewise
        assert framed(framer(), pieces) == bytewise


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_inflating_stops_at_the_limit(encoding):
    packed = COMPRESSORS[encoding](b"a" * 3_000_000)
    assert Inflater(encoding, 3_000_000).feed(packed) == b"a" * 3_000_000
    with pytest.raises(TooLargeError):
        Inflater(encoding, 100_000).feed(packed)
    with pytest.raises(UnreadableError):
        Inflater(encoding, 100_000).feed(b"\xff plain text, whatever the header says")


def test_half_an_emoji_is_read_and_a_whole_one_kept():
    assert parse_object(rb'{"a": "x\ud83d \ud83d\ude00 \\ud83d"}') == {"a": "x\ufffd 😀 \\ud83d"}
