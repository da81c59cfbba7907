"""`compare --check` as the gate for an upgrade, on real llama.cpp."""

import json
import os
import signal
import threading
import time
from contextlib import contextmanager

import httpx
import psutil
import pytest

from tests.support.processes import tracetap
from tests.support.servers import LLAMA_MODEL, llama_server, sidecar
from tests.support.tools import ROOT

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]

TOOL_TEMPLATE = ("--chat-template-file", ROOT / "tests/support/chatml_tools.jinja")
CONTEXT_TOKENS = 512
CITY = {"type": "object", "properties": {"city": {"type": "string", "maxLength": 12}}, "required": ["city"]}
WEATHER = {"name": "get_weather", "description": "The weather in a city.", "parameters": CITY}
# A model this small calls a tool only after a worked example.
EXAMPLE = [
    {"role": "user", "content": "What is the weather in Rome?"},
    {
        "role": "assistant",
        "tool_calls": [
            {
                "id": "c1",
                "type": "function",
                "function": {"name": "get_weather", "arguments": '{"city": "Rome"}'},
            }
        ],
    },
]
# The tests share the machine, so latency gets a wide limit wherever it is not the subject.
ANY_LATENCY = ("--max-slowdown", 2000)


def traffic():
    def asks(text, **more):
        return {"messages": [{"role": "user", "content": text}], "max_tokens": 12, "temperature": 0.8} | more

    for city in ("Paris", "Oslo"):
        messages = [*EXAMPLE, {"role": "user", "content": f"What is the weather in {city}?"}]
        tools = [{"type": "function", "function": WEATHER}]
        yield {"messages": messages, "tools": tools, "max_tokens": 40, "temperature": 0}
    for topic in ("rain", "snow", "fog", "wind"):
        yield asks(f"Write a poem about {topic}.", stream=True)
    schema = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    yield asks("Name a city, as JSON.", response_format=schema, max_tokens=30, temperature=0)
    yield asks("The river runs past the old mill. " * 36 + "What runs past the mill?", max_tokens=4)


def server(folder, *flags, context_tokens=CONTEXT_TOKENS):
    return llama_server(folder, "-c", context_tokens, *flags, slots=1)


def replay(capture, url, out):
    """One request at a time, as they were captured."""
    tracetap(
        "replay",
        capture,
        "--target",
        url.removeprefix("http://"),
        "--as-recorded",
        "--sessions",
        1,
        "--out",
        out,
    )
    return out


def check(a, b, *limits):
    done = tracetap("compare", a, b, "--check", "--json", *limits, check=False)
    print(done.stderr)
    report = json.loads(done.stdout)
    judged = report["behaviour"]["rates"] | report["latency"]
    return done.returncode, {key for key, one in judged.items() if one["verdict"] == "regression"}, report


@pytest.fixture(scope="module")
def production(tmp_path_factory):
    folder = tmp_path_factory.mktemp("production")
    with server(folder, *TOOL_TEMPLATE) as url:
        with sidecar(folder, url) as tap:
            for body in traffic():
                httpx.post(f"{tap.url}/v1/chat/completions", json={"model": LLAMA_MODEL, **body}, timeout=200)
            records = tap.stop()
        assert sum(bool(record["completion"]["tool_calls"]) for record in records) == 2
        yield tap.out, url, replay(tap.out, url, folder / "baseline")


def test_two_runs_on_one_unchanged_server_pass(production, tmp_path):
    capture, url, baseline = production
    again = replay(capture, url, tmp_path / "again")
    for reference in (capture, baseline):
        status, regressions, report = check(reference, again, *ANY_LATENCY)
        assert (status, regressions, report["behaviour"]["pairs"]) == (0, set(), 8)
        assert report["behaviour"]["rates"]["tool_called"]["run"] == 2


def test_a_lost_tool_template_is_caught_and_a_replay_of_load_is_not_judged(production, tmp_path):
    capture = production[0]
    with server(tmp_path) as url:
        status, regressions, _ = check(capture, replay(capture, url, tmp_path / "run"), *ANY_LATENCY)
    assert status == 1
    assert "tool_called" in regressions
    tracetap("replay", capture, "--target", production[1], "--sessions", 1, "--out", tmp_path / "load")
    status, _, report = check(capture, tmp_path / "load", *ANY_LATENCY)
    assert (status, report["behaviour"]["is_judged"]) == (3, False)


def test_a_halved_context_is_caught(production, tmp_path):
    capture = production[0]
    with server(tmp_path, *TOOL_TEMPLATE, context_tokens=CONTEXT_TOKENS // 2) as url:
        status, regressions, _ = check(capture, replay(capture, url, tmp_path / "run"), *ANY_LATENCY)
    assert (status, regressions) == (1, {"refused"})


@contextmanager
def throttled(url):
    """Stops our server for nine tenths of the time, which makes it slow at no cost in CPU."""
    (process,) = (one for one in psutil.Process().children() if url.rpartition(":")[2] in one.cmdline())
    is_over = threading.Event()

    def throttle():
        while not is_over.wait(0.01):
            os.kill(process.pid, signal.SIGSTOP)
            time.sleep(0.09)
            os.kill(process.pid, signal.SIGCONT)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


def test_a_much_slower_server_is_caught(production, tmp_path):
    capture, url, baseline = production
    with throttled(url):
        slow = replay(capture, url, tmp_path / "slow")
    status, regressions, report = check(baseline, slow)
    assert status == 1
    assert "e2e_ms.p50" in regressions
    assert all(rate["verdict"] != "regression" for rate in report["behaviour"]["rates"].values())
