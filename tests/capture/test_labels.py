import orjson
import pytest

from tests.support.exchanges import KEYS, build, builder, exchange, user
from tests.support.processes import tracetap
from tracetap_capture.labels import MAX_VALUES
from tracetap_capture.settings import load_settings
from tracetap_hub.publishing.whitelist import LOAD, PUBLIC, REGISTERED, only
from tracetap_record.errors import TracetapError

LABELS = {"team": {"header": "X-Team"}, "feature": {"metadata": "feature"}}
KEY = "key-of-the-search-team"


def labels_of(using, team="", feature=None, **fields):
    body = {"model": "m", "messages": [user("Why is the sky blue?")], "metadata": {"feature": feature}}
    sent = exchange(body, request_headers={"x-team": team, "authorization": f"Bearer {KEY}"}, **fields)
    return build(sent, using).get("labels")


@pytest.mark.parametrize("content", ["scrubbed", "none"])
def test_labels_come_from_headers_and_metadata(content):
    using = builder(labels=LABELS, content=content)
    assert labels_of(using, " ads ", "rank") == {"feature": "rank", "team": "ads"}
    assert labels_of(using, "", 7) == {"feature": "7"}
    assert labels_of(using, "", {"nested": "object"}) is None


def test_the_operators_value_wins_and_is_not_scrubbed():
    by_key = {KEYS.hash("api_key", KEY): {"team": "Acme", "tier": 1}}
    using = builder(labels=LABELS, key_labels=by_key, scrub_terms=["Acme"])
    labels = labels_of(using, "ads", "Acme")
    assert labels.pop("feature").startswith("<TERM_")
    assert labels == {"team": "Acme", "tier": "1"}


def test_a_clients_value_is_scrubbed_and_bounded():
    using = builder(labels=LABELS)
    assert labels_of(using, "ann@example.org")["team"].startswith("<EMAIL_")
    assert "ann@" not in labels_of(using, "x " * 28 + "ann@example.org")["team"]
    assert labels_of(using, "team " * 50)["team"] == ("team " * 50)[:64]
    assert labels_of(using, "", "a\x1b[2J\n\tb")["feature"] == "a[2J b"
    for unusable in ("x" * 2000, KEY, KEY.replace("-", "-\u200b")):
        assert labels_of(using, unusable) == {"team": "other"}


def test_values_past_the_limit_are_other_and_refused_callers_do_not_use_it_up():
    using = builder(labels=LABELS)
    labels_of(using, "intruder", status=401)
    values = [labels_of(using, f"t{number}")["team"] for number in range(MAX_VALUES + 1)]
    assert values[-2:] == [f"t{MAX_VALUES - 1}", "other"]
    assert labels_of(using, "t0") == {"team": "t0"}


def test_no_published_tier_has_labels():
    record = build(exchange(request_headers={"x-team": "skunkworks"}), builder(labels=LABELS))
    assert record["labels"] == {"team": "skunkworks"}
    assert not any(b"skunkworks" in orjson.dumps(only(tier, record)) for tier in (LOAD, PUBLIC, REGISTERED))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"labels": {"model": {"header": "x"}}}, "already the name of a field"),
        ({"labels": {"Cost Center": {"header": "x"}}}, "lower-case"),
        ({"labels": {"team": {}}}, "needs a source"),
        ({"labels": {"team": {"header": "Authorization"}}}, "credentials"),
        ({"labels": {f"l{n}": {"header": "x"} for n in range(17)}}, "at most 16"),
        ({"key_labels": {"sk-live-secret": {"team": "a"}}}, "entry 1 should be 16 hex digits"),
    ],
)
def test_a_bad_label_is_explained_without_quoting_a_key(settings, words):
    with pytest.raises(TracetapError, match=words) as raised:
        load_settings(upstream="http://127.0.0.1:1", **settings)
    assert "sk-live" not in str(raised.value)


@pytest.mark.parametrize(
    ("flag", "purpose"), [("--key", "api_key"), ("--user", "user"), ("--session", "session")]
)
def test_hash_prints_what_records_hold(flag, purpose):
    result = tracetap("hash", flag, input="alice\r\nbob\n", env={"TRACETAP_SECRET": "a test's secret"})
    assert result.stdout.split() == [KEYS.hash(purpose, "alice"), KEYS.hash(purpose, "bob")]
