"""Settings of the recorder, the admin port and the destinations of records."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ByteSize, Field, SecretStr, field_validator, model_validator

from tracetap_capture.settings.section import Address, HttpUrl, Section


class RecorderSettings(Section):
    """Recorder and exporters"""

    out: Path = Field(Path("captures"), description="Folder for the captures.")
    admin: Address = Field("127.0.0.1:8801", description="Address for probes, /metrics and /tail.")
    tail_token: SecretStr | None = Field(
        None, description="Token for /tail. Required unless admin is on loopback."
    )
    capture: bool = Field(True, description="Record requests. Traffic passes either way.")
    buffer_bytes: ByteSize = Field(
        ByteSize(256 * 2**20),
        gt=0,
        description="Memory for requests that are not yet recorded.",
    )
    segment_bytes: ByteSize = Field(
        ByteSize(256 * 2**20), gt=0, le=2**30, description="Start a new segment file at this size."
    )
    segment_seconds: float = Field(300, gt=0, description="Start a new segment file at this age.")
    disk_quota_bytes: ByteSize | None = Field(None, gt=0, description="Size limit for the capture folder.")
    disk_min_free_bytes: ByteSize | None = Field(
        None,
        ge=0,
        description="Disk space to leave free. Default: 10%, at most 5 GiB.",
    )
    over_quota: Literal["pause", "delete_oldest"] = Field(
        "pause", description="At the size limit, `pause` recording or `delete_oldest` segments."
    )
    retention_days: float | None = Field(
        None, gt=0, description="Delete local and uploaded segments at this age."
    )
    s3_url: str | None = Field(
        None,
        description="Move finished segments to s3://BUCKET/PREFIX.",
    )
    s3_endpoint: HttpUrl | None = Field(None, description="The S3 server, if not AWS.")
    s3_region: str | None = Field(None, description="The bucket's region.")
    s3_shutdown_seconds: float = Field(20, ge=0, description="Time for the last uploads at shutdown.")
    otlp_endpoint: HttpUrl | None = Field(
        None,
        description="Send a span per request to this collector.",
    )
    otlp_text: bool = Field(False, description="Include the scrubbed messages in spans.")
    fail_open: bool = Field(
        False, description="With invalid settings, pass traffic and store no text instead of exiting."
    )

    def min_free_bytes(self, volume_bytes: int) -> int:
        default = min(volume_bytes // 10, 5 * 2**30)
        return default if self.disk_min_free_bytes is None else self.disk_min_free_bytes

    @field_validator("out")
    @classmethod
    def _is_local(cls, out: Path) -> Path:
        if out.parts[:1] == ("s3:",):
            raise ValueError("should be a local folder; name the bucket in --s3-url")
        return out.expanduser()

    @field_validator("s3_url")
    @classmethod
    def _names_a_bucket(cls, url: str | None) -> str | None:
        if url is not None and not (url.startswith("s3://") and url[5:].partition("/")[0]):
            raise ValueError("should be s3://BUCKET/PREFIX; another host goes in s3_endpoint")
        return url

    @model_validator(mode="after")
    def _quota_is_set(self) -> Self:
        if self.over_quota == "delete_oldest" and self.disk_quota_bytes is None:
            raise ValueError("over_quota: delete_oldest needs disk_quota_bytes")
        return self
