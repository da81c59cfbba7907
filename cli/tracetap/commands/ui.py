"""`tracetap ui`"""

import os
import re
import signal
import socket
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.config import ConfigFlag
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import keys_of
from tracetap.flags.sources import SourcesArgument
from tracetap.output import remark
from tracetap_record.errors import TracetapError, require_extra

DEFAULT_LISTEN = "127.0.0.1:8802"
TOKEN_VARIABLE, MIN_TOKEN_CHARS = "TRACETAP_UI_TOKEN", 12

ListenFlag = Annotated[
    str,
    typer.Option(
        metavar="HOST:PORT",
        help=f"The web app's address. Unless it is loopback, set a token in {TOKEN_VARIABLE}.",
    ),
]


def ui(
    sources: SourcesArgument,
    listen: ListenFlag = DEFAULT_LISTEN,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Also accept this host name in the browser's address bar. May be repeated.",
            show_default="IP addresses, localhost and this machine's name",
        ),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    config: ConfigFlag = None,
) -> None:
    """Look at captures in a browser: the engine's timeline, requests, sessions and usage.

    Example: tracetap ui captures
    """
    WebApp(listen, allow_host or ()).serve(sources, hub, config)


class WebApp:
    """Creating it checks the settings and opens the port, so that mistakes show before any slow work."""

    def __init__(self, listen: str, hosts: Sequence[str] = ()) -> None:
        require_extra("ui", "flask", "numpy", "plotly", "waitress")
        from tracetap_capture.settings.section import is_loopback, split_address
        from tracetap_web.access import Access
        from tracetap_web.server import listen_on

        try:
            host, port = split_address(listen)
        except ValueError as error:
            raise TracetapError(f"--listen {error}.") from None
        token = os.environ.get(TOKEN_VARIABLE, "").strip() or None
        if not token and (hosts or not is_loopback(host)):
            raise TracetapError(
                "The web app shows conversations, so to be reached from other machines it needs a token. "
                f"Set {TOKEN_VARIABLE}, for example to the output of: openssl rand -hex 24"
            )
        if token and len(token) < MIN_TOKEN_CHARS:
            raise TracetapError(f"{TOKEN_VARIABLE} is too short. Use at least {MIN_TOKEN_CHARS} characters.")
        given = [*hosts, host, socket.gethostname()] if token else []
        names = [re.sub(r"^https?://|(:\d+)?/?$", "", name.strip().lower()).strip("[].") for name in given]
        self._access = Access(token, names)
        self._listener = listen_on(host, port)
        name = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        self.url = f"http://{name}:{self._listener.getsockname()[1]}"

    def serve(
        self,
        sources: Sequence[str],
        hub: Path = DEFAULT_HUB,
        config: Path | None = None,
        when_ready: Callable[[], object] = str,
    ) -> None:
        from tracetap_web.server import serve
        from tracetap_web.site import Site

        def ready() -> None:
            remark(f"The web app is at {self.url}/ (Ctrl-C stops it)")
            when_ready()

        signal.signal(signal.SIGTERM, signal.default_int_handler)
        serve(Site(sources, hub, cache(partial(keys_of, config))), self._access, self._listener, ready)
