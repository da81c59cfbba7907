"""Starting and stopping the simulated engine."""

import asyncio
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from tracetap_capture.settings.section import split_address
from tracetap_lab.engine.api import EngineRoutes, json_reply
from tracetap_lab.engine.options import EngineOptions
from tracetap_lab.engine.requests import ApiError
from tracetap_lab.engine.runner import RealTimeScheduler
from tracetap_lab.engine.telemetry import Spans
from tracetap_record.errors import TracetapError

MAX_BODY_BYTES = 64 * 2**20
BACKLOG = 4096
GRACE_S = 0.5


def serve(listen: str, options: EngineOptions, ready: Callable[[str], None] = print) -> None:
    """Serve until SIGINT or SIGTERM. `ready` is given the URL."""

    async def until_signal() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with serving(listen, options) as url:
            ready(url)
            await stop.wait()

    asyncio.run(until_signal())


@asynccontextmanager
async def serving(listen: str, options: EngineOptions) -> AsyncIterator[str]:
    """Serve on the running loop, and yield the URL. Port 0 takes a free one."""
    runner = RealTimeScheduler(options)
    spans = Spans(options.otlp_endpoint) if options.otlp_endpoint else None
    app = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[_errors_as_json])
    app.add_routes(EngineRoutes(options, runner, spans).routes())
    server = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=GRACE_S)
    await server.setup()
    steps = asyncio.create_task(runner.run())
    # Without this, a fault in a user's policy would stop the steps and say nothing.
    steps.add_done_callback(lambda task: task.cancelled() or task.result())
    try:
        yield await _listen(server, listen)
    finally:
        await server.cleanup()
        steps.cancel()
        if spans:
            spans.close()


async def _listen(server: web.AppRunner, listen: str) -> str:
    try:
        host, port = split_address(listen)
        await web.TCPSite(server, host, port, backlog=BACKLOG).start()
    except (ValueError, OSError) as error:
        raise TracetapError(f"Cannot listen on {listen}: {error}. Choose another --listen.") from None
    return f"http://{f'[{host}]' if ':' in host else host}:{server.addresses[0][1]}"


@web.middleware
async def _errors_as_json(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except ApiError as error:
        return json_reply(error.body, error.status)
    except web.HTTPError as error:
        return json_reply(ApiError(error.reason, status=error.status).body, error.status)
