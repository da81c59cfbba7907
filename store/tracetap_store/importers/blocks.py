"""The `hash_ids` of a trace, as the record's chained prefix hashes."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress

from tracetap_record.plurals import plural
from tracetap_record.record import Prefix
from tracetap_store.importers.cells import BadRow, FileRow
from tracetap_store.importers.context import ImportContext

_BLOCK_SIZES = (512, *(2**power for power in range(13)))  # Mooncake's size comes first, so it wins a tie.


def block_ids(row: FileRow) -> list[int] | None:
    ids = row.get("hash_ids")
    with suppress(ValueError, TypeError):
        if isinstance(ids, str):  # a list in a CSV cell
            return [int(block) for block in ids.strip("[]").replace(",", " ").split()]
        return None if ids is None else [int(block) for block in ids]
    raise BadRow("hash_ids should be a list of whole numbers")


def infer_block_size(head: list[FileRow]) -> int:
    """Infer the block size from the rule that a row has one id for each whole or partial block."""
    shapes = []
    for row in head:
        with suppress(BadRow):
            shapes.append((row.count("input_length"), len(block_ids(row) or ())))
    return max(
        _BLOCK_SIZES,
        key=lambda size: sum(-(-length // size) == blocks for length, blocks in shapes),
    )


def block_prefix(row: FileRow, context: ImportContext, block_size: int) -> Prefix | None:
    """A row's `prefix`. The partial last block is kept, because published figures count it."""
    ids, length = block_ids(row), row.count("input_length")
    if ids is None:
        return None
    if len(ids) > -(-length // block_size):
        raise BadRow(
            f"{len(ids)} hash_ids are too many for {plural(length, 'token')} in blocks of {block_size}"
        )
    return chained_prefix([], ids, context, block_size, length)


def chained_prefix(
    known: list[str], ids: Iterable[object], context: ImportContext, block_size: int, length: int
) -> Prefix:
    """Continue the `known` chain of hashes. Ids are always chained, since some traces do not chain them."""
    link = known[-1] if known else context.namespace
    added = [link := hashlib.blake2b(f"{link}{block}".encode(), digest_size=8).hexdigest() for block in ids]
    scheme = f"ids-{context.namespace}"
    return Prefix(scheme=scheme, unit="token", block_size=block_size, hashes=known + added, length=length)
