"""Recall and false changes, together: on our own wordings, and on the public labelled set."""

import pytest

from tests.support.scrubbing import new_scrubber, scores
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


def test_the_public_set_meets_the_targets(tmp_path):
    found = scores(tmp_path)
    targets = dict.fromkeys(["email", "card", "iban", "us_ssn", "cn_id", "key_vendor", "private_key"], 0.97)
    targets |= dict.fromkeys(["phone", "ip", "ru_inn", "ru_passport", "ru_snils", "key_generic"], 0.9)
    targets |= {"password": 0.75, "address_zh": 0.9, "address_ru": 0.9}
    assert {kind: found[kind] for kind, target in targets.items() if found[kind] < target} == {}
    assert found["no_span_changed"] < 0.03
