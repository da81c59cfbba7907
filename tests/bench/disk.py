"""Disk use, sealing time and memory when many agent sessions are interleaved.

    ./run.sh python -m tests.bench.disk [--sessions 200] [--history-kb 400] [--turns 20]

Each session sends its whole history again every turn, with 4 KB added, through a sidecar with default
settings. The text is runs of 12 lines from Python's own library. The sidecar is then stopped with SIGTERM.
"""

import argparse
import os
import random
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx
import orjson
import psutil

from tests.bench.agents import Engine, source_code
from tests.support.accounts import manifest_totals
from tests.support.servers import sidecar

MAX_PENDING = 50


def send(tap, options):
    dice, lines = random.Random(1), source_code(20_000_000).splitlines(keepends=True)

    def message(role, size):
        text = ""
        while len(text) < size:
            at = dice.randrange(len(lines))
            text += "".join(lines[at : at + 12])
        return {"role": role, "content": text[:size]}

    histories = [
        [message(("user", "assistant")[n % 2], 8000) for n in range(options.history_kb // 8)]
        for _ in range(options.sessions)
    ]
    with httpx.Client(timeout=60) as client:
        for _ in range(options.turns):
            for number, history in enumerate(histories):
                history += [message("assistant", 500), message("user", 3500)]
                body = orjson.dumps({"model": "agent", "messages": history})
                url, headers = f"{tap.url}/v1/chat/completions", {"x-session-id": str(number)}
                client.post(url, content=body, headers=headers).raise_for_status()
                if number % MAX_PENDING == 0:  # This engine answers at once, as no real one does.
                    wait_until_pending(tap, MAX_PENDING)
    wait_until_pending(tap, 0)


def wait_until_pending(tap, most):
    while tap.metric("tracetap_requests_pending") > most:
        time.sleep(0.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--history-kb", type=int, default=400)
    parser.add_argument("--turns", type=int, default=20)
    options = parser.parse_args()
    os.environ.setdefault("TRACETAP_SECRET", "a benchmark's secret")
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as engine, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        with sidecar(Path(folder), f"http://127.0.0.1:{engine.server_port}") as tap:
            began = time.monotonic()
            send(tap, options)
            (recorder,) = psutil.Process(tap.process.pid).children()
            print(f"sent in {time.monotonic() - began:.0f} s; RSS {recorder.memory_info().rss / 1e6:.0f} MB")
            open_bytes = sum(path.stat().st_size for path in tap.out.rglob("*.open"))
            began = time.monotonic()
            tap.process.terminate()
            tap.process.wait()
            print(
                f"exit after SIGTERM: {time.monotonic() - began:.1f} s, with {open_bytes / 1e6:.0f} MB open"
            )
        sizes, totals = [path.stat().st_size for path in tap.out.rglob("*.zst")], manifest_totals(tap.out)
        each_kb = sum(sizes) / totals["written"] / 1e3
        print(f"{totals} in {len(sizes)} segments: {each_kb:.1f} KB a record")


if __name__ == "__main__":
    main()
