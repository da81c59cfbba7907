"""A GET request to the engine or the GPU exporter, limited in time and size.

Each request opens a new connection: behind a Service, a kept-alive one would always reach the same replica
and hide that there are others. Redirects and proxy variables are ignored, so the key goes nowhere else.
"""

import http.client
import ssl
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

MAX_PAGE_BYTES = 16 * 2**20
TIMEOUT_S = 3


class PageTooLargeError(OSError):
    pass


@dataclass(frozen=True, slots=True)
class Page:
    status: int
    headers: http.client.HTTPMessage
    body: bytes


@cache
def tls_context(ca_file: Path | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=ca_file)


def fetch(url: str, api_key: str | None = None, ca_file: Path | None = None) -> Page:
    """Raises OSError if the complete answer does not arrive in time."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    headers = {"user-agent": "tracetap", "connection": "close"}
    if api_key:
        headers["authorization"] = f"Bearer {api_key.strip()}"
    if parts.scheme == "https":
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            host, timeout=TIMEOUT_S, context=tls_context(ca_file)
        )
    else:
        connection = http.client.HTTPConnection(host, timeout=TIMEOUT_S)
    try:
        connection.request("GET", f"{parts.path or '/'}?{parts.query}".removesuffix("?"), headers=headers)
        with connection.getresponse() as reply:
            return Page(reply.status, reply.headers, _read(reply))
    except (http.client.HTTPException, ValueError) as error:
        # Give only the error's type: its message may quote the key or the answer.
        raise OSError(f"bad HTTP ({type(error).__name__})") from None
    finally:
        connection.close()


def _read(reply: http.client.HTTPResponse) -> bytes:
    body, deadline = bytearray(), time.monotonic() + TIMEOUT_S
    while data := reply.read1(2**18):
        body += data
        if len(body) > MAX_PAGE_BYTES:
            raise PageTooLargeError(f"over {MAX_PAGE_BYTES >> 20} MB")
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
    if reply.length:
        raise ConnectionError("the answer was cut short")
    return bytes(body)
