"""What an agent's large request costs: the CPU for a turn, and the stall of asking for its usage.

    ./run.sh python -m tests.bench.agent_turn [--history-kb 400] [--message-kb 4] [--turns 200]

Each turn resends a history of Python source with one new message, through a sidecar with default settings.
CPU is that of all the sidecar's processes, and is compared with `orjson.loads` on the same bodies.
"""

import argparse
import os
import statistics
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx
import orjson
import psutil

from tests.bench.agents import Engine, source_code
from tests.support.exchanges import assistant, builder, exchange, user
from tests.support.processes import wait_for
from tests.support.servers import sidecar
from tracetap_addons.request_edit import edit_body
from tracetap_capture.engines.asks import Asks

SESSIONS = 20


def cpu_ms(function, *arguments):
    start = time.thread_time()
    function(*arguments)
    return 1000 * (time.thread_time() - start)


def conversations(options):
    """Each session's first request, then the turns that are measured."""
    size, opening = options.message_kb * 1000, options.history_kb // options.message_kb
    text = source_code(size * (opening * SESSIONS + options.turns))
    pieces = (text[at : at + size] for at in range(0, len(text), size))
    histories = [[] for _ in range(SESSIONS)]
    for number in range(SESSIONS + options.turns):
        history = histories[number % SESSIONS]
        for _ in range(1 if history else opening):
            history += [user(next(pieces)), assistant("I will read the next file.")]
        yield orjson.dumps({"model": "agent", "messages": history[:-1]})


def processes_cpu_ms(processes):
    return [1000 * sum(process.cpu_times()[:2]) for process in processes]


def through_sidecar(bodies, folder):
    """The CPU for a turn in the proxy, and in the processes that it started."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as engine, httpx.Client(timeout=60) as client:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        with sidecar(folder, f"http://127.0.0.1:{engine.server_port}") as tap:
            proxy, sent, readings = psutil.Process(tap.process.pid), 0, []
            for batch in (bodies[:SESSIONS], bodies[SESSIONS:]):
                for body in batch:
                    client.post(f"{tap.url}/v1/chat/completions", content=body).raise_for_status()
                    time.sleep(0.02 if readings else 0.3)
                sent += len(batch)
                wait_for(
                    lambda sent=sent: tap.metric("tracetap_records_written_total") == sent, "the records"
                )
                readings.append(processes_cpu_ms([proxy, *proxy.children(recursive=True)]))
            assert not any(record["flags"] for record in tap.stop())
    own, *others = ((after - before) / (sent - SESSIONS) for before, after in zip(*readings, strict=True))
    return own, sum(others)


def report_turns(options):
    bodies = list(conversations(options))
    loads = statistics.median(cpu_ms(orjson.loads, body) for body in bodies[SESSIONS:])
    ours = builder()
    building = statistics.median([cpu_ms(ours.build, exchange(body)) for body in bodies][SESSIONS:])
    with tempfile.TemporaryDirectory() as folder:
        proxy, recorder = through_sidecar(bodies, Path(folder))
    print(f"a turn of {statistics.mean(map(len, bodies[SESSIONS:])) / 1000:.0f} KB")
    rows = {"orjson.loads": loads, "proxy": proxy, "recorder": recorder, "  building alone": building}
    for name, ms in (rows | {"both processes": proxy + recorder}).items():
        print(f"  {name:<18}{ms:6.2f} ms {ms / loads:5.1f}x")


def report_stall():
    text = source_code(10**6)[: 10**6]
    messages = [user(text[at : at + 4000]) for at in range(0, len(text), 4000)]
    tools = [{"name": f"tool{n}", "description": text[:2000]} for n in range(25)]
    layouts = {
        "stream first": {"stream": True, "messages": messages},
        "stream last": {"messages": messages, "stream": True},
        "before 50 KB of tools": {"messages": messages, "stream": True, "tools": tools},
        "with stream_options": {"messages": messages, "stream": True, "stream_options": {}},
    }
    print("asking a 1 MB prompt for its usage")
    for name, request in layouts.items():
        body = orjson.dumps(request)
        assert edit_body(body, Asks(usage=True))[1].usage
        times = [cpu_ms(edit_body, body, Asks(usage=True)) for _ in range(200)]
        print(f"  {name:<24}median {statistics.median(times):.2f} ms, longest {max(times):.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--history-kb", type=int, default=400)
    parser.add_argument("--message-kb", type=int, default=4)
    parser.add_argument("--turns", type=int, default=200)
    os.environ.setdefault("TRACETAP_SECRET", "a benchmark's secret")
    report_turns(parser.parse_args())
    report_stall()


if __name__ == "__main__":
    main()
