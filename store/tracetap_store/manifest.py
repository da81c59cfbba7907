"""The manifest that is stored beside each sealed segment."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tracetap_record.errors import TracetapError
from tracetap_store.documents import NewerDocumentError, parse_document
from tracetap_store.totals import BusyTime, UnrecordedUsage

MANIFEST_VERSION = 1


class UnreadableManifest(TracetapError):
    """It is damaged, or from a later release."""


class _Open(BaseModel):
    """A model that keeps unknown fields, which a later release may have added."""

    model_config = ConfigDict(extra="allow", defer_build=True)


class Counts(_Open):
    """The requests that ended since the previous manifest: seen = written + left out + lost."""

    seen: int = 0
    written: int = 0
    left_out: dict[str, int] = Field(default_factory=dict)
    lost: dict[str, int] = Field(default_factory=dict)
    noise: dict[str, int] = Field(default_factory=dict)  # The `noise` of `left_out`, by rule.
    uncaptured: dict[str, int] = Field(default_factory=dict)  # On other routes, so not in `seen`.
    erased: int = 0  # Records that were written and later erased.


class EngineFacts(_Open):
    name: str | None = None
    version: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class Manifest(_Open):
    version: int = MANIFEST_VERSION
    segment: str = ""  # The file's name, without folders.
    instance: str | None = None
    records: int = 0  # Lines in the file now.
    size_bytes: int = 0
    sha256: str = ""
    first_timestamp: str | None = None  # The earliest and latest arrival; null without records.
    last_timestamp: str | None = None
    complete: bool = True  # False after a crash: requests may be missing from the counts.
    counts: Counts = Field(default_factory=Counts)
    unrecorded: list[UnrecordedUsage] = Field(default_factory=list)
    busy: list[BusyTime] = Field(default_factory=list)
    # What the records were made with; null in a segment that was recovered after a crash.
    content: str | None = None
    sample_rate: float | None = None
    key_id: str | None = None
    tokenizer: str | None = None
    scrub_rules_version: int | str | None = None
    engine: EngineFacts | None = None


def parse_manifest(data: bytes, name: str) -> Manifest:
    try:
        return parse_document(data, name, Manifest, MANIFEST_VERSION)
    except NewerDocumentError as error:
        raise UnreadableManifest(str(error)) from None
    except TracetapError:
        raise UnreadableManifest(
            f"{name} is damaged. Delete it: its segment can be read without it."
        ) from None
