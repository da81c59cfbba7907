"""Replacing personal data and secrets in text with keyed placeholders."""

from tracetap_capture.scrub.no_text import drop_text
from tracetap_capture.scrub.scrubber import Scrubber

RULES_VERSION = 2  # Manifests record it. Raise it with any release that changes what the rules find.

__all__ = ["RULES_VERSION", "Scrubber", "drop_text"]
