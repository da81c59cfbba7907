"""Where derived tables are kept, and their removal. The sidecar imports this, so it must not import DuckDB.

A segment's table is a hidden file beside it, so that whoever deletes the segment can delete the table too.
For a bucket or a read-only folder, the table goes to the same path under the user's cache folder.
A *merged table* is a copy of several tables of one folder, and goes when any of them does.
An *address* is a segment's path or `s3://` URL.
"""

import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tracetap_record.times import DAY_S

# A sidecar's retention cannot reach another machine's cache, so tables there expire by themselves.
CACHE_LIFETIME_S = 7 * DAY_S
OUTLINE = ".outline"
_MEMBERS = ".members"  # Beside a merged table: the names of the tables in it.
_TABLE = re.compile(r"\.(?P<segment>.+)\.(?P<key>[0-9a-f]{16})\.table(\.\w+)*", re.DOTALL)
_MERGED = re.compile(r"(?P<name>\.[0-9a-f]{16}\.merged)(\.\w+)*")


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
                with _drafting(Path(f"{path}{suffix}")) as draft:
                    shutil.copyfile(f"{table}{suffix}", draft)
            return path
    return None


@contextmanager
def new_merged_table(members: Sequence[Path]) -> Iterator[Path]:
    """Yield the file to write. Its list of members comes first, so that `forget_tables` always finds it."""
    names = b"/".join(os.fsencode(member.name) for member in members)
    path = members[0].with_name(f".{hashlib.sha256(names).hexdigest()[:16]}.merged")
    with _drafting(Path(f"{path}{_MEMBERS}")) as draft:
        draft.write_bytes(names)
    with _drafting(path) as draft:
        yield draft
    try:
        oldest_s = min(member.stat().st_mtime for member in members)
        os.utime(path, (oldest_s, oldest_s))  # In the cache, it expires with its first member.
    except FileNotFoundError:  # A segment was erased or deleted meanwhile.
        path.unlink()


def merged_tables(folders: Iterable[Path]) -> dict[Path, list[Path]]:
    """The merged tables that this user can read, each with its members."""
    found = {}
    for folder in folders:
        for name in sorted(name for name in _hidden_names(folder) if name.endswith(".merged")):
            with suppress(OSError):
                found[folder / name] = [folder / member for member in _members(folder / name)]
    return found


def forget_tables(address: str) -> None:
    """Delete a segment's tables. Call it whenever the segment is rewritten or deleted."""
    for folder in _folders(address):
        _remove(folder, address)


def prune_tables(location: str, segment_names: Iterable[str]) -> None:
    """Delete the tables of a store's segments that are gone, and cached tables that have expired."""
    present, oldest_s = set(segment_names), time.time() - CACHE_LIFETIME_S
    for root in _roots(location):
        for folder, _, _ in root.walk():
            with suppress(OSError):
                _prune(folder, folder.relative_to(root), present)
    for folder, _, names in _cache().walk():
        for name in names:
            with suppress(OSError):
                if (folder / name).stat().st_mtime < oldest_s:
                    (folder / name).unlink()


def _prune(folder: Path, in_store: Path, present: set[str]) -> None:
    prefix = "".join(f"{name}/" for name in in_store.parts)
    _remove_where(folder, lambda table: prefix + table["segment"] not in present, spare_unreadable=True)


@contextmanager
def _drafting(path: Path) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{path.name}.") as draft:
        yield Path(draft.name)
        os.fsync(draft.fileno())
        Path(draft.name).replace(path)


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
    segment = address.rpartition("/")[2]
    _remove_where(folder, lambda table: table["segment"] == segment and table["key"] != except_key)


def _remove_where(
    folder: Path, is_unwanted: Callable[[re.Match[str]], bool], *, spare_unreadable: bool = False
) -> None:
    """Unless it is spared, a merged table of another user goes too, since it may hold an unwanted one."""

    def goes(name: str) -> bool:
        return bool((table := _TABLE.fullmatch(name)) and is_unwanted(table))

    for name in filter(goes, _hidden_names(folder)):
        (folder / name).unlink(missing_ok=True)
    # List again: a merge that ends after this point sees that its member has gone.
    for merged in filter(None, map(_MERGED.fullmatch, sorted(_hidden_names(folder)))):
        try:
            is_gone = any(map(goes, _members(folder / merged["name"])))
        except OSError as error:
            is_gone = not (spare_unreadable and isinstance(error, PermissionError))
        if is_gone:
            (folder / merged.string).unlink(missing_ok=True)


def _hidden_names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name[0] == "."]  # noqa: PTH208 (it is much quicker)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return []


def _members(merged: Path) -> list[str]:
    return os.fsdecode(Path(f"{merged}{_MEMBERS}").read_bytes()).split("/")
