import http.client
import io
import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.cutting import pieces_of
from tests.support.tools import ROOT
from tests.support.wire_engine import DONE, USAGE, event
from tracetap_addons.reply_filter import JSON_TAIL_BYTES, MAX_HIDDEN_EVENT_BYTES, ReplyFilter
from tracetap_addons.request_edit import edit_body
from tracetap_capture.engines.asks import NO_ASKS, Asks
from tracetap_capture.engines.table import ADAPTERS

ONLY_USAGE, DYNAMO, TENSORRT = Asks(usage=True), ADAPTERS["dynamo"].asks, ADAPTERS["tensorrt-llm"].asks


def with_usage_asked(body, asks=ONLY_USAGE):
    edited, asked = edit_body(body, asks)
    assert (edited is body) == (asked == NO_ASKS)
    return None if edited is body else edited


@pytest.mark.parametrize(
    ("sent", "forwarded"),
    [
        (
            b'{ "t": 1.50, "s":"\\u00e9",\n"stream" : true }\n',
            b'{ "t": 1.50, "s":"\\u00e9",\n"stream" : true ,"stream_options":{"include_usage":true}}\n',
        ),
        (
            b'{"stream_options": null, "stream":true}',
            b'{"stream_options": {"include_usage":true}, "stream":true}',
        ),
        (
            b'{"stream":true,"stream_options":{"include_usage": false, "x": 1},"t":1.50}',
            b'{"stream":true,"stream_options":{"include_usage":true,"x":1},"t":1.50}',
        ),
    ],
)
def test_the_option_is_spliced_in_and_no_other_byte_changes(sent, forwarded):
    assert with_usage_asked(sent) == forwarded


@pytest.mark.parametrize(
    "body",
    [
        b'{"stream":false}',
        b'{"metadata":{"stream":true}}',
        b'{"prompt":"\\"stream\\":true"}',
        b'[{"stream":true}]',
        b'{"stream":true,}',
        b'{"stream":true,"stream_options":{"include_usage":true}}',
        b'{"stream":true,"stream_options":{"include_usage":"yes"}}',
        b'{"stream":true,"stream_options":{"continuous_usage_stats":true}}',
        b'{"stream":true,"stream_options":[]}',
        b'{"tools":[{"stream_options":{}}],"stream":true,"stream_\\u006fptions":{}}',
        b'{"stream":true,"deep":%b}' % (b"[" * 300 + b"]" * 300),
        b'{"stream":true,"stream":false}',
    ],
    ids=lambda body: body[:70].decode(),
)
def test_what_needs_no_asking_or_is_unusual_is_left_alone(body):
    assert with_usage_asked(body) is None


WORDS = st.sampled_from(["stream", "stream_options", "include_usage", '"stream":true', "}", "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | WORDS, lambda inner: st.dictionaries(WORDS, inner), max_leaves=6
)


@given(st.dictionaries(WORDS, VALUES), st.sampled_from([None, 1]))
def test_asking_changes_the_meaning_of_nothing_else(fields, indent):
    request = fields | {"stream": True}
    asking = with_usage_asked(json.dumps(request, indent=indent).encode())
    if asking is None:
        assert "stream_options" in request
    else:
        options = (request.get("stream_options") or {}) | {"include_usage": True}
        assert json.loads(asking) == request | {"stream_options": options}


KEPT = [
    event("你好"),
    event('{"choices":[],"usage":{"a":1}}'),
    b": keep-alive\n\n",
    b'data: {"choices":[],"sglext":{"cached":1},"usage":null}\n\n',
    b'data:{"choices":[{"delta":{}}],"usage":{"total_tokens":1},"x":{"choices":[]}}\n\n',
    b'data: {"choices":[],"usage":\n\n',
    DONE,
]


def hide(pieces, asked=ONLY_USAGE):
    reply_filter = ReplyFilter(asked)
    return b"".join(map(reply_filter.feed, pieces)) + reply_filter.finish()


@given(st.lists(st.sampled_from([*KEPT, USAGE])), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.data())
def test_only_the_usage_event_goes_wherever_the_cuts_fall(events, newline, data):
    wire = b"".join([*events, b"data: unfinished"]).replace(b"\n", newline)
    expected = wire.replace(USAGE.replace(b"\n", newline), b"")
    assert hide(data.draw(pieces_of(wire))) == hide(wire[at : at + 1] for at in range(len(wire))) == expected


def test_a_huge_event_is_not_held_back():
    reply_filter, huge = ReplyFilter(ONLY_USAGE), event("a" * 2 * MAX_HIDDEN_EVENT_BYTES)
    early = reply_filter.feed(huge[:-1])
    assert len(early) > len(huge) - 10
    assert early + reply_filter.feed(b"\n" + USAGE + DONE) == huge + DONE


def test_vllms_recorded_stream_loses_its_usage_event_alone():
    recorded = (ROOT / "tests/wire/vllm/chat_stream_usage.response.http").read_bytes()
    reply = http.client.HTTPResponse(SimpleNamespace(makefile=lambda _: io.BytesIO(recorded)))
    reply.begin()
    body = reply.read()
    *events, usage, done, _ = body.split(b"\n\n")
    assert b'"usage"' in usage
    assert hide([body]) == b"\n\n".join([*events, done, b""])


@pytest.mark.parametrize("options", [{}, {"include_usage": False}])
def test_tensorrt_llms_defaults_are_left_alone_for_a_client_that_sent_stream_options(options):
    assert (
        with_usage_asked(json.dumps({"stream": True, "stream_options": options}).encode(), TENSORRT) is None
    )


@pytest.mark.parametrize("own", [{}, {"nvext": {}}, {"nvext": {"agent_hints": {"osl": 5}}}])
def test_dynamos_fields_are_added_to_whatever_the_client_sent(own):
    request = {"prompt": '"nvext":{', **own}
    wanted = own.get("nvext", {}) | {"extra_fields": ["timing", "worker_id"]}
    assert json.loads(with_usage_asked(json.dumps(request).encode(), DYNAMO)) == request | {"nvext": wanted}


@pytest.mark.parametrize(
    "body",
    [b"{}", b"[]", b'{"nvext":null}', b'{"nvext":{"extra_fields":[]}}', b'{"nvext":{},"nvext":{}}'],
)
def test_dynamo_is_not_asked_if_the_client_chose_its_own_fields_or_the_body_is_unusual(body):
    assert with_usage_asked(body, DYNAMO) is None


TEXT = '{"choices":[{"text":"é,\\"nvext\\":{\\"timing\\":1}"}]'.encode()
NVEXT = {
    b"": b"",
    b',"nvext":{"worker_id":{"decode_worker_id":11167247561731723054},"timing":{"ttft_ms":1.5}}': b"",
    ',"nvext":{"timing":{},"stop_reason":"é}"}'.encode(): ',"nvext":{"stop_reason":"é}"}'.encode(),
    b', "nvext": {"token_ids": [1]}': b', "nvext": {"token_ids": [1]}',
}


@given(st.lists(st.sampled_from(list(NVEXT))), st.data())
def test_dynamos_fields_go_from_each_event_wherever_the_cuts_fall(members, data):
    def stream(members):
        return b"".join(b"data: %b%b}\n\n" % (TEXT, member) for member in members) + DONE

    assert hide(data.draw(pieces_of(stream(members))), DYNAMO) == stream(map(NVEXT.get, members))


@pytest.mark.parametrize("member", NVEXT)
@pytest.mark.parametrize("padding", [0, 3 * JSON_TAIL_BYTES])
def test_dynamos_fields_go_from_a_whole_reply(member, padding):
    start = TEXT + b" " * padding
    body = start + member + b"}"
    assert (
        hide((body[at : at + 37] for at in range(0, len(body), 37)), DYNAMO) == start + NVEXT[member] + b"}"
    )


@given(st.data())
def test_tensorrt_llms_event_goes_and_usage_stays_if_the_client_asked_for_it(data):
    kept = event("event: trtllm.perf_metrics") + USAGE + DONE
    wire = kept + b'event: trtllm.perf_metrics\ndata: {"Server-Timing":"server_queue;dur=1.2"}\n\n'
    assert hide(data.draw(pieces_of(wire)), Asks(header=TENSORRT.header)) == kept
