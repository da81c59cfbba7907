"""Removing a dataset from a hub or a publication."""

from tracetap_hub import index
from tracetap_hub.copies import Copy, copies_of
from tracetap_hub.publishing import catalogue
from tracetap_store.hub_folder import RECORDS_FILE, HubFolder
from tracetap_store.table_files import forget_tables


def remove_datasets(hub: HubFolder, names: list[str]) -> list[Copy]:
    """Remove all of them, or none if a name is wrong. Return the exports and publications that remain."""
    hub.require()
    with hub.locked():
        places = {name.removesuffix("/"): hub.find(name) for name in names}
        for name, place in places.items():
            with hub.draft() as empty:
                index.commit(hub, empty, name)
            forget_tables(str(place / RECORDS_FILE))
        if catalogue.is_publication(hub.root):
            index.discard(hub)
            catalogue.write(hub)
        # They stay on the hub's list, so that `erase` still finds them.
        return [copy for copy in copies_of(hub) if copy.dataset in places and copy.path.exists()]
