"""Finding what a source's name refers to, and listing its parts."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from tracetap_record.errors import TracetapError
from tracetap_record.units import with_scheme
from tracetap_store.hub_folder import CARD_FILE, KINDS, RECORDS_FILE, HubFolder
from tracetap_store.importers import RECORDS, recognise
from tracetap_store.importers.context import ImportOptions
from tracetap_store.importers.rows import opened
from tracetap_store.parts import FilePart, SegmentPart, SidecarPart, SourcePart, file_version
from tracetap_store.segment_format import MANIFEST, OPEN, SEALED, instance_of, stem_of
from tracetap_store.sidecar_client import is_sidecar
from tracetap_store.store import FolderStore, Segment, Store, open_store
from tracetap_store.table_files import prune_tables

BUCKET_THREADS = 16
_LINE_FILES = re.compile(r"\.jsonl(\.gz)?$", re.IGNORECASE)
_TABLE_FILES = re.compile(r"\.(parquet|csv|tsv|json)(\.gz|\.zst)?$", re.IGNORECASE)
_NOT_DATA = ("run.json", ".manifest.json")


def locate(data: str | Path, hub: Path) -> Path | str:
    """Resolve a source to a path, an S3 prefix or a sidecar's address. A path wins over a dataset's name."""
    if not str(data).strip():
        raise TracetapError("A source's name is empty. Is a shell variable unset?")
    if str(data).startswith("s3://"):
        return str(data)
    if Path(data).exists():
        return Path(data)
    if is_sidecar(address := with_scheme(str(data))):
        return address
    if str(data).split("/")[0] in KINDS:
        return HubFolder(hub).find(str(data))
    raise TracetapError(f"No file, folder or dataset '{data}'. For the datasets, see: tracetap hub ls")


def is_dataset(place: Path | str) -> bool:
    return isinstance(place, Path) and (place / CARD_FILE).is_file()


def parts_of(place: Path | str, options: ImportOptions, *, may_be_empty: bool = False) -> list[SourcePart]:
    parts: list[SourcePart]
    if isinstance(place, str):
        parts = [SidecarPart(place)] if is_sidecar(place) else _bucket(open_store(place))
    elif is_dataset(place):
        if not (place / RECORDS_FILE).exists():
            raise TracetapError(
                f"{place} holds a card but no records. The public tier publishes only statistics."
            )
        parts = [FilePart(place / RECORDS_FILE, RECORDS.name, options, file_version(place / RECORDS_FILE))]
    elif place.is_dir() and HubFolder(place).exists():
        raise TracetapError(
            f"{place} is a whole hub. Name one of its datasets: tracetap hub ls --hub {place}"
        )
    elif place.is_dir():
        parts = _folder(place, options)
    elif place.is_file():
        parts = [_file(place, options)]
    else:
        raise TracetapError(f"{place} is a pipe or a device, and can be read only once. Save it as a file.")
    if not (parts or may_be_empty):
        raise TracetapError(f"{place} holds no captures and no data files.")
    return parts


def _bucket(store: Store) -> list[SourcePart]:
    segments = store.segments()
    prune_tables(store.location, (segment.name for segment in segments))
    with ThreadPoolExecutor(BUCKET_THREADS) as pool:
        return list(pool.map(partial(SegmentPart.of, store), segments))


def _file(path: Path, options: ImportOptions, *, in_folder: bool = False) -> SourcePart:
    if is_segment_file(path):
        status = path.stat()
        segment = Segment(path.name, status.st_size, str(status.st_mtime_ns))
        return SegmentPart.of(FolderStore(path.parent), segment)
    form = recognise(path, options)
    can_be_erased = in_folder and form is RECORDS and path.name.endswith(SEALED)
    part = FilePart(path, form.name, options)
    return replace(part, version=file_version(path)) if can_be_erased and part.is_json_lines() else part


def is_segment_file(path: Path) -> bool:
    """Whether a sidecar wrote the file. A public *.jsonl.zst has neither a sidecar's name nor a manifest."""
    if not path.name.endswith(SEALED):
        return path.name.endswith(OPEN)
    return bool(instance_of(path.name)) or path.with_name(stem_of(path.name) + MANIFEST).exists()


def _folder(folder: Path, options: ImportOptions) -> list[SourcePart]:
    """Find segments and other JSONL files. If there are none, find tables, such as Parquet shards."""
    store, files = FolderStore(folder), []
    for parent, folders, names in folder.walk():
        folders[:] = [name for name in folders if name[0] not in "._"]
        files += [parent / name for name in names if name[0] not in "._" and not name.endswith(_NOT_DATA)]
    segments = store.segments()
    prune_tables(store.location, (segment.name for segment in segments))
    written = [segment for segment in segments if is_segment_file(folder / segment.name)]
    lines = sorted(path for path in files if _LINE_FILES.search(path.name))
    tables = [] if segments or lines else sorted(path for path in files if _TABLE_FILES.search(path.name))
    others = [folder / segment.name for segment in sorted(set(segments) - set(written))] + lines + tables
    return [
        *(SegmentPart.of(store, segment) for segment in written),
        *(
            _file(path, options, in_folder=True)
            for path in others
            if path.is_file() and _holds_something(path)
        ),
    ]


def _holds_something(path: Path) -> bool:
    with opened(path) as file:
        return bool(file.peek(1))
