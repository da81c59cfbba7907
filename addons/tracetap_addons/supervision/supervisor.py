"""Keeping a recorder running for as long as the proxy runs."""

import asyncio
import logging
import os
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from tracetap_addons.supervision.outbox import Outbox
from tracetap_addons.supervision.process import RecorderProcess
from tracetap_addons.supervision.watchdog import TICK_S, Watchdog
from tracetap_capture.engines.asks import NO_ASKS
from tracetap_capture.recorder.channel import Configured, Heartbeat, Refused, Start, Stop
from tracetap_capture.recorder.ledger import ProxyLedger
from tracetap_capture.settings import Settings
from tracetap_record.errors import TracetapError

log = logging.getLogger(__name__)

START_S = 300.0  # Generous, because a tokenizer may have to be downloaded.
READY_WITHOUT_RECORDER_S = 30.0
DISK_S = 1.0
RETRY_S = 1.0  # The pause after a failed start. A recorder that had started is replaced at once.


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        config_path: Path | None,
        flags: dict[str, Any],
        instance: str,
        ledger: ProxyLedger,
        outbox: Outbox,
    ) -> None:
        self.settings = settings  # The last that a recorder accepted, and so what the next one starts with.
        self.asks = NO_ASKS
        self.is_up = False
        self.restarts: Counter[str] = Counter()
        self.process: RecorderProcess | None = None
        self._config_path, self._flags, self._instance = config_path, flags, instance
        self._ledger, self._outbox = ledger, outbox
        self._first_answer = asyncio.Event()
        self._refusal: str | None = None
        self._ever_up = self._closing = self._hung = self._finished = False
        self._keep_trying = False  # While False, a recorder that cannot start makes the sidecar exit.
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        try:
            self._task = asyncio.create_task(self._supervise(await self._spawn()))
        except OSError as error:
            raise TracetapError(f"Cannot start the recorder: {error.strerror}.") from None

    async def started(self) -> None:
        try:
            await asyncio.wait_for(self._first_answer.wait(), READY_WITHOUT_RECORDER_S)
        except TimeoutError:  # A hung disk or a long download must not block traffic.
            log.warning("The recorder has not started yet. Serving anyway; captures wait for it in memory.")
            self._keep_trying = True
        if not self._keep_trying:
            raise TracetapError(
                self._refusal or "The recorder exited during its start. See its message above."
            )

    async def close(self) -> None:
        self._closing = True
        self._outbox.close()
        if self.process and not self._ever_up and not self._ledger.seen:
            self.process.kill()  # It holds nothing, and may be in the middle of a long download.
        if self._task:
            await self._task

    async def _spawn(self) -> RecorderProcess:
        process = RecorderProcess()
        await process.connect()
        self.process = process
        return process

    async def _supervise(self, process: RecorderProcess | None) -> None:
        while True:
            was_closing, was_up, status = self._closing, False, None
            if process:
                was_up = await self._listen_to(process)
                self.process = None
                status = await process.reap()
            lost = self._ledger.recorder_ended(await self._size_in_doubt())
            self._first_answer.set()
            if not was_up:
                self._outbox.abandon()
            if not self._keep_trying or (self._closing and (self._finished or not self._ever_up)):
                return
            if was_closing:  # During the shutdown, restart only once, to seal the segment.
                log.error("The recorder failed during the shutdown. The next start will seal its segment.")
                return
            cause = "hung" if self._hung else "died"
            self.restarts[cause] += 1
            log.error(
                "The recorder %s (%s); captures lost: %d. Restarting it.",
                cause,
                self._refusal or f"status {status}",
                lost,
            )
            if not was_up:
                await asyncio.sleep(RETRY_S)
            process = None
            with suppress(OSError):  # Out of processes or descriptors: the next round tries again.
                process = await self._spawn()

    async def _size_in_doubt(self) -> int | None:
        if write := self._ledger.write_in_doubt:
            with suppress(OSError):  # TimeoutError is an OSError. The recorder may have hung on this disk.
                return await asyncio.wait_for(asyncio.to_thread(os.path.getsize, write.path), DISK_S)
        return None

    async def _listen_to(self, process: RecorderProcess) -> bool:
        """Listen to one recorder until it ends, and return whether it ever got ready."""
        watchdog, ready = Watchdog(process.pid, START_S), asyncio.Event()
        self._hung, self._refusal = False, None
        tasks = [
            asyncio.create_task(self._feed(process, ready)),
            asyncio.create_task(self._watch(process, watchdog)),
        ]
        while report := await process.report():
            match report:
                case Heartbeat():
                    self.asks = report.asks
                    watchdog.heard(report.busy_s)
                case Configured():
                    self.settings = report.settings
                    self._outbox.budget.limit_bytes = report.settings.buffer_bytes
                    if not self.is_up:
                        watchdog.calibrate()
                    self.is_up = self._ever_up = self._keep_trying = True
                    ready.set()
                    self._first_answer.set()
                case Stop():
                    self._finished = True
                case Refused():
                    self._refusal = report.reason
                case _:
                    self._ledger.receive(report)
        self.is_up = False
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return ready.is_set()

    async def _feed(self, process: RecorderProcess, ready: asyncio.Event) -> None:
        # Each recorder may leave one segment open, whose number its successor must not use again.
        first_segment = self._ledger.segments_sealed + self.restarts.total()
        with suppress(ConnectionError):
            is_first = not self._ever_up
            await process.send(
                [
                    Start(
                        self.settings, self._config_path, self._flags, self._instance, first_segment, is_first
                    )
                ]
            )
            await ready.wait()
            await self._outbox.deliver(process.send)

    async def _watch(self, process: RecorderProcess, watchdog: Watchdog) -> None:
        while not watchdog.tick():
            await asyncio.sleep(TICK_S)
        self._hung = True
        process.kill()
