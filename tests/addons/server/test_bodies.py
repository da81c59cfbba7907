import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cutting import chunked, pieces_of
from tracetap_addons.server.bodies import MAX_LINE_BYTES, ChunkedBody

DECOYS = st.lists(st.sampled_from([b"0\r\n\r\n", b"\r\n", b"5\r\n", b"text", b"\n"])).map(b"".join)


@given(body=DECOYS, data=st.data())
def test_the_payload_does_not_depend_on_the_cuts(body, data):
    reader, payload = ChunkedBody(), b""
    for piece in data.draw(pieces_of(data.draw(chunked(body)))):
        assert not reader.over
        payload += reader.feed(piece)
    assert (payload, reader.over, reader.broken) == (body, True, False)


def test_a_payload_that_looks_like_a_whole_chunk_is_not_between_chunks():
    reader = ChunkedBody()
    assert reader.is_between_chunks
    assert reader.feed(b"6\r\n") == b""
    assert not reader.is_between_chunks
    assert reader.feed(b"1\r\na\r\n") == b"1\r\na\r\n"


def test_what_follows_the_body_is_handed_back():
    reader = ChunkedBody()
    assert reader.feed(b"1\r\na\r\n0\r\n\r\nstray") == b"a"
    assert reader.rest == b"stray"


@pytest.mark.parametrize("fault", [b"zz\r\n", b"-1\r\n", b"1_0\r\n", b"\r\n", b"1" * (MAX_LINE_BYTES + 1)])
def test_bad_framing_breaks_the_body_and_keeps_what_came_before(fault):
    reader = ChunkedBody()
    assert reader.feed(b"1\r\na\r\n" + fault) == b"a"
    assert reader.broken
