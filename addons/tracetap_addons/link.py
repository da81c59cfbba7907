"""The proxy's interface to the recorder. Synchronous methods never block."""

import logging
import re
import secrets
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracetap_addons.admin import AdminServer
from tracetap_addons.budget import Budget
from tracetap_addons.shared_counter import SharedCounter
from tracetap_addons.supervision.health import HealthMetrics
from tracetap_addons.supervision.outbox import Outbox
from tracetap_addons.supervision.supervisor import Supervisor
from tracetap_addons.traffic_metrics import TrafficMetrics
from tracetap_capture.engines.asks import Asks
from tracetap_capture.recorder.exposition import metrics_part
from tracetap_capture.recorder.ledger import ProxyLedger
from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_capture.settings import Settings

log = logging.getLogger(__name__)


class Link(ABC):
    """Each `begin` must be followed by exactly one of `outbox.put_exchange`, `lose` and `leave_out`."""

    def __init__(self, settings: Settings) -> None:
        self.requests_in_flight: Callable[[], int] = lambda: 0  # On every route; the proxy supplies it.
        self.ledger = ProxyLedger()
        self.budget = Budget(settings.buffer_bytes)
        self.outbox = Outbox(self.ledger, self.budget)
        self.traffic = TrafficMetrics(lambda: self.settings)
        self.arrivals: SharedCounter | None = None  # Numbers the requests once there are several processes.
        self._losses = RateLimitedLog(log)

    @property
    @abstractmethod
    def settings(self) -> Settings:
        """The settings in force, which change when the config is reloaded."""

    @property
    @abstractmethod
    def asks(self) -> Asks:
        """What this engine reports only on request."""

    def begin(self) -> int:
        """Count a request as seen, and return its arrival order."""
        self.ledger.seen += 1
        return self.arrivals.take() if self.arrivals else self.ledger.seen - 1

    def lose(self, reason: str) -> None:
        self.ledger.count("lost", reason)
        self.outbox.wake()
        self._losses.error(reason, "Losing captures: %s. Traffic is not affected.", reason)

    def leave_out(self, reason: str) -> None:
        self.ledger.count("left_out", reason)
        self.outbox.wake()

    def count_uncaptured(self, route: str) -> None:
        self.ledger.count("uncaptured", route)
        self.outbox.wake()

    def count_bug(self, place: str) -> None:
        self.ledger.count("bug", place)


class RecorderLink(Link):
    """The link of the main process, which runs the recorder and the admin port."""

    def __init__(
        self, settings: Settings, config_path: Path | None = None, flags: dict[str, Any] | None = None
    ) -> None:
        super().__init__(settings)
        self.ready = False  # What /readyz answers.
        self.instance = _new_instance()
        given = {name: value for name, value in (flags or {}).items() if value is not None}
        self.supervisor = Supervisor(
            settings, _watchable(config_path), given, self.instance, self.ledger, self.outbox
        )
        health = HealthMetrics(self.ledger, self.outbox, self.supervisor, lambda: self.requests_in_flight())
        self.registry = health.registry
        self.registry.register(self.traffic)
        self._admin = AdminServer(settings.admin, lambda: self.ready, self._metrics, self._hand_over)

    @property
    def settings(self) -> Settings:
        return self.supervisor.settings

    @property
    def asks(self) -> Asks:
        return self.supervisor.asks

    async def start(self) -> None:
        """Open the admin port and spawn the recorder, without waiting for it."""
        self._admin.start()
        await self.supervisor.start()

    async def started(self) -> None:
        """Wait, for a limited time, until the recorder is ready. Raises TracetapError if it refuses."""
        await self.supervisor.started()

    async def close(self) -> None:
        """Return once all is written and sealed. Safe when repeated, or when the start failed."""
        await self.supervisor.close()
        await self._admin.close()

    async def _metrics(self, is_open_metrics: bool) -> bytes:
        # The proxy's metrics are read first, so that the recorder's cover at least the records counted here.
        ours, recorder = metrics_part(self.registry, is_open_metrics), self.supervisor.process
        return ours + (await recorder.metrics(is_open_metrics) if recorder and self.supervisor.is_up else b"")

    def _hand_over(self, connection: socket.socket, head: bytes) -> bool:
        recorder = self.supervisor.process
        return recorder is not None and recorder.hand_over(connection, head)


def _new_instance() -> str:
    host = re.sub(r"[^A-Za-z0-9-]", "-", socket.gethostname().partition(".")[0])
    return f"{host}-{secrets.token_hex(3)}"


def _watchable(config: Path | None) -> Path | None:
    """The config's path, unless it is a pipe or a descriptor, which the recorder would read as empty."""
    is_own = str(config).startswith(("/dev/stdin", "/dev/fd/", "/proc/self/"))
    return config if config and config.is_file() and not is_own else None
