"""Settings of the traffic path."""

import re
from typing import Self
from urllib.parse import urlsplit

from pydantic import ByteSize, Field, FilePath, field_validator, model_validator

from tracetap_capture.settings.section import Address, HttpUrl, Section


class ProxySettings(Section):
    """Proxy"""

    upstream: HttpUrl = Field(
        description="The inference server, such as localhost:8000. A trailing /v1 is ignored."
    )
    listen: Address = Field("127.0.0.1:8800", description="Where clients connect.")
    workers: int = Field(1, ge=1, le=64, description="Proxy processes on that port. Each can use one core.")
    max_body_bytes: ByteSize = Field(
        ByteSize(32 * 2**20),
        gt=0,
        description="Larger requests and replies are recorded without text.",
    )
    ask_usage: bool = Field(
        True,
        description="Ask the engine for token counts and timings, and hide them from the client.",
    )
    grace_seconds: float = Field(300, ge=0, description="Time for open requests to finish after SIGTERM.")
    silence_seconds: float = Field(21_600, gt=0, description="Close connections that are silent this long.")
    upstream_connect_seconds: float = Field(
        10, gt=0, description="Answer 502 if connecting to the engine takes longer."
    )
    upstream_idle_seconds: float = Field(
        0.25,
        ge=0,
        description="Drop engine connections idle this long. Keep it under half the engine's timeout.",
    )
    upstream_ca: FilePath | None = Field(None, description="PEM certificates to trust for an https upstream.")
    tls_cert: FilePath | None = Field(None, description="PEM certificate for serving clients over TLS.")
    tls_key: FilePath | None = Field(None, description="Private key for tls_cert, if separate.")

    @field_validator("upstream")
    @classmethod
    def _server_root(cls, url: str) -> str:
        """Strip `/v1` and what follows.

        Users paste an SDK's base URL, but clients send that part themselves.
        """
        parts = urlsplit(url)
        if "@" in parts.netloc or parts.query or parts.fragment:
            raise ValueError("should have no password or query, since clients send their own")
        return parts._replace(path=re.sub(r"/v1(/.*)?$", "", parts.path).rstrip("/")).geturl()

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> Self:
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        return self
