"""Rows for the loads that strain memory or one core: long streams, stalled uploads, many events a second."""

import asyncio
import socket
import statistics
from contextlib import ExitStack, suppress

from tests.bench.traffic import contenders, load
from tests.bench.traffic.rows import MB, Line, p99
from tests.support.processes import wait_for
from tests.support.wire_engine import CHAT


def _whole(tracetap, words):
    """How many records hold a reply of that many words."""
    tracetap.settle()
    replies = (record["completion"]["content"] or "" for record in tracetap.sidecar.records())
    return sum(reply.count(" ") == words for reply in replies)


def long_streams(bench):
    for streams, events, writes_per_s in ((128, 16_000, 16), (1000, 16_000, 3), (1, 256_000, 1000)):
        wire = load.request(400, events=events // 100 + 1, rate=writes_per_s, events_per_write=100)
        with bench.fresh_tracetap() as tracetap:
            load.at_once(tracetap.port, [wire] * streams)
            peak_mb, whole = tracetap.peak_mb(), _whole(tracetap, events)
        yield Line(
            f"Streams of {events:,} events, {streams:,} at once",
            f"{whole:,} recorded whole, peak {peak_mb:.0f} MB",
            "all, under 500 MB",
            whole == streams and peak_mb < 500,
        )


def stalled_uploads(bench):
    for sent_bytes in (1, 3 * MB):
        with bench.fresh_tracetap() as tracetap, ExitStack() as stack:
            for _ in range(200):
                client = stack.enter_context(socket.create_connection(("127.0.0.1", tracetap.port)))
                client.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {4 * MB}\r\n\r\n".encode())
                client.sendall(bytes(sent_bytes))
            load.in_turn(tracetap.port, [load.request(200_000) for _ in range(50)])
            stack.close()
            tracetap.settle()
            kept = sum(len(str(record["messages"])) > 190_000 for record in tracetap.sidecar.records())
        measure = f"50 requests behind 200 uploads that stall after {sent_bytes:,} bytes"
        yield Line(measure, f"{kept} recorded with their text", "all", kept == 50)


def hanging_connect(bench):
    async def upload(port, size):
        _, writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(f"POST {CHAT} HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode())
        with suppress(TimeoutError):
            async with asyncio.timeout(6):
                for _ in range(size // MB):
                    writer.write(bytes(MB))
                    await writer.drain()
                await asyncio.Event().wait()
        writer.transport.abort()

    async def uploads(port, count, size):
        await asyncio.gather(*(upload(port, size) for _ in range(count)))

    for count, size in ((60, 20 * MB), (400, 3 * MB)):
        with (
            socket.create_server(("127.0.0.1", 0), backlog=0) as deaf,
            socket.create_connection(deaf.getsockname()),  # It fills the accept queue.
            contenders.tracetap(bench.new_folder(), deaf.getsockname()[1]) as tracetap,
        ):
            idle_mb = tracetap.peak_mb()
            load.run(uploads(tracetap.port, count, size))
            grown_mb = tracetap.peak_mb() - idle_mb
        measure = f"{count} uploads of {size // MB} MB while connecting hangs"
        yield Line(measure, f"memory grew by {grown_mb:.0f} MB", "the budget plus 100 MB", grown_mb < 356)


def full_caches(bench):
    """The recorder's caches take hours to fill under ordinary traffic, so send text that never repeats."""
    memory_mb = []
    with bench.fresh_tracetap() as tracetap:
        for _ in range(40):
            load.in_turn(tracetap.port, (load.request(250_000) for _ in range(200)))
            tracetap.settle()
            memory_mb.append(tracetap.memory_mb())
    medians = [statistics.median(memory_mb[at : at + 10]) for at in range(0, 40, 10)]
    result = ", ".join(f"{mb:.0f}" for mb in medians) + f" MB; most {max(memory_mb):.0f}"
    is_flat = medians[3] < 1.05 * medians[2]
    yield Line("Median memory during each 500 MB of new text", result, "flat from half way", is_flat)


def saturation(bench):
    """The engine sends one event a write, so its own core is the limit before the proxy's is."""
    for workers, rate in ((1, 50), (1, 100), (1, 200), (3, 50)):
        with bench.fresh_tracetap("--workers", workers) as tracetap:
            wait_for(lambda n=workers: tracetap.sidecar.metric("tracetap_workers") == n, "the workers")
            before_s = _cpu_s_by_process(tracetap)
            gaps_ms = load.streams(tracetap.port, 1000, events=5 * rate, rate=rate)
            missing = tracetap.unrecorded()
            after_s = _cpu_s_by_process(tracetap)
        served = 1000 * 1000 / statistics.fmean(gaps_ms)
        each = ", ".join(
            f"{at[0]} {(after_s[at] - before_s[at]) / len(gaps_ms) * 1e6:.1f}" for at in before_s
        )
        result = f"{served:,.0f} relayed a second; p99 gap {p99(gaps_ms):.0f} ms; µs an event: {each}"
        measure = f"1,000 streams at {rate} events a second, --workers {workers}"
        yield Line(measure, result, "keeps up", not missing and served > 950 * rate)


def _cpu_s_by_process(tracetap):
    def role(process):
        command = " ".join(process.cmdline())
        return "recorder" if "recorder_main" in command else "worker" if ".worker" in command else "main"

    return {(role(process), process.pid): sum(process.cpu_times()[:2]) for process in tracetap.processes()}


ROWS = {
    row.__name__: row for row in (long_streams, stalled_uploads, hanging_connect, full_caches, saturation)
}
