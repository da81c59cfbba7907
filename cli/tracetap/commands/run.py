"""`tracetap run`"""

from typing import Any

from tracetap.flags.config import ConfigFlag
from tracetap.flags.settings import with_setting_flags
from tracetap_capture.settings import SECTIONS
from tracetap_capture.settings.fallback import load_for_sidecar


@with_setting_flags(*SECTIONS)
def run(config: ConfigFlag = None, **flags: Any) -> None:
    """Record the traffic of an inference server, as a proxy in front of it.

    Example: tracetap run --upstream http://127.0.0.1:8000, then point clients at http://127.0.0.1:8800/v1.
    """
    from tracetap_addons.sidecar import run_sidecar

    run_sidecar(load_for_sidecar(config, flags), config, flags)
