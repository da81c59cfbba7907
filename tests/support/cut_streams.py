"""Streams that stop halfway, for the tests of faults and of shutdown."""

import http.client

from tests.support.wire_engine import (
    DONE,
    LAST_CHUNK,
    STOP,
    STREAM_HEAD,
    WAIT_S,
    chunk,
    event,
)

BEGUN = STREAM_HEAD + chunk(event("So far"))
BROKEN = (http.client.IncompleteRead, ConnectionResetError)


def outcome(record):
    return record["completion"]["finish_reason"], record["completion"].get("content") or None


def stalls_after(first):
    def script(visit):
        visit.send(first)
        visit.wait_for_close()

    return script


def ends_on(go):
    def script(visit):
        visit.send(BEGUN)
        go.wait(WAIT_S)
        visit.send(chunk(STOP + DONE) + LAST_CHUNK)

    return script
