"""Who may read the files that tracetap writes: their owner and group, and no one else."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def keep_new_files_private() -> None:
    """Call at the start of a process. A stricter umask stays in force."""
    os.umask(os.umask(0o077) | stat.S_IRWXO)


def copy_access(old: os.stat_result, new: Path) -> None:
    """Copy a file's owner and mode.

    Otherwise the sidecar could not lock or upload a file that root rewrote.
    """
    with suppress(PermissionError):
        os.chown(new, old.st_uid, old.st_gid)
    with suppress(PermissionError):  # Some network file systems have no modes.
        new.chmod(stat.S_IMODE(old.st_mode) & ~stat.S_IRWXO)


def open_to_everyone(path: Path) -> None:
    """Let others read what the group may read, so that a web server can serve it."""
    with suppress(PermissionError):  # It belongs to another user.
        mode = stat.S_IMODE(path.stat().st_mode)
        path.chmod(mode | (mode & (stat.S_IRGRP | stat.S_IXGRP)) >> 3)
