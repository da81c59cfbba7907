"""Settings of the recorder, the admin port and the destinations of records."""

from pathlib import Path
from typing import Literal, Self

from pydantic import ByteSize, Field, SecretStr, field_validator, model_validator

from tracetap_capture.settings.section import Address, HttpUrl, Section


class RecorderSettings(Section):
    """Recorder and exporters"""

    out: Path = Field(Path("captures"), description="The folder for segments.")
    admin: Address = Field("127.0.0.1:8801", description="Where /healthz, /readyz, /metrics and /tail are.")
    tail_token: SecretStr | None = Field(
        None, description="Bearer token for /tail. Without one, /tail works only on a loopback admin address."
    )
    capture: bool = Field(True, description="Whether to capture at all. Traffic passes either way.")
    buffer_bytes: ByteSize = Field(
        ByteSize(256 * 2**20),
        gt=0,
        description="Memory for captures in flight or waiting for the recorder. Past it, captures are lost.",
    )
    segment_bytes: ByteSize = Field(
        ByteSize(256 * 2**20), gt=0, le=2**30, description="Seal a segment at this compressed size."
    )
    segment_seconds: float = Field(300, gt=0, description="Seal a segment at this age.")
    disk_quota_bytes: ByteSize | None = Field(
        None, gt=0, description="The most that segments in the folder may take. No limit by default."
    )
    disk_min_free_bytes: ByteSize | None = Field(
        None,
        ge=0,
        description="Stop writing when only this much is free. By default 10% of the volume, at most 5 GiB.",
    )
    over_quota: Literal["pause", "delete_oldest"] = Field(
        "pause", description="At the quota: count new records as lost, or delete the oldest segments."
    )
    retention_days: float | None = Field(
        None, gt=0, description="Delete local and uploaded segments this long after their last request."
    )
    s3_url: str | None = Field(
        None,
        description="Move sealed segments to s3://BUCKET/PREFIX. The AWS_* variables say how to connect.",
    )
    s3_endpoint: HttpUrl | None = Field(
        None, description="The S3 server, if it is not AWS. Overrides AWS_ENDPOINT_URL for uploads."
    )
    s3_region: str | None = Field(None, description="The bucket's region. Overrides AWS_REGION for uploads.")
    s3_shutdown_seconds: float = Field(
        20, ge=0, description="At shutdown, how long to keep trying to upload what remains."
    )
    otlp_endpoint: HttpUrl | None = Field(
        None,
        description="Send a span for each request to this collector. Overrides OTEL_EXPORTER_OTLP_ENDPOINT.",
    )
    otlp_text: bool = Field(False, description="Put the scrubbed messages into those spans.")
    fail_open: bool = Field(
        False, description="With a bad config, start anyway and pass traffic without capturing it."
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
            raise ValueError("should be s3://BUCKET/PREFIX; another host goes in AWS_ENDPOINT_URL")
        return url

    @model_validator(mode="after")
    def _quota_is_set(self) -> Self:
        if self.over_quota == "delete_oldest" and self.disk_quota_bytes is None:
            raise ValueError("over_quota: delete_oldest needs disk_quota_bytes")
        return self
