"""tracetap inside your own mitmdump: `mitmdump -q --mode reverse:URL -s THIS_FILE`.

`python -m tracetap_addons.script` prints this file's path. Settings come from the TRACETAP_ variables and
from the file that TRACETAP_CONFIG names. docs/proxy.md lists what this lacks against `tracetap run`.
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
