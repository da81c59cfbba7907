"""Settings of the scrubber."""

from pathlib import Path
from typing import Literal

from pydantic import ByteSize, Field

from tracetap_capture.settings.section import Section


class ScrubSettings(Section):
    """Scrubbing"""

    content: Literal["scrubbed", "none"] = Field(
        "scrubbed", description="Store scrubbed text, or no text at all."
    )
    scrub_patterns: dict[str, str] = Field(
        default_factory=dict,
        description="More patterns to remove, as `name: RE2 pattern`.",
    )
    scrub_terms: list[str] = Field(
        default_factory=list,
        description="Words and phrases to remove, in any letter case.",
    )
    scrub_terms_file: Path | None = Field(
        None, description="A file of more words to remove, separated by lines or commas."
    )
    scrub_cache: ByteSize = Field(ByteSize(64 * 2**20), description="Memory for caching scrubbed messages.")
