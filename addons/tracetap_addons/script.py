"""tracetap inside your own mitmdump: `mitmdump -q --mode reverse:URL -s THIS_FILE`.

`python -m tracetap_addons.script` prints this file's path. Settings come from the TRACETAP_ variables and
from the file that TRACETAP_CONFIG names.

How mitmdump differs from `tracetap run`, and what helps:

- URLs, keys and body bytes can reach the log: `-q`.
- With the engine down, the client is dropped or gets an HTML 502: `--set connection_strategy=lazy`
  chooses the 502.
- A request can meet a connection that the engine is closing, and get 502: raise the engine's keep-alive
  timeout.
- A call that is silent for 10 minutes is cut, and connecting has no timeout: `--set tcp_timeout=21600`.
- The listen backlog is 100, and the limit of open files is not raised: `ulimit -n`.
- A CA is made at the start, and the port accepts TLS for any name: `--set confdir=DIR`.
- An HTTP/2 client gets five streams at a time: `--no-http2`.
- An absolute URL is forwarded as it is, and a 101 opens a raw tunnel: `--no-rawtcp` closes the tunnel.
- Headers and unfinished uploads are held outside the buffer, at any size: `--set body_size_limit=64m`
  bounds uploads.
- SIGTERM cuts streams, a trailer hangs the client, an interim reply is taken for the final one, and
  `client_stall_ms` is not measured.
"""

import logging
import os
import sys
from pathlib import Path

from mitmproxy import ctx
from mitmproxy.proxy.mode_specs import ProxyMode, ReverseMode

from tracetap_addons.link import RecorderLink
from tracetap_addons.tap import Tap
from tracetap_capture.settings import load_settings
from tracetap_record.errors import TracetapError


class Tracetap:
    """Starts and stops the recorder with mitmdump. The tap becomes its child addon."""

    def __init__(self) -> None:
        self.addons: list[Tap] = []
        self._link: RecorderLink | None = None

    async def running(self) -> None:
        config = Path(name) if (name := os.environ.get("TRACETAP_CONFIG")) else None
        try:
            flags = {"upstream": _upstream()}
            settings = load_settings(config, **flags)
            link = RecorderLink(settings, config, flags)
            self.addons.append(Tap(link))
            await link.start()
            self._link = link
            await link.started()
        except TracetapError as error:
            print(f"tracetap: {error}", file=sys.stderr)
            logging.error("tracetap did not start.")  # An error logged now makes mitmdump exit.
        else:
            link.requests_in_flight = lambda: len(self.addons[0].captured)
            link.ready = True

    async def done(self) -> None:
        if self._link:
            self.addons[0].end_all()
            await self._link.close()


def _upstream() -> str:
    for mode in map(ProxyMode.parse, ctx.options.mode):
        if isinstance(mode, ReverseMode):
            return mode.data if "://" in mode.data else f"https://{mode.data}"
    raise TracetapError("mitmdump must be a reverse proxy. Give it --mode reverse:http://HOST:PORT.")


addons = [Tracetap()]

if __name__ == "__main__":
    print(__file__)
