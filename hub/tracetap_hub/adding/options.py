"""The options of `hub add`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tracetap_hub.cleaning.cleaner import CleaningSettings
from tracetap_hub.cleaning.filters import Thresholds
from tracetap_record.selection import Selection
from tracetap_store.importers.context import ImportOptions


@dataclass(frozen=True, slots=True)
class AddOptions:
    settings: CleaningSettings
    reading: ImportOptions = field(default_factory=ImportOptions)
    thresholds: Thresholds | None = field(default_factory=Thresholds)  # None leaves the dataset unfiltered
    logs: tuple[Path, ...] = ()
    log_columns: Mapping[str, str] = field(default_factory=dict)
    selection: Selection = field(default_factory=Selection)
    per_stratum: int = 1000
    licence: str | None = None
    credit: str | None = None
    usage_limits: str | None = None
    model_version: str | None = None
    skips_bad_rows: bool = False
    allows_damage: bool = False
    replaces: bool = False
    spark: str | None = None
