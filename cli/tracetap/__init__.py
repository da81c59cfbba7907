"""The flight recorder for LLM serving.

The names in `__all__` are the whole Python interface; docs/python.md describes them. They load on first
use, so that a command pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracetap_capture.errors import TracetapError
    from tracetap_capture.record import Record
    from tracetap_hub.data import read
    from tracetap_lab.scheduler.job import Job
    from tracetap_lab.scheduler.policies import Policy

__all__ = ["Job", "Policy", "Record", "TracetapError", "read"]

_HOMES = {
    "Job": "tracetap_lab.scheduler.job",
    "Policy": "tracetap_lab.scheduler.policies",
    "Record": "tracetap_capture.record",
    "TracetapError": "tracetap_capture.errors",
    "read": "tracetap_hub.data",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracetap' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
