"""Strategies for bytes that arrive cut anywhere."""

from itertools import pairwise

from hypothesis import strategies as st

from tests.support.wire_engine import LAST_CHUNK, chunk


@st.composite
def pieces_of(draw, data, most=12):
    cuts = draw(st.lists(st.integers(0, len(data)), max_size=most))
    return [data[start:end] for start, end in pairwise(sorted({0, *cuts, len(data)}))]


@st.composite
def chunked(draw, body):
    """`body` in chunks that ignore its structure, in each spelling that HTTP allows."""
    spellings = [chunk, lambda piece: b"00%X;name=value\r\n%b\r\n" % (len(piece), piece)]
    chunks = [draw(st.sampled_from(spellings))(piece) for piece in draw(pieces_of(body))]
    return b"".join(chunks) + draw(st.sampled_from([LAST_CHUNK, b"0\r\nChecksum: 1\r\n\r\n"]))
