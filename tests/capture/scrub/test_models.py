import importlib.util

import pytest

from tests.support.labelled import public_rows, scores
from tests.support.processes import refusal
from tests.support.scrubbing import kinds_only, new_scrubber
from tests.support.tools import missing
from tracetap_capture.scrub.models import name_search
from tracetap_record.errors import TracetapError


@pytest.fixture(scope="module")
def scrubber():
    if not importlib.util.find_spec("natasha"):
        missing("The names extra", "names")
    return new_scrubber(names=True)


def test_without_the_extra_the_error_names_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(TracetapError, match="'names' extra"):
        name_search.__wrapped__()


@pytest.mark.full
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Yesterday Hunter flew to Lisbon.", "Yesterday <NAME> flew to Lisbon."),
        ("Вчера Лев улетел в Казань.", "Вчера <NAME> улетел в Казань."),
        ("我和高峰一起吃饭。", "我和<NAME>一起吃饭。"),
        ('{"note": "Today\\nHunter flew home \\ud83d"}', '{"note": "Today\\n<NAME> flew home \\ud83d"}'),
        (
            "Nothing here. " * 300 + "Then Hunter flew home.",
            "Nothing here. " * 300 + "Then <NAME> flew home.",
        ),
        ("def add(a, b):\n    return a + b", "def add(a, b):\n    return a + b"),
    ],
    ids=["English", "Russian", "Chinese", "JSON", "long", "code"],
)
def test_a_name_that_is_also_a_word_goes(scrubber, text, expected):
    assert new_scrubber().text(text) == text, "The word lists find it, so it no longer tests the models."
    once = scrubber.text(text)
    assert kinds_only(once) == expected
    assert scrubber.text(once) == once


@pytest.mark.full
def test_a_folder_without_the_model_is_named(scrubber, tmp_path):
    complaint = refusal("scrub", "--names", input="", env={"TRACETAP_NAMES_MODEL": str(tmp_path)})
    assert f"No config.json in {tmp_path}" in complaint


@pytest.mark.full
@pytest.mark.timeout(1800)
def test_the_models_find_names_that_the_word_lists_miss(scrubber):
    hits, total = scores(public_rows("dev"), scrubber.text)["names"]
    assert hits / total >= 0.92
