import base64
import json
import random
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.scrubbing import kinds_only, new_scrubber
from tests.support.wordings import Values, filled, wordings
from tracetap_capture.scrub import scrubber as scrubber_module
from tracetap_capture.scrub.rules import RULES
from tracetap_record.errors import TracetapError

SCRUBBER = new_scrubber(scrub_cache=0)
BLOB = base64.b64encode(random.Random(0).randbytes(900)).decode()
# Joined here, so that secret scanners find nothing in this file.
BEGIN, JWT_HEAD = "-----BEGIN RSA " + "PRIVATE KEY-----", "eyJ" + "hbGciOiJIUzI1NiJ9"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        # Spellings that hide a value.
        (r"to:\nann@example.com\tok", r"to:\n<EMAIL>\tok"),
        (r"\\u6211\\u53eb\\u5b59\\u6653\\u6885\\uff0c", r"\\u6211\\u53eb<NAME>\\uff0c"),
        ("?to=ann%40example.com&x=%2B14155550123", "?to=<EMAIL>&x=<PHONE>"),
        ("ann&#64;example.com", "<EMAIL>"),
        ("ａｎｎ＠ｅｘａｍｐｌｅ．ｃｏｍ，１３８００１３８０００。", "<EMAIL>，<PHONE>。"),
        ("4111\u200b1111\u200b1111\u200b1111!", "<CARD>!"),
        ("+7\u00a0912\u00a0345\u201167\u201189", "<PHONE>"),
        ("ann [at] example [dot] com, or bo at example dot org", "<EMAIL>, or <EMAIL>"),
        ("пишите ivan собака mail точка ru", "пишите <EMAIL>"),
        ("lone \ud83d ann@example.com", "lone \ud83d <EMAIL>"),
        ("81.2.69[.]142", "<IP>"),
        ("redis://:p%40ss%20w0rd@cache/0", "redis://:<PASSWORD>@cache/0"),
        # Several numbers in one run.
        ("4111 1111 1111 1111 12 27", "<CARD> 12 27"),
        ("13800138000 13900139000", "<PHONE> <PHONE>"),
        ("2025-01-05 415-555-0123", "2025-01-05 <PHONE>"),
        # A cue outranks a failed checksum.
        ("my card is 4111111111111112", "my card is <CARD>"),
        ("IBAN DE00370400440532013000.", "IBAN <IBAN>."),
        ("account number 12345678, cvv 123", "account number <ACCOUNT>, cvv <CARD>"),
        ("паспорт серия 45 12 номер 345678", "паспорт серия <PASSPORT>"),
        ("NI: QQ 12 34 56 C", "NI: <ID>"),
        ("my PIN is 4821", "my PIN is <PASSWORD>"),
        # Keys with shapes of their own.
        (f"{JWT_HEAD}.{BLOB[:20].replace('/', '_')}.c2lnbmF0dXJl ok", "<KEY> ok"),
        ("AKIA" + "Q3EGT7XWZ5N2M4KD", "<KEY>"),
        ("/bot7123456789:" + "AAHf3kZq9LmXw2Rt8YbN5cVd1GsJ0pQe4Uo/getMe", "/<KEY>/getMe"),
        (
            "hooks.slack.com/services/" + "T01AB2CD3/B04EF5GH6/x7Yk2Lm9Qp4Rs8Tv",
            "hooks.slack.com/services/<KEY>",
        ),
        ("root:$6$" + "saltsalt$Qp4Rs8Tvx7Yk2Lm9Qp4Rs8Tv:19000", "root:<KEY>:19000"),
        ("key: MIIEvQIBADAN" + BLOB[:64], "key: <PRIVATE_KEY>"),
        # Plainly sensitive, with no edge: the passage goes.
        (f"{BEGIN}\n{BLOB[:64]}\n{BLOB[64:128]}\nWhy is it cut?", f"{BEGIN}\n<PRIVATE_KEY>\nWhy is it cut?"),
        ("My password is purple monkey dishwasher. Safe?", "My password is <PASSAGE>. Safe?"),
        ("my password is correct horse battery staple", "my password is <PASSAGE>"),
        ("seed phrase: " + "apple river stone " * 4 + "\nhelp", "seed phrase: <PASSAGE> \nhelp"),
        ("it's four one five five five five zero one nine three, thanks", "it's <PASSAGE>, thanks"),
        ("号码是幺三八零零幺三八零零零", "号码是<PASSAGE>"),
        (f"see data:image/png;base64,{BLOB[:400]})", "see data:image/png;base64,<DATA>)"),
        (f"file: {BLOB} end", "file: <DATA> end"),
        # A value that a cue gave away goes wherever it stands.
        ("Tr0ub4dor? Yes, the password is Tr0ub4dor", "<PASSWORD>? Yes, the password is <PASSWORD>"),
    ],
)
def test_what_becomes_of(text, expected):
    assert kinds_only(SCRUBBER.text(text)) == expected


def test_a_placeholder_depends_on_the_secret_and_the_value_alone():
    assert re.fullmatch("<EMAIL_[0-9a-f]{8}>", placeholder := SCRUBBER.text("ann@example.com"))
    for spelling in ("Ann@Example.com", "ann%40example.com", r"ann\u0040example.com"):
        assert new_scrubber().text(spelling) == placeholder
    assert SCRUBBER.text("4111 1111 1111 1111") == SCRUBBER.text("４１１１１１１１１１１１１１１１")
    assert SCRUBBER.text("bob@example.com") != placeholder
    assert new_scrubber("another").text("ann@example.com") != placeholder


def test_json_keeps_its_layout_and_a_number_gets_quotes():
    text = (
        '{"phone":13800138000 ,\n "cards": [4111111111111111, 7], "path": "C:\\\\", "x": "\\bob@example.com"}'
    )
    expected = '{"phone":"<PHONE>" ,\n "cards": ["<CARD>", 7], "path": "C:\\\\", "x": "<EMAIL>"}'
    assert kinds_only(SCRUBBER.text(text)) == expected


_values = Values()
PIECES = [filled(wording, _values)[0] for wording in wordings("personal") + wordings("clean")]
GLUE = [
    "",
    " ",
    "\n",
    ", ",
    "\\",
    "\\n",
    '"',
    "'",
    "%20",
    ":",
    "=",
    "@",
    "<",
    ">",
    "7",
    "\u200b",
    "密码",
    "\ufffc",
]
cut_pieces = st.builds(
    lambda text, a, b: text[a:][:b], st.sampled_from(PIECES), st.integers(0, 9), st.integers(9, 200)
)
texts = st.lists(cut_pieces | st.sampled_from(GLUE) | st.text(max_size=3), max_size=8).map("".join)
json_values = st.recursive(
    texts | st.integers(10**9, 10**17) | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["phone", "password", "name", "ann@example.com"]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@given(texts, st.sampled_from(["", "Plain words. " * 200]))
def test_scrubbing_twice_changes_nothing(text, padding):
    once = SCRUBBER.text(padding + text + padding)
    assert SCRUBBER.text(once) == once


@given(json_values, st.booleans(), st.sampled_from([None, 1]))
def test_json_stays_valid(value, ensure_ascii, indent):
    text = json.dumps({"arguments": value}, ensure_ascii=ensure_ascii, indent=indent)
    assert isinstance(json.loads(SCRUBBER.text(text)), dict)


@given(texts)
def test_the_cache_changes_no_result(text):
    assert CACHING.text(text) == CACHING.text(text) == SCRUBBER.text(text)


CACHING = new_scrubber(scrub_cache=20_000)


def test_every_rule_can_run():
    """Patterns are compiled on first use, so a faulty one would otherwise wait for its first text."""
    text = "password 1234567 x"
    for rule in RULES:
        assert all(0 <= span.start <= span.end <= len(text) for span in rule.find(text, 14))


def test_a_text_that_never_settles_is_dropped_whole(monkeypatch):
    monkeypatch.setattr(scrubber_module, "MAX_PASSES", 1)
    chain = new_scrubber(scrub_patterns={"link": r"x\x{fffc}|y"})
    assert kinds_only(chain.text("keep xy")) == "<PASSAGE>"


def test_the_operators_patterns():
    scrubber = new_scrubber(scrub_patterns={"employee id": r"EMP-\d{6}", "room": r"房间(?P<value>\d+)"})
    assert kinds_only(scrubber.text("é ＥＭＰ-123456 在房间42")) == "é <EMPLOYEE_ID> 在房间<ROOM>"
    hex_digits = new_scrubber(scrub_patterns={"hex": "[0-9a-f]{8}"})
    assert hex_digits.text(once := hex_digits.text("deadbeef")) == once


@pytest.mark.parametrize(
    ("name", "pattern"),
    [("open", "(a"), ("ahead", "a(?=b)"), ("empty", "a*"), ("<x>", "a"), ("byte", r"a\C")],
)
def test_a_bad_pattern_is_named(name, pattern):
    with pytest.raises(TracetapError, match=f"Bad pattern '{name}' in scrub_patterns"):
        new_scrubber(scrub_patterns={"good": "b", name: pattern})


def test_a_hundred_thousand_terms_match_as_whole_words_in_any_case(tmp_path):
    lines = [f"client{number}x" for number in range(100_000)] + [
        "",
        " Blue  Falcon ",
        "天枢计划",
        "Ёлка",
        "ann",
    ]
    (path := tmp_path / "terms.txt").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    scrubber = new_scrubber(scrub_terms_file=path, scrub_terms=["C++"])
    text = "İ CLIENT0X, client99999x, blue\nfalcon, 关于天枢计划的, елка, c++, planning, ann_id"
    assert (
        kinds_only(scrubber.text(text))
        == "İ <TERM>, <TERM>, <TERM>, 关于<TERM>的, <TERM>, <TERM>, planning, <TERM>_id"
    )


def test_an_unreadable_terms_file_is_named(tmp_path):
    with pytest.raises(TracetapError, match=r"Cannot read the scrub_terms_file .*absent"):
        new_scrubber(scrub_terms_file=tmp_path / "absent")
    (path := tmp_path / "wide.txt").write_text("falcon", encoding="utf-16")
    with pytest.raises(TracetapError, match="not UTF-8"):
        new_scrubber(scrub_terms_file=path)
    path.write_text("\n")
    with pytest.raises(TracetapError, match="has no terms"):
        new_scrubber(scrub_terms_file=path)
