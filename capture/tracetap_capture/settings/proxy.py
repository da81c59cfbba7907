"""Settings of the traffic path."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, FilePath, field_validator, model_validator

from tracetap_capture.settings.section import Address, HttpUrl, Section


class ProxySettings(Section):
    """Proxy"""

    upstream: HttpUrl = Field(
        description="The inference server, such as http://127.0.0.1:8000. A trailing /v1 is ignored."
    )
    listen: Address = Field("127.0.0.1:8800", description="Where clients connect.")
    max_body_bytes: ByteSize = Field(
        ByteSize(32 * 2**20),
        gt=0,
        description="Capture limit for one request or reply. A larger one passes, recorded without text.",
    )
    ask_usage: bool = Field(
        True,
        description="Ask for usage in streams where the engine needs asking, and hide the extra event.",
    )
    grace_seconds: float = Field(
        300, ge=0, description="After SIGTERM, how long requests in flight may take to finish."
    )
    silence_seconds: float = Field(
        21_600, gt=0, description="Close a connection on which nothing has moved for this long."
    )
    upstream_connect_seconds: float = Field(
        10, gt=0, description="Answer 502 if connecting to the engine takes longer."
    )
    upstream_idle_seconds: float = Field(
        0.25,
        ge=0,
        description="Reuse a connection to the engine only if idle for less. "
        "Keep it under half of the engine's keep-alive timeout.",
    )
    upstream_ca: FilePath | None = Field(
        None, description="Trust these certificates (PEM) for an https upstream, instead of the system's."
    )
    tls_cert: FilePath | None = Field(None, description="Serve clients over TLS with this chain (PEM).")
    tls_key: FilePath | None = Field(None, description="The key for tls_cert, unless that file holds it.")

    @field_validator("upstream")
    @classmethod
    def _server_root(cls, url: str) -> str:
        """Users paste an SDK's base URL or a whole endpoint, but clients send the /v1 part themselves."""
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("should have no password or query, since clients send their own")
        return parts._replace(path=re.sub(r"/v1(/.*)?$", "", parts.path).rstrip("/")).geturl()

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self
