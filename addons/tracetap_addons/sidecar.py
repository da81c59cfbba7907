"""The proxy process of `tracetap run`, from start to exit."""

import asyncio
import gc
import resource
import signal
from contextlib import suppress
from pathlib import Path
from typing import Any

import uvloop

from tracetap_addons.drain import Drain
from tracetap_addons.link import RecorderLink
from tracetap_capture.logs import log, log_loop_error, log_to_stderr
from tracetap_capture.settings import Settings

FILES_PER_STREAM = 2
FEW_STREAMS = 2000


def run_sidecar(settings: Settings, config: Path | None, flags: dict[str, Any]) -> None:
    """Serve until SIGTERM or Ctrl-C. The recorder reads `config` and `flags` again on a reload."""
    log_to_stderr()
    asyncio.run(_run(settings, RecorderLink(settings, config, flags)), loop_factory=uvloop.new_event_loop)


async def _run(settings: Settings, link: RecorderLink) -> None:
    drain, loop = Drain(), asyncio.get_running_loop()
    loop.set_exception_handler(log_loop_error)
    loop.add_signal_handler(signal.SIGTERM, drain.stop)
    loop.add_signal_handler(signal.SIGINT, drain.stop)
    loop.add_signal_handler(signal.SIGUSR1, drain.retiring.set)
    try:
        await link.start()
        await _serve(settings, link, drain)
    finally:
        await link.close()


async def _serve(settings: Settings, link: RecorderLink, drain: Drain) -> None:
    # Imported only now, so that mitmproxy loads while the recorder's process is starting.
    from tracetap_addons.routing import Routing
    from tracetap_addons.server.listener import ProxyServer
    from tracetap_addons.tap import Tap
    from tracetap_addons.workers.pool import WorkerPool

    server = ProxyServer(lambda: link.settings, [Tap(link), Routing(settings.upstream), drain])
    listener = await server.listen()
    _raise_file_limit()
    workers = WorkerPool(link, drain, [each.fileno() for each in listener.sockets])
    link.requests_in_flight = lambda: server.requests_in_flight() + workers.requests_in_flight()
    try:
        await link.started()
        _announce(settings, link, listener)
        await drain.until_stopping(server)
        link.ready = False
        if count := link.requests_in_flight():
            log.info("Stopping once the open requests (%d) have finished. Signal again to abort them.", count)
        await drain.finish(server)
    finally:
        await workers.close()


def _announce(settings: Settings, link: RecorderLink, listener: asyncio.Server) -> None:
    gc.freeze()  # A full garbage collection stalls every stream. This excludes all imported objects from it.
    link.ready = True
    host, port = listener.sockets[0].getsockname()[:2]
    url = f"{'https' if settings.tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
    log.info(
        "Send clients to %s. It forwards to %s, and records go to %s.", url, settings.upstream, settings.out
    )


def _raise_file_limit() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):  # macOS reports no hard limit, and then refuses that value.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < (streams := files // FILES_PER_STREAM) < FEW_STREAMS:
        log.warning(
            "The limit of %d open files allows fewer than %d streams. Raise ulimit -Hn.", files, streams
        )
