from itertools import batched

from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire_engine import CHAT, COUNTS, DONE, STOP, USAGE, event
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.channel import LongExchange, ReplyHead, ReplyPiece, pack_chunks
from tracetap_capture.recorder.open_replies import OpenReplies
from tracetap_capture.settings import load_settings

HEADERS = {"content-type": "text/event-stream"}
SETTINGS = load_settings(upstream="http://127.0.0.1:1", buffer_bytes=10_000)


def orders(arrival_order, text, words, piece_bytes):
    """The pieces of a stream, cut anywhere, and its exchange."""
    body = event(text) * words + STOP + USAGE + DONE
    *ahead, rest = map(bytes, batched(body, piece_bytes))
    packed = [pack_chunks([data], [1.0 + number]) for number, data in enumerate(ahead)]
    head = ReplyHead(CHAT, 200, HEADERS)
    pieces = [ReplyPiece(arrival_order, n, data, None if n else head) for n, data in enumerate(packed)]
    exchange = Exchange(
        arrival_order=arrival_order,
        arrived_at=0,
        trace_id="t",
        path=CHAT,
        status=200,
        reply_headers=HEADERS,
        chunks=[rest],
        chunk_times_s=[99.0],
    )
    return pieces, LongExchange(exchange, len(pieces), packed[0], packed[-1])


@given(st.integers(400, 2000), st.sets(st.integers(0, 9), max_size=2))
def test_whichever_pieces_go_missing_the_text_is_whole_or_flagged_and_the_numbers_stay(piece_bytes, missing):
    replies, (pieces, long) = OpenReplies(), orders(0, "word ", 50, piece_bytes)
    for piece in pieces:
        if piece.number not in missing:
            replies.add(piece, SETTINGS)
    reply = replies.finish(long, SETTINGS)
    is_whole = len(pieces) <= 2 or not missing & set(range(len(pieces)))
    assert reply.flags == ([] if is_whole else ["text_dropped"])
    assert reply.completion["content"] == ("word " * 50 if is_whole else None)
    assert reply.completion["usage"]["total_tokens"] == COUNTS["total_tokens"]
    assert (reply.completion["finish_reason"], reply.output.first_s, replies.size_bytes) == ("stop", 1.0, 0)


def test_past_the_budget_the_largest_reply_gives_up_its_text():
    replies, large, small = OpenReplies(), orders(0, "x" * 90, 100, 500), orders(1, "y" * 30, 100, 500)
    for piece in [*large[0], *small[0]]:
        replies.add(piece, SETTINGS)
        assert replies.size_bytes <= SETTINGS.buffer_bytes
    assert replies.finish(large[1], SETTINGS).flags == ["text_dropped"]
    assert replies.finish(small[1], SETTINGS).completion["content"] == "y" * 3000
