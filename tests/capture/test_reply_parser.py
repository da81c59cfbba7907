import json
import re
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.exchanges import SSE, USAGE, answer, build, builder, delta, exchange, sse
from tracetap_capture.dialects import events, reply_parser

CHAT = "/v1/chat/completions"
STREAM = sse(delta(content="One "), delta(content="two"), delta("stop"), {"choices": [], "usage": USAGE})
TYPES = [None, "application/json", "text/plain", "text/event-stream", "application/x-ndjson"]


def typed(content_type):
    return {"content-type": content_type} if content_type else {}


def outcome(record):
    return record["stream"], record["completion"]["content"], record["flags"]


@pytest.mark.parametrize("content_type", TYPES)
@pytest.mark.parametrize("opening", [b"", b"\xef\xbb\xbf", b": ping\n\n", b"\n"])
def test_a_stream_is_known_by_its_body(content_type, opening):
    wire = opening + b"".join(STREAM)
    for chunks in ([wire], [bytes([byte]) for byte in wire]):
        record = build(exchange(chunks=chunks, reply_headers=typed(content_type)))
        assert outcome(record) == (True, "One two", [])


@pytest.mark.parametrize("content_type", TYPES[:-1])
@pytest.mark.parametrize("indent", [None, 2])
def test_a_whole_reply_is_known_by_its_body(content_type, indent):
    wire = json.dumps(answer(), indent=indent).encode() + b"\n"
    record = build(exchange(chunks=[wire[:1], wire[1:]], reply_headers=typed(content_type)))
    assert outcome(record) == (False, "Hello.", [])


@pytest.mark.parametrize("content_type", TYPES)
def test_json_lines_are_known_by_their_body_and_keep_their_times(content_type):
    lines = [{"response": "One "}, {"response": "two"}, {"response": "", "done": True}]
    chunks = [json.dumps(line).encode() + b"\n" for line in lines]
    one = exchange({"prompt": "Hi"}, chunks=chunks, path="/api/generate", reply_headers=typed(content_type))
    record = build(one)
    assert outcome(record) == (True, "One two", [])
    assert (record["timing"]["ttft_ms"], record["timing"]["itl_max_ms"]) == (10, 10)


@pytest.mark.parametrize(
    "error",
    [
        b'error: {"code":400,"message":"too long"}\n\n',
        b"error: too long\n\n",
        b'event: error\ndata: {"message":"too long"}\n\n',
        b"event: error\ndata: too long\n\n",
        b'data: {"error":{"message":"too long"}}\n\n',
        b'{"error":{"message":"too long"}}',
    ],
)
def test_an_error_in_a_stream_is_recorded_however_it_is_sent(error):
    record = build(exchange(chunks=[STREAM[0], error], reply_headers=SSE))
    assert record["error"] == {"kind": "stream_error", "message": "too long"}
    assert outcome(record) == (True, "One ", ["error"])


@pytest.mark.parametrize(("status", "kind"), [(200, "engine_error"), (400, "http_error")])
def test_a_json_error_that_is_typed_as_a_stream_keeps_its_message(status, kind):
    record = build(exchange(chunks=[b'{"error":{"message":"no"}}'], reply_headers=SSE, status=status))
    assert (record["error"], record["flags"]) == ({"kind": kind, "message": "no"}, ["error"])


def parsed(chunks, times):
    parser = reply_parser(CHAT, 200, SSE, 2**20)
    parser.feed(chunks, times)
    reply = parser.finish("complete")
    return reply.completion, reply.flags, reply.output.first_s, reply.output.events, list(reply.output.gaps_s)


TEXTS = st.sampled_from(["", "a", " b", '"', "\\", '","', "é", "\ud83d", "\ude00", "\n"])
EVENTS = st.one_of(
    TEXTS.map(lambda text: delta(content=text)),
    TEXTS.map(lambda text: delta(index=1, content=text)),
    TEXTS.map(lambda text: delta(reasoning_content=text)),
    TEXTS.map(lambda text: delta(content=text, reasoning_content="r")),
    TEXTS.map(lambda text: delta(tool_calls=[{"index": 0, "function": {"arguments": text}}])),
    TEXTS.map(lambda text: delta(tool_calls=[{"index": 1, "function": {"name": "f", "arguments": text}}])),
    TEXTS.map(lambda text: delta("length", content=text)),
)


@given(st.lists(EVENTS, min_size=1), st.data())
def test_joining_runs_of_similar_events_changes_nothing(sent, data):
    wire = b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in sent)
    event_ends = [end.end() for end in re.finditer(b"\n\n", wire)][:: data.draw(st.sampled_from([1, 2, 99]))]
    cuts = [0, *sorted(event_ends + data.draw(st.lists(st.integers(0, len(wire))))), len(wire)]
    chunks = [wire[start:end] for start, end in pairwise(cuts)]
    times = [float(number) for number in range(len(chunks))]
    joined = parsed(chunks, times)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(events, "_MAX_TEMPLATE_BYTES", 0)
        assert parsed(chunks, times) == joined


@pytest.mark.parametrize("numbered", [False, True])
def test_memory_follows_the_text_and_not_the_framing(numbered):
    parser = reply_parser(CHAT, 200, SSE, 2**20)
    tracemalloc.start()
    for start in range(0, 8000, 100):
        numbers = range(start, start + 100)
        chunks = sse(*(delta(content=" the") | {"pad": "x" * 200, "n": n * numbered} for n in numbers))
        parser.feed(chunks, [n / 50 for n in numbers])
    del chunks
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 8000 * 20
    assert parser.finish("complete").completion["content"] == " the" * 8000


def test_a_stream_whose_text_passes_the_limit_keeps_its_numbers():
    chunks = sse(*[delta(content="word ")] * 2000) + STREAM[2:]
    record = build(exchange(chunks=chunks, reply_headers=SSE), builder(max_body_bytes=5000))
    completion = record["completion"]
    assert outcome(record) == (True, None, ["too_large"])
    assert (completion["finish_reason"], completion["usage"]["total_tokens"]) == ("stop", 11)
    assert (completion["size"], record["timing"]["itl_p50_ms"]) == (None, 10)
