"""The sidecar's recovery and off switch, and what the hand-off costs the proxy's loop.

Run: ./run.sh python -m tests.bench.recorder
"""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import orjson
import psutil

from tests.support.accounts import ask, recorder_of
from tests.support.processes import free_port, wait_for
from tests.support.servers import sidecar, simulated_engine
from tracetap_addons.capture import Capture
from tracetap_addons.link import RecorderLink
from tracetap_capture.exchange import Exchange
from tracetap_capture.settings import Settings

ROUNDS = 3
MB = 10**6


def seconds_until(condition):
    began = time.monotonic()
    wait_for(condition)
    return time.monotonic() - began


def one_life(folder, engine):
    config = folder / "tracetap.yaml"
    config.write_text("content: scrubbed\n")
    with sidecar(folder, engine, "--config", config) as tap:
        ask(tap, "Write to ann@example.org.")
        tap.records(at_least=1)
        proxy = psutil.Process(tap.process.pid)

        config.write_text("content: none\n")
        yield "an edit applies, s", seconds_until(lambda: not tap.metric("tracetap_storing_text"))
        config.write_text("content: scrubbed\n")
        wait_for(lambda: tap.metric("tracetap_storing_text"))

        for fault, strike in [("killed", psutil.Process.kill), ("stopped", psutil.Process.suspend)]:
            old = recorder_of(tap)
            strike(old)
            restarted_s = seconds_until(lambda old=old: proxy.children() not in ([], [old]))
            yield f"recorder {fault}: new process, s", restarted_s
            yield (
                f"recorder {fault}: recording again, s",
                restarted_s + seconds_until(lambda: tap.metric("tracetap_recorder_up")),
            )

        tap.process.terminate()
        yield "exit after SIGTERM, s", seconds_until(lambda: tap.process.poll() == 0)


async def hand_off(folder, engine):
    """The most CPU time that one turn of the loop spends on the link."""
    link = RecorderLink(
        Settings(upstream=engine, out=folder, admin=f"127.0.0.1:{free_port()}", secret="bench")
    )
    await link.start()
    await link.started()
    prompt = orjson.dumps(
        {"model": "m", "messages": [{"role": "user", "content": "many words " * (30 * MB // 11)}]}
    )
    exchange = Exchange(
        arrival_order=link.begin(), arrived_at=time.time(), trace_id="a" * 32, path="/v1/chat/completions"
    )
    capture, longest_s = Capture(exchange, link), 0
    capture.set_request(prompt)
    capture.submit("complete")
    while link.budget.reserved_bytes:
        began = time.thread_time()
        await asyncio.sleep(0.001)
        longest_s = max(longest_s, time.thread_time() - began)
    await link.close()
    assert link.ledger.totals["written", ""] == 1, link.ledger.totals
    return [("longest turn of the loop while sending a 30 MB request, ms", longest_s * 1000)]


def main():
    figures = {}
    with tempfile.TemporaryDirectory() as name, simulated_engine(Path(name), "--speed", 100) as engine:
        for _ in range(ROUNDS):
            folder = Path(tempfile.mkdtemp(dir=name))
            for measure, value in [*one_life(folder, engine), *asyncio.run(hand_off(folder, engine))]:
                figures.setdefault(measure, []).append(value)
    print(f"| measure | median of {ROUNDS} | worst |\n|---|---|---|")
    for measure, values in figures.items():
        print(f"| {measure} | {statistics.median(values):.2f} | {max(values):.2f} |")


if __name__ == "__main__":
    main()
