"""`tracetap.read`: every record of one source, for Python programs."""

from collections.abc import Iterator
from pathlib import Path

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.card import read_card
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.importers.context import ImportOptions
from tracetap_store.inputs import is_dataset, locate, parts_of
from tracetap_store.record_lines import valid_records


def read(data: str | Path, hub: str | Path = DEFAULT_HUB) -> Iterator[Record]:
    """Yield a source's records in order of arrival, each once, flagged ones included.

    `data` is a dataset's name in the hub, a capture folder, an `s3://` prefix, a sidecar's address, a file
    of records or a public trace. Each record has passed the schema; none is cleaned or scrubbed here.
    A damaged segment is an error, because a program cannot be shown what is missing.
    """
    place = locate(data, Path(hub))
    if is_dataset(place):  # It is in order already.
        read_card(Path(place))
        return filter(None, valid_records(parts_of(place, ImportOptions())[0], []))
    from tracetap_store.reader import open_requests  # DuckDB takes a while to load.

    requests = open_requests(data, hub=hub)
    if not requests.reader.parts:
        raise TracetapError(f"{place} holds no captures and no data files.")
    if requests.missing.damage:
        raise TracetapError(requests.missing.damage[0])
    return requests.records(halves=True)
