"""No string of the record's schema escapes the scrubber, or `content: none`."""

import json
from types import UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import pytest

from tests.support.scrubbing import new_scrubber
from tracetap_record.record import Record

# Filled by tracetap, never from a request.
OURS = {"flags", "scrubbed", "source", "chunks"}
# Names of things, which stay under `content: none`. They are scrubbed all the same.
NAMES = {
    "model",
    "model_version",
    "endpoint",
    "api",
    "scenario",
    "labels",
    "client.region",
    "client.sdk_version",
}
NAMES |= {"error.kind", "server_metrics.scheduler", "recount.tokenizer", "engine.name", "engine.role"}
NAMES |= {"engine.version", "engine.replica", "engine.fingerprint"}
IDS = {"instance", "key_id", "trace_id", "otel_trace_id", "replay_of", "session_id", "parent_session_id"}
IDS |= {"reply_id", "previous_reply_id", "client.api_key_hash", "client.user_hash", "engine.split_id"}
IDS |= {"request_id", "prefix.scheme", "messages.content.hash"}


def with_text(annotation, text, path=()):
    """For each place of a string in the type: its path, and the smallest value that has the text there."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if is_typeddict(annotation):
        for name, inner in get_type_hints(annotation).items():
            found = () if name in OURS else with_text(inner, text, (*path, name))
            yield from ((place, {name: value}) for place, value in found)
    elif origin in (Union, UnionType):
        for argument in arguments:
            yield from with_text(argument, text, path)
    elif origin is list:
        yield from ((place, [value]) for place, value in with_text(arguments[0], text, path))
    elif origin is dict:
        yield ".".join(path), {"a": text} if arguments[1] is str else {text: [{"a": text}]}
    elif annotation in (str, Any):
        yield ".".join(path), text
    else:  # Numbers, fixed sets, and strings that must fit a pattern.
        assert (
            origin in (Literal, Annotated)
            or annotation in (int, float, bool, type(None))
            or (isinstance(annotation, TypeAliasType))
        ), f"{path}: teach this test about {annotation}"


def places_that_keep(word, text, **settings):
    scrubber, kept = new_scrubber(**settings), set()
    for place, record in with_text(Record, text):
        scrubber.record(record)
        assert "scrub_failed" not in (record.get("flags") or ()), place
        if word in json.dumps(record):
            kept.add(place)
    return kept


@pytest.mark.parametrize("content", ["scrubbed", "none"])
def test_an_email_is_removed_from_every_field(content):
    assert places_that_keep("zofia", "to zofia@example.com", content=content) == set()


def test_without_content_only_the_names_of_things_keep_their_text():
    everywhere = places_that_keep("Plain", "Plain words")
    assert {"messages.content.text", "sampling.response_schema", "completion.reasoning"} <= everywhere
    assert places_that_keep("Plain", "Plain words", content="none") - NAMES - IDS == set()
