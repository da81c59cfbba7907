from tracetap_store.data_info import describe_parts
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.importers.context import ImportOptions
from tracetap_store.inputs import locate, parts_of


def describe(data, hub=DEFAULT_HUB):
    """A source's origin, licence and content hash, without loading its records."""
    place = locate(data, hub)
    return describe_parts(place, parts_of(place, ImportOptions()))
