"""The live demo: the simulated engine, a sidecar in front of it, and invented users, as real processes."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from tracetap_lab.demo.live_users import conversations, talk
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_record.record import Record
from tracetap_store.follow import FollowNotice, follow

USERS = 6
SLOTS = 4  # Fewer than users, so that some requests queue.
START_S = 60
TIMEOUT_S = 30


def run_demo(tracetap: Sequence[str], out: Path, requests: int) -> Generator[Record]:
    """Yield each record as the sidecar makes it. `tracetap` is the command that starts this program."""
    # A sidecar keeps serving when it cannot write, so find that out first.
    out.mkdir(parents=True, exist_ok=True)
    if not os.access(out, os.W_OK):
        raise TracetapError(f"Cannot write to {out}. Choose another folder with --out.")
    engine, listen, admin = _free_addresses(3)
    sidecar = ["run", "--upstream", f"http://{engine}", "--listen", listen, "--admin", admin]
    sidecar += ["--out", str(out), "--replica", "demo"]  # So that it is never taken for a real engine.
    with (
        _server([*tracetap, "engine", "--listen", engine, "--slots", str(SLOTS)], f"http://{engine}/health"),
        _server([*tracetap, *sidecar], f"http://{admin}/readyz"),
        httpx.Client(base_url=f"http://{listen}", timeout=TIMEOUT_S, trust_env=False) as client,
    ):
        items = follow([f"http://{admin}"], from_start=False, idle_s=TIMEOUT_S)
        next(items)  # Wait until connected, so that no record is missed.
        users = ThreadPoolExecutor(USERS)
        try:
            for conversation in conversations(requests):
                users.submit(talk, client, conversation)
            while requests > 0:
                if (item := next(items)) is None:
                    raise TracetapError(f"The demo stalled with {plural(requests, 'request')} to go.")
                requests -= item.missed if isinstance(item, FollowNotice) else 1
                if not isinstance(item, FollowNotice):
                    yield item
        finally:
            users.shutdown(wait=False, cancel_futures=True)


def _free_addresses(count: int) -> list[str]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{one.getsockname()[1]}" for one in sockets]
    for one in sockets:
        one.close()
    return addresses


@contextmanager
def _server(command: list[str], ready_url: str) -> Iterator[None]:
    # Settings meant for a real sidecar would send the demo's records to real destinations.
    environment = {
        name: value
        for name, value in os.environ.items()
        if name == "TRACETAP_SECRET" or not name.startswith(("TRACETAP_", "OTEL_"))
    }
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as process,
    ):
        try:
            if not _becomes_ready(process, ready_url):
                log.seek(0)
                last_line = log.read().strip().rpartition("\n")[2].removeprefix("tracetap: ")
                raise TracetapError(last_line or f"{ready_url} did not answer within {START_S} s.")
            yield
        finally:
            process.terminate()


def _becomes_ready(process: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + START_S
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if client.get(url).is_success:
                    return True
            time.sleep(0.05)
    return False
