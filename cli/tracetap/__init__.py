"""The flight recorder for LLM serving.

The names in `__all__` are the whole Python interface; docs/python.md describes them. They load on first
use, so that a command pays only for what it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tracetap_lab.scheduler.job import Job
    from tracetap_lab.scheduler.policies import Policy
    from tracetap_record.errors import TracetapError
    from tracetap_record.record import Record
    from tracetap_store.data import read

__all__ = ["Job", "Policy", "Record", "TracetapError", "read"]

_HOMES = {
    "Job": "tracetap_lab.scheduler.job",
    "Policy": "tracetap_lab.scheduler.policies",
    "Record": "tracetap_record.record",
    "TracetapError": "tracetap_record.errors",
    "read": "tracetap_store.data",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracetap' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)
