"""The triggers, compiled for Hyperscan. That takes a second, so the result is kept like Python's bytecode."""

import hashlib
import os
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import hyperscan

FOLDER = Path(__file__).parent / "__pycache__"


@cache
def load_database(triggers: tuple[str, ...], once: tuple[int, ...]) -> hyperscan.Database:
    """Every trigger ignores letter case. Those numbered in `once` report only their first match."""
    name = hashlib.sha256(ascii((triggers, once, version("hyperscan"))).encode()).hexdigest()[:16]
    path = FOLDER / f"triggers-{name}.hyperscan"
    with suppress(OSError, hyperscan.error):  # It is missing or damaged, or was built for another processor.
        return hyperscan.loadb(path.read_bytes(), hyperscan.HS_MODE_BLOCK)
    flags = [
        hyperscan.HS_FLAG_CASELESS
        | (0 if trigger.isascii() else hyperscan.HS_FLAG_UTF8)
        | (hyperscan.HS_FLAG_SINGLEMATCH if number in once else 0)
        for number, trigger in enumerate(triggers)
    ]
    database = hyperscan.Database()
    database.compile([trigger.encode() for trigger in triggers], range(len(triggers)), flags=flags)
    with suppress(OSError):  # The installation may be read-only.
        FOLDER.mkdir(exist_ok=True)
        (draft := path.with_suffix(f".{os.getpid()}")).write_bytes(hyperscan.dumpb(database))
        draft.replace(path)
    return database
