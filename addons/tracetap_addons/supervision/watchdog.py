"""Telling a recorder that hangs from one that only waits its turn on a busy machine."""

import os
from pathlib import Path

TICK_S = 0.2
HANG_S = 1.2
USUAL_START_CPU_S = 2.0
# A healthy recorder reports about once a tick, so /proc is read only after this many silent ticks.
_SUSPECT_TICKS = 2
_CLOCK_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Watchdog:
    """Measures how long the recorder could have sent a heartbeat, but did not.

    While it can run, that is the CPU time it got; while it sleeps or is stopped, the time that passed.
    Time is counted in the proxy's own ticks, so a pause of both processes blames neither.
    """

    def __init__(self, pid: int, busy_s: float) -> None:
        self._pid, self._slowness = pid, 1.0
        self.heard(busy_s)

    def calibrate(self) -> None:
        """Call when the recorder is ready. A slow start means a slow CPU, so the time limit is raised."""
        self._slowness = max(1.0, (_look_at(self._pid)[1] or 0) / USUAL_START_CPU_S)

    def heard(self, busy_s: float = 0.0) -> None:
        self._allowed_s, self._silent_s, self._ticks = HANG_S + busy_s, 0.0, 0
        self._cpu_s: float | None = None

    def tick(self) -> bool:
        """Call every TICK_S. Returns whether the recorder hangs."""
        self._ticks += 1
        states, cpu_s = _look_at(self._pid) if self._ticks >= _SUSPECT_TICKS else ("", None)
        if "R" in states and cpu_s is not None:
            self._silent_s += (cpu_s - (self._cpu_s or cpu_s)) / self._slowness
        else:
            self._silent_s += TICK_S
        self._cpu_s = cpu_s
        return self._silent_s > (HANG_S if "T" in states else self._allowed_s)


def _look_at(pid: int) -> tuple[str, float | None]:
    """The state letters of a process's threads, and its CPU time. Available only on Linux."""
    try:
        process = Path(f"/proc/{pid}")
        states = "".join(_stat(task)[0] for task in (process / "task").iterdir())
        user, system = _stat(process)[11:13]
    except OSError:
        return "", None
    return states, (int(user) + int(system)) / _CLOCK_TICKS_PER_S


def _stat(folder: Path) -> list[str]:
    return (folder / "stat").read_text().rpartition(")")[2].split()
