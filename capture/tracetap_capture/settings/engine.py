"""Settings for learning the engine's own figures."""

from pydantic import Field

from tracetap_capture.settings.section import Address, Section


class EngineSettings(Section):
    """Engine"""

    otlp_listen: Address | None = Field(None, description="Receive the engine's spans here (OTLP over HTTP).")
