"""Where a source's records came from, what made them, and a hash of them."""

import hashlib
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

from tracetap_store.card import read_card
from tracetap_store.importers import FORMATS, RECORDS
from tracetap_store.importers.cells import BadRow
from tracetap_store.inputs import is_dataset
from tracetap_store.manifest import Manifest
from tracetap_store.parts import FilePart, SegmentPart, SourcePart
from tracetap_store.provenance import OWN, Source
from tracetap_store.record_lines import valid_record
from tracetap_store.runs import RunManifest, read_run
from tracetap_store.sealing import sha256_once_sealed
from tracetap_store.segment_format import OPEN


@dataclass(frozen=True, slots=True)
class DataInfo:
    name: str
    content_hash: str
    sources: list[Source]
    manifests: list[Manifest] = field(default_factory=list)
    engine_settings: dict[str, Any] = field(default_factory=dict)
    sample_rate: float = 1.0

    @property
    def licence(self) -> str:
        return " and ".join(sorted({source.licence for source in self.sources}))


def combined(infos: list[DataInfo]) -> DataInfo:
    if len(infos) == 1:
        return infos[0]
    hashes = "".join(sorted(info.content_hash for info in infos))
    return DataInfo(
        name=", ".join(info.name for info in infos),
        content_hash=f"sha256:{hashlib.sha256(hashes.encode()).hexdigest()}",
        sources=list(dict.fromkeys(source for info in infos for source in info.sources)),
        manifests=[manifest for info in infos for manifest in info.manifests],
        engine_settings=agreed([info.engine_settings for info in infos]),
        sample_rate=min(info.sample_rate for info in infos),
    )


def describe_parts(place: Path | str, parts: list[SourcePart]) -> DataInfo:
    if is_dataset(place):
        card = read_card(Path(place))
        return DataInfo(
            card.name, card.content_hash or "", card.sources, [], card.engine_settings, card.sample_rate
        )
    digest, manifests = hashlib.sha256(), []
    for part in parts:
        checksum, manifest = _checksum(part)
        digest.update(checksum.encode())
        manifests += [manifest] if manifest else []
    run = read_run(place) if isinstance(place, Path) else None
    settings = [manifest.engine.settings for manifest in manifests if manifest.engine]
    return DataInfo(
        name=str(place),
        content_hash=f"sha256:{digest.hexdigest()}",
        sources=_sources(parts, run),
        manifests=manifests,
        engine_settings=agreed(settings) or (run and run.engine.get("settings")) or {},
        sample_rate=min((m.sample_rate for m in manifests if m.records and m.sample_rate), default=1.0),
    )


def agreed(settings: list[dict[str, Any]]) -> dict[str, Any]:
    """The engine settings that are the same on every engine."""
    merged = {name: value for one in settings for name, value in one.items()}
    return {
        name: value for name, value in merged.items() if all(s.get(name, value) == value for s in settings)
    }


def _checksum(part: SourcePart) -> tuple[str, Manifest | None]:
    if isinstance(part, SegmentPart):
        if part.manifest:
            return part.manifest.sha256, part.manifest
        try:
            file = part.open()
        except FileNotFoundError:
            return "", None
    elif isinstance(part, FilePart):
        file = part.path.open("rb")
    else:  # A sidecar's records change all the time.
        return part.name, None
    with file:
        if part.name.endswith(OPEN):  # So that sealing changes no hash.
            return sha256_once_sealed(file), None
        return hashlib.file_digest(cast(BufferedReader, file), "sha256").hexdigest(), None


def _sources(parts: list[SourcePart], run: RunManifest | None) -> list[Source]:
    sources = list(dict.fromkeys(map(_source, parts)))
    if run and run.data_sources and any(source.origin != "synthetic" for source in sources):
        return [source.model_copy(update={"is_run": True}) for source in run.data_sources]
    return sources


def _source(part: SourcePart) -> Source:
    """If in doubt, treat records as captured, because captured records are never made public."""
    form, origins = FORMATS[part.format], set()
    for line in part.lines() if isinstance(part, FilePart) else ():
        try:
            record = valid_record(part, line)
        except BadRow:
            continue
        origin = record.get("origin")
        # Timings mean that this is the result of a run, and the record does not say whose load it played.
        was_played = origin == "synthetic" and (record.get("timing") or record.get("server_metrics"))
        origins.add("captured" if was_played or origin not in ("imported", "synthetic") else origin)
        if "captured" in origins or form is not RECORDS:
            break
    if "captured" in origins or not origins:
        return Source(format=form.name, origin="captured", licence=OWN)
    if origins == {"synthetic"}:
        return Source(format=form.name, origin="synthetic", licence=OWN)
    return Source(format=form.name, origin="imported", licence=form.licence, credit=form.credit)
