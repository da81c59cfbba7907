import socket
import threading
from collections import Counter
from itertools import batched, islice

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire_engine import event
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder import channel
from tracetap_capture.recorder.ledger import ProxyLedger, RecorderLedger, settled


def exchange_of(body, chunks):
    times = [float(n) for n in range(len(chunks))]
    return Exchange(
        arrival_order=0,
        arrived_at=0,
        trace_id="t",
        path="/",
        request_body=body,
        chunks=chunks,
        chunk_times_s=times,
    )


@given(st.lists(st.tuples(st.binary(), st.lists(st.binary(), max_size=20)), max_size=4), st.integers(1, 99))
def test_exchanges_arrive_whole_however_they_are_batched_and_cut(contents, cut):
    sent = [exchange_of(*content) for content in contents]
    wire = b"".join(piece for batch in batched(sent, 1 + cut % 3) for piece in channel.encode(list(batch)))
    ours, theirs = socket.socketpair()

    def send():
        with ours:
            for at in range(0, len(wire), cut):
                ours.sendall(wire[at : at + cut])

    threading.Thread(target=send).start()
    with theirs:
        end = channel.RecorderEnd(theirs, theirs)
        assert list(islice(filter(None, iter(end.receive, ...)), len(sent))) == sent
        with pytest.raises(EOFError):
            end.receive()


def test_an_order_that_trickles_in_does_not_hold_the_recorder():
    sent = exchange_of(b"prompt", [b"reply"])
    wire = b"".join(channel.encode([sent]))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        end = channel.RecorderEnd(theirs, theirs)
        ours.sendall(wire[:20])
        assert [end.receive(0.01), end.receive(0.01)] == [None, None]
        ours.sendall(wire[20:])
        assert end.receive() == sent


def test_a_large_body_is_sent_without_a_copy():
    large = exchange_of(bytes(30 * 2**20), [b"reply"])
    copies = [piece for piece in channel.encode([large]) if piece is not large.request_body]
    assert sum(map(len, copies)) < 1000


def test_a_packed_piece_of_a_stream_takes_a_fraction_of_its_memory():
    chunks = [event(f" word{number}") + b":" * 150 + b"\n\n" for number in range(128)]
    times_s = [number / 31 for number in range(128)]
    packed = channel.pack_chunks(chunks, times_s)
    assert channel.unpack_chunks(packed) == (chunks, times_s)
    assert len(packed) < sum(map(len, chunks)) / 8


@given(st.lists(st.sampled_from(["lose", "send", "tell", "write", "skip", "report", "seal", "crash"])))
def test_every_request_meets_one_fate_and_one_manifest_whatever_crashes(steps):
    proxy, in_manifests, with_recorder = ProxyLedger(), Counter(), 0
    recorder = RecorderLedger(proxy.receive)
    for step in [*steps, "crash", "tell", "seal"]:
        proxy.seen += step in ("lose", "send")
        if step == "lose":
            proxy.count("lost", "buffer_full")
        elif step == "send":
            proxy.handed_over()
            with_recorder += 1
        elif step == "tell":
            recorder.carry(proxy.take_unsent())
        elif step in ("write", "skip") and with_recorder:
            recorder.count(*(["written"] if step == "write" else ["left_out", "noise"]))
            with_recorder -= 1
        elif step == "report":
            recorder.report()
        elif step == "seal":
            in_manifests += recorder.unsealed()
            recorder.sealed(recorder.unsealed())
        elif step == "crash":
            proxy.recorder_ended()
            recorder, with_recorder = RecorderLedger(proxy.receive), 0
    assert proxy.seen == settled(proxy.totals) == settled(in_manifests) + proxy.totals["written", ""]
