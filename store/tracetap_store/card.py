"""A dataset's card as data. It holds no clock time or path, so the same input gives the same card."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from tracetap_store.documents import read_document
from tracetap_store.hub_folder import CARD_FILE
from tracetap_store.missing import Missing
from tracetap_store.provenance import Source

CARD_VERSION = 1


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class TimeRange(_Part):
    start: str
    end: str
    duration_s: float | None = None
    clock: str = "utc"  # or `relative`, for a trace that starts at 0, or `simulated`


class Spread(_Part):
    """Statistics of a length, over the requests for which it is known."""

    unit: str  # `tokens`, or `bytes` of text where nothing counted tokens
    requests: int
    mean: float
    p50: float
    p90: float
    p99: float


class Statistics(_Part):
    input: Spread | None = None
    output: Spread | None = None
    flagged: int = 0
    with_text: int = 0
    with_server_metrics: int = 0
    block_tokens: int | None = None  # the block size of most prefix hashes
    origins: dict[str, int] = {}
    scenarios: dict[str, int] = {}
    flags: dict[str, int] = {}
    model_versions: dict[str, int] = {}
    replacements: dict[str, int] = {}
    strata: dict[str, int] = {}


class Card(_Part):
    version: int = CARD_VERSION
    name: str
    # The six required items. They are optional here, so that `missing` can list all that are absent.
    time_range: TimeRange | None = None
    request_count: int | None = None
    mean_input_length: float | None = None
    mean_output_length: float | None = None
    model_version: str | None = None
    scrubbing_notes: str | None = None
    usage_limits: str | None = None

    mixed_model_versions: bool = False
    length_unit: str | None = None
    tokenizer: str | None = None
    seeds: dict[str, int] = {}
    licence: str | None = None
    sources: list[Source] = []
    content_hash: str | None = None  # SHA-256 of the records, decompressed
    filtered: bool = False
    thresholds: dict[str, int] = {}
    cleaning: dict[str, int] = {}
    engine_settings: dict[str, Any] = {}
    sample_rate: float = 1
    missing_requests: Missing | None = None  # what its captures lost or left out
    tier: str | None = None  # set only in a publication
    statistics: Statistics | None = None
    notes: list[str] = []
    plots: list[str] = []

    def missing(self) -> list[str]:
        """The items that are absent or blank. A set without answers, such as LongBench v2, has no output."""
        needed = ["time_range", "request_count", "mean_input_length", "mean_output_length", "model_version"]
        needed += ["scrubbing_notes", "usage_limits", "licence", "sources", "content_hash"]
        if self.statistics and not self.statistics.output:
            needed.remove("mean_output_length")
        return [item for item in needed if _is_blank(getattr(self, item))]


def read_card(dataset: Path) -> Card:
    return read_document(dataset / CARD_FILE, Card, CARD_VERSION)


def _is_blank(value: object) -> bool:
    return value in (None, []) or (isinstance(value, str) and not value.strip())
