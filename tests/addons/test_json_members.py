import json

from hypothesis import given
from hypothesis import strategies as st

from tracetap_addons.json_members import MAX_PARSED_MARKS, VERIFY_UP_TO_BYTES, find_key, find_members

KEYS = ("stream", "stream_options")
WORDS = st.sampled_from([*KEYS, '"stream', '"stream":true', "\\", "}", "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | WORDS,
    lambda inner: st.dictionaries(WORDS, inner) | st.lists(inner),
    max_leaves=6,
)


@given(st.dictionaries(WORDS, VALUES), st.integers(0, 6), st.sampled_from([None, 1]), st.booleans())
def test_only_top_level_members_are_found_wherever_the_prompt_is(fields, place, indent, ensure_ascii):
    pairs = list(fields.items())
    pairs.insert(place, ("prompt", "a" * VERIFY_UP_TO_BYTES))
    body = json.dumps(dict(pairs), indent=indent, ensure_ascii=ensure_ascii).encode()
    members = find_members(body, KEYS)
    expected = {key: fields[key] for key in KEYS if key in fields}
    assert {key: member.value for key, member in members.items()} == expected
    assert {key: json.loads(body[member.start : member.end]) for key, member in members.items()} == expected


def test_a_body_that_would_take_long_to_parse_is_left_alone():
    numbers = b"0," * 2 * MAX_PARSED_MARKS
    assert find_members(b'{"a":[%b0],"stream":true,"b":[%b0]}' % (numbers, numbers), KEYS) is None
    assert find_members(b'{"a":[%b0],"stream":true}' % numbers, KEYS)["stream"].value is True


def test_a_key_is_found_once_wherever_the_search_is_cut():
    for at in range(2**16 - 10, 2**16 + 2):
        assert find_key(b" " * at + b'"stream": true', "stream") == [(at, at + 8)]


def test_the_search_ends_early_in_a_body_full_of_the_key():
    assert len(find_key(b'"stream"' * 500_000, "stream")) < 10_000
