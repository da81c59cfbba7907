"""Settings of the recorder, the admin port and the destinations of records."""

from pathlib import Path

from pydantic import Field, SecretStr

from tracetap_capture.settings.section import Address, Section


class RecorderSettings(Section):
    """Recorder and exporters"""

    out: Path = Field(Path("captures"), description="The folder for segments.")
    admin: Address = Field("127.0.0.1:8801", description="Where /healthz, /readyz, /metrics and /tail are.")
    tail_token: SecretStr | None = Field(
        None, description="Bearer token for /tail. Without one, /tail works only on a loopback admin address."
    )
    capture: bool = Field(True, description="Whether to capture at all. Traffic passes either way.")
