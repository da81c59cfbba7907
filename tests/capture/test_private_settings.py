"""Settings that keep things out of the capture do what was meant, however they were typed, or are refused."""

import pytest

from tests.support.exchanges import KEYS, build, builder, exchange
from tests.support.scrubbing import kinds_only, new_scrubber
from tracetap_capture.selection import LeftOut
from tracetap_capture.settings import load_section
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_capture.settings.selection import SelectionSettings
from tracetap_record.errors import TracetapError


def loaded(section, folder, text):
    (path := folder / "tracetap.yaml").write_text(text)
    return load_section(section, path)


@pytest.mark.parametrize(
    "typed",
    [
        "[Bearer k-77]",
        "['Authorization: bearer k-77']",
        "['k-77 ']",
        "'\"k-77\"'",
        "|\n  other\n  k-77\n",
        "|\n  - other  # the mobile app\n  - k-77\n",
        ">\n  other\n  k-77\n",
        "other, k-77",
        f"['{KEYS.hash('api_key', 'k-77').upper()}']",
    ],
)
def test_an_opted_out_key_is_recognised(tmp_path, typed):
    keys = loaded(SelectionSettings, tmp_path, f"opt_out_record_keys: {typed}").opt_out_record_keys
    ours = builder(opt_out_record_keys=keys)
    assert build(exchange(request_headers={"authorization": "Bearer k-77"}), ours) == LeftOut("opt_out")
    assert "request_id" in build(exchange(request_headers={"authorization": "Bearer k-78"}), ours)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [("[Bearer]", "no key"), ("['sk-...a9f2']", "masked"), ("['${KEY}']", "variable"), ("[0123]", "quotes")],
)
def test_an_entry_that_can_match_no_key_is_refused(tmp_path, typed, cause):
    with pytest.raises(TracetapError, match=f"opt_out_text_keys.*entry 1 .*{cause}"):
        loaded(SelectionSettings, tmp_path, f"opt_out_text_keys: {typed}")


@pytest.mark.parametrize(
    "typed",
    [
        '"Blue Falcon"\nHeron,',
        "Blue Falcon, Heron",
        "term\r\n'Blue Falcon';\r\n“Heron”\r\n",
        "# Projects, and birds\n- Blue Falcon\n- Heron  # since May",
        '["Blue Falcon", "Heron"]',
        "Blue Falcon\tHeron",
    ],
)
def test_terms_are_read_as_they_were_meant(tmp_path, typed):
    (path := tmp_path / "terms.txt").write_text(typed)
    scrubbed = new_scrubber(scrub_terms_file=path).text("A term: blue falcon and birds like the heron.")
    assert kinds_only(scrubbed) == "A term: <TERM> and birds like the <TERM>."


def test_quotes_keep_a_comma_inside_a_term():
    scrubber = new_scrubber(scrub_terms=['"Widgets, Inc"'])
    assert kinds_only(scrubber.text("Widgets, Inc sells widgets")) == "<TERM> sells widgets"


def test_a_pattern_name_used_twice_is_refused(tmp_path, monkeypatch):
    with pytest.raises(TracetapError, match="line 3: 'staff' is set twice"):
        loaded(ScrubSettings, tmp_path, "scrub_patterns:\n  staff: a\n  staff: b\n")
    monkeypatch.setenv("TRACETAP_SCRUB_PATTERNS", '{"staff": "a", "staff": "b"}')
    with pytest.raises(TracetapError, match="TRACETAP_SCRUB_PATTERNS has the same name twice"):
        load_section(ScrubSettings)


@pytest.mark.parametrize(
    ("quoted", "expected"),
    [
        ("{'plan': 'gölden tier', 'seats': [4711]}", "{'<SECRET>': '<SECRET>', '<SECRET>': [<SECRET>]}"),
        (r'"g\u00f6lden tier" at plant 3', '"<SECRET>" at plant 3'),
        ("input_value='göld...n tier'", "input_value='<SECRET>...<SECRET>'"),
    ],
)
def test_an_error_does_not_echo_metadata(quoted, expected):
    request = {"messages": [], "metadata": {"plan": "gölden tier", "seats": [4711]}}
    record = build(exchange(request, {"error": {"message": f"Bad {quoted}"}}, status=400))
    assert kinds_only(record["error"]["message"]) == f"Bad {expected}"
