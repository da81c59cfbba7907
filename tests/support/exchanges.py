"""Exchanges without a proxy: written by hand, or read from the recordings in tests/wire."""

import http.client
import io
import json
from functools import cache
from types import SimpleNamespace

from tests.support.records import START_S, check_record
from tests.support.tools import ROOT
from tracetap_capture.builder import RecordBuilder
from tracetap_capture.exchange import Exchange
from tracetap_capture.selection import LeftOut
from tracetap_capture.settings import Settings
from tracetap_record.keys import Keys

KEYS = Keys("a test's secret")
SSE = {"content-type": "text/event-stream"}
USAGE = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def answer(text="Hello."):
    return {"choices": [{"index": 0, "message": assistant(text), "finish_reason": "stop"}], "usage": USAGE}


def delta(finish=None, index=0, **fields):
    return {"choices": [{"index": index, "delta": fields, "finish_reason": finish}]}


def sse(*events):
    return [f"data: {json.dumps(event, ensure_ascii=False)}\n\n".encode() for event in events]


def exchange(request=None, reply=None, *, events=None, chunks=None, path="/v1/chat/completions", **fields):
    """A reply is one JSON value, server-sent `events`, or raw `chunks`. Chunks come 10 ms apart."""
    request = {"model": "m", "messages": [user("Hello?")]} if request is None else request
    if chunks is None:
        chunks = sse(*events) if events is not None else [json.dumps(reply or answer()).encode()]
    defaults = {
        "arrival_order": 0,
        "arrived_at": START_S,
        "trace_id": "7d1c0e5a9b3f4c2d8e6a1b0f3c5d7e92",
        "request_body": request if isinstance(request, bytes) else json.dumps(request).encode(),
        "status": 200,
        "reply_headers": SSE if events is not None else {"content-type": "application/json"},
        "chunk_times_s": [0.01 * (index + 1) for index in range(len(chunks))],
        "ended_s": 0.01 * len(chunks) + 0.001,
    }
    return Exchange(path=path, chunks=chunks, **defaults | fields)


def recorded(engine, name):
    """One of the exchanges that were recorded from a real engine."""
    head, _, body = (ROOT / f"tests/wire/{engine}/{name}.request.http").read_bytes().partition(b"\r\n\r\n")
    wire = io.BytesIO((ROOT / f"tests/wire/{engine}/{name}.response.http").read_bytes())
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda *_: wire))
    reply.begin()
    headers = {name.lower(): value for name, value in reply.getheaders()}
    chunks = list(iter(reply.read1, b""))
    return exchange(
        body, chunks=chunks, path=head.split()[1].decode(), status=reply.status, reply_headers=headers
    )


def builder(**settings):
    return RecordBuilder(Settings(upstream="http://127.0.0.1:1", **settings), KEYS, "test-1")


_default_builder = cache(builder)


def build(one, using=None):
    """The exchange's record, checked against the schema, or why it has none."""
    result = (using or _default_builder()).build(one)
    return result if isinstance(result, LeftOut) else check_record(result)
