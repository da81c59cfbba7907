"""Images are never stored, so a replay sends a generated one of the recorded size."""

import base64
import hashlib
import struct
import zlib
from functools import lru_cache

from tracetap_record.record import Part

MAX_SIDE_PIXELS = 16_384  # A client may claim any size in an image's header.


def image_base64(part: Part) -> str:
    """A PNG in base64. Equal originals give equal images and others differ, so image caches act the same."""
    width, height = (min(side or 1, MAX_SIDE_PIXELS) for side in (part.get("width"), part.get("height")))
    return _striped_png(width, height, part.get("hash") or "")


def image_url(part: Part) -> str:
    return f"data:image/png;base64,{image_base64(part)}"


@lru_cache(maxsize=256)
def _striped_png(width: int, height: int, seed: str) -> str:
    """One bit for each pixel, which takes a few milliseconds even for a 4K screenshot."""
    noise = hashlib.shake_128(seed.encode()).digest(6 + (width + 7) // 8)
    two_colours, row = noise[:6], b"\0" + noise[6:]
    chunks = (
        b"IHDR" + struct.pack("!IIBBBBB", width, height, 1, 3, 0, 0, 0),
        b"PLTE" + two_colours,
        b"IDAT" + zlib.compress(row * height, 1),
        b"IEND",
    )
    framed = (
        struct.pack("!I", len(chunk) - 4) + chunk + struct.pack("!I", zlib.crc32(chunk)) for chunk in chunks
    )
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(framed)).decode()
