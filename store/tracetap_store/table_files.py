"""Where derived tables are kept, and their removal. The sidecar imports this, so it must not import DuckDB.

A segment's table is a hidden file beside it, so that whoever deletes the segment can delete the table too.
For a bucket or a read-only folder, the table goes to the same path under the user's cache folder.
An *address* is a segment's path or `s3://` URL.
"""

import glob
import os
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from tracetap_record.times import DAY_S

# A sidecar's retention cannot reach another machine's cache, so tables there expire by themselves.
CACHE_LIFETIME_S = 7 * DAY_S
OUTLINE = ".outline"
_TABLE = re.compile(r"\.(?P<segment>.+)\.[0-9a-f]{16}\.table(\.\w+)?")


def find_table(address: str, key: str) -> Path | None:
    """`key` is 16 hex digits that stand for the segment's content and the table's columns."""
    return next((path for path in _paths(address, key) if os.access(path, os.R_OK)), None)


def keep_table(address: str, key: str, table: Path) -> Path | None:
    """Copy a table and its outline to the first place that can be written, readable by this user alone."""
    for path in _paths(address, key):
        with suppress(OSError):
            if path.exists() and not os.access(path, os.R_OK):  # It belongs to another user.
                continue
            if path.is_relative_to(_cache()):
                _cache().mkdir(parents=True, exist_ok=True, mode=0o700)
                path.parent.mkdir(parents=True, exist_ok=True)
            _remove(path.parent, address, except_key=key)
            for suffix in (OUTLINE, ""):
                with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.") as draft:
                    with Path(f"{table}{suffix}").open("rb") as source:
                        shutil.copyfileobj(source, draft)
                    draft.flush()
                    os.fsync(draft.fileno())
                    Path(draft.name).replace(f"{path}{suffix}")
            return path
    return None


def forget_tables(address: str) -> None:
    """Delete a segment's tables. Call it whenever the segment is rewritten or deleted."""
    for folder in _folders(address):
        _remove(folder, address)


def prune_tables(location: str, segment_names: Iterable[str]) -> None:
    """Delete the tables of a store's segments that are gone, and cached tables that have expired."""
    present, oldest_s = set(segment_names), time.time() - CACHE_LIFETIME_S
    for root in _roots(location):
        for path in root.rglob(".*.table*"):
            found = _TABLE.fullmatch(path.name)
            if found and path.with_name(found["segment"]).relative_to(root).as_posix() not in present:
                with suppress(OSError):
                    path.unlink()
    for path in _cache().rglob(".*.table*"):
        with suppress(OSError):
            if path.stat().st_mtime < oldest_s:
                path.unlink()


def _cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tracetap/tables")  # noqa: PTH111 (Path.home raises without a home)


def _roots(location: str) -> list[Path]:
    if location.startswith("s3://"):
        return [_cache() / "s3" / location.removeprefix("s3://").lstrip("/")]
    folder = Path(location).resolve()
    return [folder, _cache() / "folders" / folder.relative_to(folder.anchor)]


def _folders(address: str) -> list[Path]:
    return _roots(address.rpartition("/")[0] or ".")


def _paths(address: str, key: str) -> Iterator[Path]:
    folder, slash, segment = address.rpartition("/")
    name = f".{segment}.{key}.table"
    if not address.startswith("s3://"):
        yield Path(
            folder + slash + name
        ).absolute()  # Most tables are here, and resolving the folder is slow.
    yield _folders(address)[-1] / name


def _remove(folder: Path, address: str, except_key: str = "") -> None:
    for path in folder.glob(f".{glob.escape(Path(address).name)}.*.table*"):
        if f".{except_key}.table" not in path.name:
            path.unlink(missing_ok=True)
