"""Settings of the traffic path."""

from pydantic import ByteSize, Field

from tracetap_capture.settings.section import Address, HttpUrl, Section


class ProxySettings(Section):
    """Proxy"""

    upstream: HttpUrl = Field(description="The inference server, such as http://127.0.0.1:8000.")
    listen: Address = Field("127.0.0.1:8800", description="Where clients connect.")
    max_body_bytes: ByteSize = Field(
        ByteSize(32 * 2**20),
        gt=0,
        description="Capture limit for one request or reply. A larger one passes, recorded without text.",
    )
    grace_seconds: float = Field(
        300, ge=0, description="After SIGTERM, how long requests in flight may take to finish."
    )
