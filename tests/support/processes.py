"""Running tracetap and other programs as a user would."""

import os
import random
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

TRACETAP = [sys.executable, "-m", "tracetap"]
_ports = random.SystemRandom()
_given = set()


def tracetap(*args, input=None, env=None, cwd=None, check=True, timeout=240):
    """Run a command to its end. With `check`, it must succeed; either way it must print no traceback."""
    result = subprocess.run(
        [*TRACETAP, *map(str, args)],
        input=input,
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert not check or result.returncode == 0, result.stderr
    return result


def refusal(*args, **options):
    """Run a command that must fail, and return the one line that says why."""
    result = tracetap(*args, check=False, **options)
    assert result.returncode != 0, result.stdout
    lines = [line for line in result.stderr.splitlines() if not line.endswith("...")]  # progress
    assert len(lines) == 1, result.stderr
    return lines[0]


def free_port():
    """A loopback port below the range that outgoing connections use, so that none takes it meanwhile."""
    while True:
        port = _ports.randrange(10_000, 32_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _given:
                _given.add(port)
                return port


def wait_for(condition, what="the condition", timeout=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.03)
    return value


_http = httpx.Client(timeout=5, headers={"connection": "close"})


def answers(url):
    try:
        return _http.get(url).is_success
    except httpx.TransportError:
        return False


@contextmanager
def running(command, log: Path, ready_url=None, env=None, timeout=120):
    """Run a server, its output in `log`. Whatever is left of it and its children is killed at the end."""
    with log.open("ab") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=os.environ | (env or {}),
            process_group=0,
        )

    def ready():
        assert process.poll() is None, f"{command[0]} exited:\n{log.read_text()[-4000:]}"
        return answers(ready_url)

    try:
        if ready_url:
            wait_for(ready, ready_url, timeout)
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
