"""Asking Linux to run the sender as soon as it wakes. Waiting for a CPU is most of the send lag."""

import ctypes
import os
import platform
import struct
import sys

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # The system call has no wrapper in Python.
_SHORTEST_SLICE_NS = 100_000


def ask_for_prompt_wakeups() -> None:
    """Real-time priority where that is allowed. Otherwise a short time slice, which needs Linux 6.12."""
    if sys.platform != "linux":
        return
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except OSError:
        if number := _SCHED_SETATTR.get(platform.machine()):
            # size, policy, flags, nice, priority, runtime, deadline, period
            fields = 48, os.SCHED_OTHER, 0, os.nice(0), 0, _SHORTEST_SLICE_NS, 0, 0
            ctypes.CDLL(None).syscall(number, 0, struct.pack("IIQiIQQQ", *fields), 0)
