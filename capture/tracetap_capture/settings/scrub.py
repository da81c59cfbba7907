"""Settings of the scrubber."""

from typing import Literal

from pydantic import Field

from tracetap_capture.settings.section import Section


class ScrubSettings(Section):
    """Scrubbing"""

    content: Literal["scrubbed", "none"] = Field(
        "scrubbed", description="Store scrubbed text, or no text at all."
    )
