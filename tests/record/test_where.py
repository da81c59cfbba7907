import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.records import make_record
from tracetap_record.errors import TracetapError
from tracetap_record.selection import Selection


def compile_where(expression):
    return Selection(where=expression).filter(labels=["team"]).matches


RECORD = make_record(
    model="x",
    cached=50,
    timing={"ttft_ms": 600.0},
    server_metrics={"ttft_ms": 400.0, "source": {"ttft_ms": "span"}},
    flags=["partial_history"],
    messages=[{"role": "user", "content": "Привет"}],
)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ('ttft_ms > 500 and model == "x"', True),
        ("server_metrics.ttft_ms > 500", False),
        ("500 < TTFT_MS <= 600 and not flagged", True),
        ("cached_tokens / prompt_tokens >= 0.5", True),
        ("prompt_tokens / 0 > -1", False),
        ("queue_delay_ms > 0 or queue_delay_ms <= 0", False),
        ("queue_delay_ms == null and region != 'eu'", True),
        ("'partial_history' in flags and model in ['x', 'y'] and 'иве' in text", True),
        ("server_metrics.source.ttft_ms == 'span' and not scrubbed.email", True),
    ],
)
def test_filters(expression, expected):
    assert compile_where(expression)(RECORD) is expected


def test_a_bare_ttft_falls_back_on_the_engines():
    assert compile_where("ttft_ms == 400")(RECORD | {"timing": None})


@pytest.mark.parametrize(
    ("expression", "position", "words"),
    [
        ("model == 'я' and tft_ms > 5", 18, "did you mean ttft_ms"),
        ("model = 'x'", 7, "write it like"),
        ("ttft_ms > '5'", 11, "a number cannot be compared with text"),
        ("model == qwen", 10, "text needs quotes"),
        ("print('ran') or true", 1, "only fields"),
        ("model.__class__", 1, "no field"),
        ("'a' * 999999999 == model", 1, "arithmetic needs numbers"),
        ("not " * 200 + "true", 405, "nests too deeply"),
    ],
)
def test_a_bad_filter_names_the_position(expression, position, words):
    with pytest.raises(TracetapError, match=f"position {position}: .*{words}"):
        compile_where(expression)


@given(
    st.lists(
        st.sampled_from(["model", "ttft_ms", "flags", "'a'", "null", "==", "in", "not", "or", *"1()[],.+/-<"])
    )
)
def test_any_filter_is_refused_or_answers(words):
    try:
        matches = compile_where(" ".join(words))
    except TracetapError:
        return
    assert {matches(RECORD), matches(make_record())} <= {True, False}


def test_where_no_labels_are_known_a_new_name_is_a_label():
    matches = Selection(where='team == "search" and tier != "free"').filter().matches
    assert [matches(make_record(labels={"team": team})) for team in ("search", "ads")] == [True, False]


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ('finish_reason == "stopped"', "always one of"),
        ("kv_cache_usage > 80", "runs from 0 to 1"),
        ("ttft_ms > null", "== null"),
        ('"ali" in user_hash', "stored as a hash"),
        ("timestamp > 1414", "a time cannot be compared with a number"),
        ("team == 5", "text cannot be compared"),
    ],
)
def test_a_comparison_that_can_never_be_true(expression, cause):
    with pytest.raises(TracetapError, match=cause):
        compile_where(expression)
