"""A hub on disk: dataset names, and atomic changes.

A dataset is built in a draft folder that its writer keeps locked. Renaming the draft to `*.ready` is the
commit. From then on anyone who holds the hub's lock can finish the move, so a kill at any point leaves
either the old dataset or the new one.
"""

import difflib
import fcntl
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tracetap_record.errors import TracetapError

DEFAULT_HUB = Path("datasets")
KINDS = ("flows", "samples", "logs")
RECORDS_FILE = "records.jsonl.zst"
CARD_FILE = "card.json"
INDEX_FILE = "index.sqlite"
COPIES_FILE = "copies.json"
_WORK_FOLDER = ".tracetap-drafts"
_NAME_PART = re.compile(r"\w[\w.+-]{0,63}")


def is_name(text: str) -> bool:
    kind, *parts = text.split("/")
    return kind in KINDS and len(parts) == 3 and all(map(_NAME_PART.fullmatch, parts))


def checked_name(text: str) -> str:
    if not is_name(name := text.strip().removesuffix("/")):
        raise TracetapError(
            f"'{text}' is not a dataset's name. Write KIND/SOURCE/SCENARIO/DATE, like "
            "flows/prod/chat/2026-03-02. KIND is flows, samples or logs; the rest is letters, digits and ._-+"
        )
    return name


class HubFolder:
    def __init__(self, root: Path) -> None:
        self.root = root
        self._work = root / _WORK_FOLDER
        self._is_locked = False

    def exists(self) -> bool:
        return (self.root / INDEX_FILE).exists() or bool(self.names())

    def require(self) -> None:
        if not self.exists():
            raise TracetapError(
                f"No hub at {self.root}. Name it with --hub, or start one with: tracetap hub add"
            )

    def refuse_inside(self, path: Path) -> None:
        """Refuse an output path inside the hub's own folders."""
        root, path = self.root.resolve(), path.resolve()
        if path == root or any(path.is_relative_to(root / own) for own in (*KINDS, INDEX_FILE, COPIES_FILE)):
            raise TracetapError(f"{path} belongs to the hub. Choose another --out.")

    def drafts(self) -> list[Path]:
        """The draft folders. While the hub is locked, all of them belong to running writers."""
        return sorted(self._work.glob("*"))

    def place(self, name: str) -> Path:
        """The folder of the dataset with this name, whether or not it exists."""
        path = self.root / checked_name(name)
        if not path.resolve().is_relative_to(self.root.resolve()):
            raise TracetapError(f"{path} leads out of the hub through a symbolic link. Remove the link.")
        return path

    def names(self) -> list[str]:
        self._catch_up()
        cards = (card for kind in KINDS for card in self.root.glob(f"{kind}/*/*/*/{CARD_FILE}"))
        return sorted(filter(is_name, (card.parent.relative_to(self.root).as_posix() for card in cards)))

    def find(self, name: str) -> Path:
        """The folder of a dataset that exists."""
        self._catch_up()
        if is_name(name.removesuffix("/")) and (self.place(name) / CARD_FILE).exists():
            return self.place(name)
        close = difflib.get_close_matches(name, self.names(), n=1)
        hint = f"Did you mean '{close[0]}'? " if close else ""
        raise TracetapError(f"No dataset '{name}' in {self.root}. {hint}See: tracetap hub ls")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the hub against other writers, and clean up after any that were killed."""
        if self._is_locked:
            yield
            return
        self.root.mkdir(parents=True, exist_ok=True)
        with _flock(self.root):
            self._is_locked = True
            try:
                self._settle()
                yield
            finally:
                self._is_locked = False

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """A folder to build a dataset in, for `commit`. Its parent is for scratch files."""
        folder = self._work / secrets.token_hex(8)
        with ExitStack() as held:
            with self.locked():
                (folder / "dataset").mkdir(parents=True)
                held.enter_context(_flock(folder))
            try:
                yield folder / "dataset"
            finally:
                held.close()
                with self.locked():
                    self._settle()

    def commit(self, draft: Path, name: str) -> None:
        """Put the draft in the dataset's place. An empty draft removes the dataset."""
        with self.locked():
            place = self.place(name)
            if place.exists() and not (place / CARD_FILE).exists() and any(place.iterdir()):
                raise TracetapError(
                    f"{place} holds files but no {CARD_FILE}. Move them, or choose another name."
                )
            (draft.parent / "name").write_text(name, "utf-8")
            for path in (*draft.iterdir(), draft, draft.parent / "name", draft.parent):
                _sync(path)
            draft.parent.rename(draft.parent.with_suffix(".ready"))
            self._settle()

    def _catch_up(self) -> None:
        if any(self._work.glob("*.ready")):
            with self.locked():
                pass

    def _settle(self) -> None:
        for folder in self._work.glob("*"):
            if folder.suffix == ".ready" and (folder / "dataset").exists():
                self._move_in(folder)
            if folder.suffix == ".ready" or _is_abandoned(folder):
                shutil.rmtree(folder)
        with suppress(OSError):
            self._work.rmdir()

    def _move_in(self, ready: Path) -> None:
        place, dataset = self.place((ready / "name").read_text("utf-8")), ready / "dataset"
        if place.exists():
            place.rename(ready / "replaced")
        if any(dataset.iterdir()):
            place.parent.mkdir(parents=True, exist_ok=True)
            dataset.rename(place)
            _sync(place.parent)
        else:
            dataset.rmdir()


@contextmanager
def _flock(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


def _is_abandoned(draft: Path) -> bool:
    with suppress(BlockingIOError), _flock(draft, fcntl.LOCK_NB):
        return True
    return False


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
