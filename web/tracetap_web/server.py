"""Listening for browsers."""

import logging
import socket
from collections.abc import Callable

from waitress.server import create_server

from tracetap_record.errors import TracetapError
from tracetap_web.access import Access
from tracetap_web.app import create_app
from tracetap_web.site import Site

THREADS = 16  # Most of them only wait for a job.
MAX_FORM_BYTES = 64 * 1024


def listen_on(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise TracetapError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another address with --listen."
        ) from None


def serve(site: Site, access: Access, listener: socket.socket, ready: Callable[[], None]) -> None:
    """Until KeyboardInterrupt."""
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        create_app(site, access),
        sockets=[listener],
        threads=THREADS,
        ident="tracetap",
        max_request_body_size=MAX_FORM_BYTES,
    )
    ready()
    server.run()
