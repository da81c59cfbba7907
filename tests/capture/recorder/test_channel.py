import socket
import threading
from collections import Counter
from itertools import islice
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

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
def test_exchanges_arrive_whole_however_they_are_sliced_and_cut(contents, cut):
    sent = [exchange_of(*content) for content in contents]
    with mock.patch.object(channel, "SLICE_BYTES", 20):
        orders = [order for one in sent for order in channel.slices(one, sum(map(len, one.chunks)))]
    wire = b"".join(piece for order in orders for piece in channel.encode(order))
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
    wire = b"".join(channel.encode(sent))
    ours, theirs = socket.socketpair()
    with ours, theirs:
        end = channel.RecorderEnd(theirs, theirs)
        ours.sendall(wire[:20])
        assert [end.receive(0.01), end.receive(0.01)] == [None, None]
        ours.sendall(wire[20:])
        assert end.receive() == sent


def test_the_proxy_never_copies_much_at_once():
    large = exchange_of(bytes(30 * 2**20), [bytes(200)] * 150_000)
    for order in channel.slices(large, 150_000 * 200):
        copies = [piece for piece in channel.encode(order) if piece is not large.request_body]
        assert sum(map(len, copies)) < 2 * channel.SLICE_BYTES


@given(st.lists(st.sampled_from(["lose", "send", "tell", "write", "skip", "report", "seal", "crash"])))
def test_every_request_meets_one_fate_and_one_manifest_whatever_crashes(steps):
    proxy, in_manifests, with_recorder = ProxyLedger(), Counter(), 0
    recorder = RecorderLedger(proxy.hear)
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
            recorder, with_recorder = RecorderLedger(proxy.hear), 0
    assert proxy.seen == settled(proxy.totals) == settled(in_manifests) + proxy.totals["written", ""]
