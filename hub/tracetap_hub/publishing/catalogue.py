"""The files at the top of a publication: its tier, its terms, a static page, and checksums."""

import hashlib
from importlib.resources import files
from pathlib import Path

from pydantic import BaseModel

from tracetap_hub import card_page
from tracetap_hub.publishing.tiers import PUBLIC, TIERS, Tier
from tracetap_record.errors import TracetapError
from tracetap_store.access import open_to_everyone
from tracetap_store.card import Card, read_card
from tracetap_store.documents import read_document, write_document
from tracetap_store.hub_folder import HubFolder
from tracetap_store.jsonl import replacing

CATALOGUE_FILE, CATALOGUE_VERSION = "catalogue.json", 1
PAGE_FILE, TERMS_FILE, CHECKSUMS_FILE = "index.html", "TERMS.md", "SHA256SUMS"


class _Catalogue(BaseModel):
    version: int = CATALOGUE_VERSION
    tier: str
    datasets: list[str] = []


def refuse_other_contents(out: Path, tier: Tier) -> None:
    """Access is granted to a whole folder, so it may hold only one tier and nothing else."""
    if is_publication(out):
        if (present := _tier_of(out)) != tier.name:
            raise TracetapError(f"{out} holds the {present} tier. Give each tier a folder of its own.")
    elif out.exists() and not (out.is_dir() and all(path.name.startswith(".") for path in out.iterdir())):
        raise TracetapError(
            f"{out} exists and is not a publication. Choose an empty or new folder for --out."
        )


def mark_tier(out: Path, tier: Tier) -> None:
    """Call with the folder locked, before the first dataset is added to it."""
    refuse_other_contents(out, tier)
    if not is_publication(out):
        write_document(out / CATALOGUE_FILE, _Catalogue(tier=tier.name))


def is_publication(folder: Path) -> bool:
    return (folder / CATALOGUE_FILE).exists()


def write(publication: HubFolder) -> None:
    """Rewrite the catalogue, terms, page and checksums to match the datasets."""
    tier = TIERS[_tier_of(publication.root)]
    out, names = publication.root, publication.names()
    contents = {name: sorted(path for path in (out / name).glob("[!.]*") if path.is_file()) for name in names}
    write_document(out / CATALOGUE_FILE, _Catalogue(tier=tier.name, datasets=names))
    _write_text(out / TERMS_FILE, f"# Terms of the {tier.name} tier\n\n{tier.terms}\n")
    _write_text(
        out / PAGE_FILE, _page(tier, [(name, read_card(out / name), contents[name]) for name in names])
    )
    listed = [out / CATALOGUE_FILE, out / TERMS_FILE, out / PAGE_FILE]
    listed += [path for paths in contents.values() for path in paths]
    _write_text(
        out / CHECKSUMS_FILE, "".join(f"{_sha256(path)}  {path.relative_to(out)}\n" for path in listed)
    )
    if tier is PUBLIC:
        folders = {out / parent for path in listed for parent in path.relative_to(out).parents}
        for path in [*listed, out / CHECKSUMS_FILE, *folders]:
            open_to_everyone(path)


def _tier_of(out: Path) -> str:
    return read_document(out / CATALOGUE_FILE, _Catalogue, CATALOGUE_VERSION).tier


def _page(tier: Tier, datasets: list[tuple[str, Card, list[Path]]]) -> str:
    from jinja2 import Environment, StrictUndefined

    source = files(__package__).joinpath("catalogue.html").read_text("utf-8")
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string(source).render(tier=tier, datasets=datasets, words=card_page)


def _write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
