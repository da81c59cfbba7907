"""The hub's list of its exports and publications, so that `erase` can find them."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from tracetap_store.card import Card
from tracetap_store.documents import read_document, write_document
from tracetap_store.hub_folder import COPIES_FILE, HubFolder

COPIES_VERSION = 1


class Copy(BaseModel):
    model_config = ConfigDict(extra="allow")

    path: Path
    form: str  # an export's format, or `publication`
    dataset: str
    content_hash: str | None  # the dataset's, when the copy was made


class _Copies(BaseModel):
    model_config = ConfigDict(extra="allow")

    version: int = COPIES_VERSION
    copies: list[Copy] = []


def copies_of(hub: HubFolder) -> list[Copy]:
    return _listed(hub).copies


def note_copy(hub: HubFolder, path: Path, form: str, card: Card) -> None:
    """Call before writing the copy, so that a kill cannot leave an unlisted one."""
    copy = Copy(path=path.resolve(), form=form, dataset=card.name, content_hash=card.content_hash)
    with hub.locked():
        listed = _listed(hub)
        listed.copies = [*(other for other in listed.copies if other.path != copy.path), copy]
        write_document(hub.root / COPIES_FILE, listed)


def _listed(hub: HubFolder) -> _Copies:
    path = hub.root / COPIES_FILE
    return read_document(path, _Copies, COPIES_VERSION) if path.exists() else _Copies()
