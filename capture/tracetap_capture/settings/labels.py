"""Settings for labels, and for the latency objective that alerts are measured against."""

import re
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints, model_validator

from tracetap_capture.settings.section import Section
from tracetap_capture.settings.selection import HeaderName
from tracetap_record.columns import column_names

MAX_LABELS = 16
MAX_VALUE_CHARS = 64
NAME_PATTERN = r"^[a-z][a-z0-9_]{0,31}$"
KEY_HASH_PATTERN = r"^[0-9a-f]{16}$"
CREDENTIAL_HEADERS = frozenset(
    {"authorization", "proxy-authorization", "cookie", "x-api-key", "api-key", "x-goog-api-key"}
)


def reserved_names() -> frozenset[str]:
    """Names that a label cannot have, because they mean something else in filters or in Prometheus."""
    return column_names() | {"status_class", "le"}


def _check_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ValueError("should be up to 32 lower-case letters, digits and _, such as cost_center")
    if name in reserved_names():
        raise ValueError(f"'{name}' is already the name of a field; choose another, such as my_{name}")
    return name


def _check_hashes(value: Any) -> Any:
    """Check the key hashes. The error never quotes an entry, which may be an API key pasted by mistake."""
    if not isinstance(value, dict):
        return value
    entries = {str(key).lower(): labels for key, labels in value.items()}
    for number, key in enumerate(entries, 1):
        if not re.fullmatch(KEY_HASH_PATTERN, key):
            raise ValueError(f"entry {number} should be 16 hex digits in quotes, from: tracetap hash --key")
    return entries


LabelName = Annotated[str, AfterValidator(_check_name)]
LabelValue = Annotated[
    str,
    StringConstraints(min_length=1, max_length=MAX_VALUE_CHARS),
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
]


class LabelSource(Section):
    """Where a client sends a label's value. If both are given, the header is tried first."""

    header: HeaderName | None = None
    metadata: Annotated[str, StringConstraints(min_length=1)] | None = None  # a key of the body's `metadata`

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if not (self.header or self.metadata):
            raise ValueError("needs a source, such as {header: x-team} or {metadata: team}")
        if self.header in CREDENTIAL_HEADERS:
            raise ValueError(f"the header {self.header} holds credentials; label API keys with key_labels")
        return self


class LabelSettings(Section):
    """Labels and the latency objective"""

    labels: dict[LabelName, LabelSource] = Field(
        default_factory=dict,
        description="Labels that clients send, such as `team: {header: x-team}`.",
    )
    key_labels: Annotated[dict[str, dict[LabelName, LabelValue]], BeforeValidator(_check_hashes)] = Field(
        default_factory=dict,
        description="Labels by API key hash. They override the client's.",
    )
    slo_ttft_seconds: float = Field(10, gt=0, description="Objective for a stream's time to first token.")
    slo_e2e_seconds: float | None = Field(None, gt=0, description="Objective for a request's total time.")
    slo_target: float = Field(
        0.99, gt=0, lt=1, description="The share of requests that should meet the objectives."
    )

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(sorted({*self.labels, *(name for given in self.key_labels.values() for name in given)}))

    @model_validator(mode="after")
    def _has_few_labels(self) -> Self:
        if len(self.label_names) > MAX_LABELS:
            raise ValueError(f"labels and key_labels may name at most {MAX_LABELS} labels")
        return self
