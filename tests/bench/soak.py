"""A long run of mixed traffic with faults, to show that every request is accounted for and memory is flat.

    ./run.sh python -m tests.bench.soak [--minutes 30]

The recorder is killed twice, and the S3 server is away for a sixth of the time.
"""

import argparse
import asyncio
import random
import statistics
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import orjson
import psutil

import tracetap
from tests.bench.traffic import load
from tests.bench.traffic.text import prompt
from tests.support.accounts import manifest_totals, recorder_of
from tests.support.processes import free_port, running, wait_for
from tests.support.s3 import s3_server
from tests.support.servers import sidecar

AGENTS, TURNS, LONG_STREAMS = 20, 20, 8


class Traffic:
    """Each method is one client. A reply that is not a whole 200 raises, which ends the run."""

    def __init__(self, port, seconds):
        self.sent = Counter()
        self._port, self._ends_s = port, time.monotonic() + seconds

    def clients(self):
        agents = [self._agent() for _ in range(AGENTS)]
        streams = [self._repeat("long streams", self._long_stream) for _ in range(LONG_STREAMS)]
        return [*agents, *streams, self._repeat("aborts", self._abort), self._repeat("others", self._plain)]

    async def _repeat(self, kind, send):
        while time.monotonic() < self._ends_s:
            await asyncio.sleep(random.uniform(0, 2))
            self.sent[kind] += 1
            await send()

    async def _agent(self):
        history = []

        async def turn():
            if len(history) % (2 * TURNS) == 1 or not history:
                history[:] = [{"role": "system", "content": prompt(random.randrange(100_000, 400_000))}]
            history.append({"role": "user", "content": prompt(3500)})
            await load.alone(self._port, load.request(events=100, rate=20, messages=history))
            history.append({"role": "assistant", "content": prompt(500)})

        await self._repeat("agent turns", turn)

    async def _long_stream(self):
        await load.alone(self._port, load.request(events=1600, rate=20, events_per_write=10))

    async def _abort(self):
        try:
            await asyncio.wait_for(load.alone(self._port, load.request(events=10_000, rate=20)), 1)
        except TimeoutError:
            return

    async def _plain(self):
        opt_out = b"\r\nx-tracetap-opt-out: record\r\n" if random.random() < 0.3 else b"\r\n"
        await load.alone(self._port, load.request().replace(b"\r\n", opt_out, 1))


async def faults(tap, s3, seconds):
    steps = [(0.2, lambda: recorder_of(tap).kill()), (0.2, s3.kill), (1 / 6, s3.start)]
    for share, step in [*steps, (0.13, lambda: recorder_of(tap).kill())]:
        await asyncio.sleep(share * seconds)
        await asyncio.to_thread(step)


async def memory_mb(tap, seconds):
    """Of both processes, 60 times over the run."""
    proxy, samples = psutil.Process(tap.process.pid), []
    for _ in range(60):
        await asyncio.sleep(seconds / 60)
        samples.append([each.memory_info().rss >> 20 for each in (proxy, *proxy.children())])
        print(f"  {time.strftime('%X')} MB: {samples[-1]}", file=sys.stderr)
    return [sum(sample) for sample in samples]


def soak(folder, engine, s3, seconds):
    url = s3.new_url()
    with sidecar(folder, engine, "--s3-url", url, env=s3.env | {"TRACETAP_SECRET": "soak" * 8}) as tap:
        traffic = Traffic(int(tap.url.rpartition(":")[2]), seconds)

        async def everything():
            return await asyncio.gather(memory_mb(tap, seconds), faults(tap, s3, seconds), *traffic.clients())

        samples = asyncio.run(everything())[0]
        wait_for(lambda: not tap.metric("tracetap_requests_pending"), "the recorder")
        names = ("requests_seen", "records_written", "requests_left_out", "requests_lost")
        seen, written, left_out, lost = (int(tap.metric(f"tracetap_{name}_total")) for name in names)
        without_text = int(tap.metric("tracetap_records_text_dropped_total"))
        restarts = int(tap.metric("tracetap_recorder_restarts_total"))
        left_behind = tap.stop()
    for name, data in s3.objects(url).items():
        (copy := folder / "bucket" / name).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(data)
    in_manifests = manifest_totals(folder / "bucket")
    in_bucket = len({record["request_id"] for record in tracetap.read(folder / "bucket")})
    print("sent:", orjson.dumps(traffic.sent).decode())
    print(f"seen {seen} = written {written} + left out {left_out} + lost {lost}; {restarts} restarts")
    print(f"{without_text} records without text; bucket: {in_bucket} records, manifests {in_manifests}")
    by_sixth = [round(statistics.fmean(samples[at : at + 10])) for at in range(0, 60, 10)]
    print(f"mean MB in each sixth of the run: {by_sixth}; most {max(samples)}")
    assert traffic.sent.total() == seen == written + left_out + lost == in_manifests["seen"]
    assert in_bucket == written == in_manifests["written"]
    assert not left_behind


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=30)
    seconds, port = parser.parse_args().minutes * 60, free_port()
    command, engine = [sys.executable, "-m", "tests.bench.traffic.engine", port], f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryDirectory() as name,
        running(command, Path(name, "engine.log"), f"{engine}/version"),
        s3_server(Path(name)) as s3,
    ):
        soak(Path(name), engine, s3, seconds)


if __name__ == "__main__":
    main()
