"""A scrubber for tests."""

from tracetap_capture.scrub import Scrubber
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.keys import Keys
from tracetap_record.transcript import PLACEHOLDER


def new_scrubber(secret="a secret", names=False, **settings):
    return Scrubber(Keys(secret), ScrubSettings(**settings), names)


def kinds_only(text):
    """`<EMAIL>` for each `<EMAIL_3fa2c19b>`."""
    return PLACEHOLDER.sub(r"<\g<kind>>", text)
