"""Recall and false changes, together: on our own wordings, and on the public labelled set."""

import pytest

from tests.support.labelled import CLEAN, own_rows, public_rows, scores
from tests.support.scrubbing import new_scrubber
from tests.support.wordings import Values, filled, is_gone, wordings

FILLS = 10
SCRUBBER = new_scrubber(scrub_cache=0)


@pytest.mark.parametrize("wording", wordings("personal"))
def test_a_planted_value_goes(wording):
    values, gone = Values(wording), []
    for _ in range(FILLS):
        text, planted = filled(wording, values)
        scrubbed = SCRUBBER.text(text)
        assert SCRUBBER.text(scrubbed) == scrubbed
        gone.append(all(is_gone(kind, value, wording, scrubbed) for kind, value in planted))
    assert sum(gone) >= FILLS - 1  # A random key can look like words.


@pytest.mark.parametrize("wording", wordings("clean"))
def test_impersonal_text_stays(wording):
    values = Values(wording)
    texts = [filled(wording, values)[0] for _ in range(FILLS)]
    changed = [scrubbed for text in texts if (scrubbed := SCRUBBER.text(text)) != text]
    assert len(changed) <= 2, changed  # One long number in ten passes a card's checksum.


TARGETS = {"shaped values": 0.99, "phones, IPs, generic keys": 0.95, "passwords": 0.88}
TARGETS |= {"other ids and accounts": 0.85, "names": 0.85, "addresses": 0.8}


@pytest.mark.parametrize(
    ("rows", "lower_targets"),
    [
        (lambda: own_rows(held_out=False), {}),
        (lambda: public_rows("languages"), {}),
        # Its names include emperors and film characters, and its addresses mix several countries' forms.
        (lambda: public_rows("dev"), {"names": 0.78, "addresses": 0.73}),
    ],
    ids=["own", "languages", "dev"],
)
def test_labelled_texts_meet_the_targets(rows, lower_targets):
    shares = {group: hits / total for group, (hits, total) in scores(rows(), SCRUBBER.text).items()}
    assert {
        name: shares[name] for name, target in (TARGETS | lower_targets).items() if shares[name] < target
    } == {}
    assert shares[CLEAN] <= 0.05


def test_impersonal_texts_without_slots_stay():
    assert [text for text in wordings("fixed") if SCRUBBER.text(text) != text] == []
