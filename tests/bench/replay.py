"""The load generator's lag, CPU and memory: `python -m tests.bench.replay [lag] [aiperf] [memory]`.

Both tools play one Mooncake-format file with Poisson arrivals. Lag is taken at the target: each arrival
against its place in the schedule, counted from the most punctual request.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

import psutil

from tests.bench.paced_target import MODEL
from tests.support.processes import TRACETAP, free_port, running
from tests.support.tools import program
from tracetap_analysis.stats import distribution

EVENTS, STREAM_S, PROMPT_TOKENS = 20, 4, 128
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"


def write_trace(path, requests, per_s):
    dice = random.Random(0)
    times_ms = [
        0,
        *(round(at) for at in accumulate(dice.expovariate(per_s / 1000) for _ in range(requests - 1))),
    ]
    rows = ({"timestamp": at, "input_length": PROMPT_TOKENS, "output_length": EVENTS} for at in times_ms)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return times_ms


@contextmanager
def paced_target(folder, events=EVENTS, seconds=STREAM_S):
    port = free_port()
    command = [sys.executable, "-m", "tests.bench.paced_target", port, events, seconds, folder / "arrivals"]
    with running(command, folder / "target.log", f"http://127.0.0.1:{port}/v1/models"):
        yield f"http://127.0.0.1:{port}"


def watch(command, folder):
    """Run it. Return the CPU seconds and the peak memory in MB of all its processes."""
    cpu_s, peak_mb = {}, 0
    with (folder / "out").open("wb") as out, (folder / "err").open("wb") as err:
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, stdout=out, stderr=err, stdin=subprocess.DEVNULL
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                cpu_s |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
                peak_mb = max(peak_mb, sum(member.memory_info().rss for member in family) / 2**20)
            time.sleep(0.5)
    assert process.returncode == 0, (folder / "err").read_text()[-2000:] + (folder / "out").read_text()[
        -2000:
    ]
    return sum(cpu_s.values()), peak_mb


def tracetap_command(trace, url):
    return [*TRACETAP, "replay", trace, "--target", url, "--json"]


def aiperf_command(trace, url):
    command = [
        program("aiperf", "aiperf"),
        "profile",
        "--model",
        MODEL,
        "--tokenizer",
        TOKENIZER,
        "--url",
        url,
    ]
    command += ["--endpoint-type", "chat", "--streaming", "--use-server-token-count", "--ui-type", "none"]
    command += ["--no-gpu-telemetry", "--no-server-metrics", "--input-file", trace]
    return [*command, "--custom-dataset-type", "mooncake_trace", "--fixed-schedule"]


def lag(name, make_command, folder, requests, per_s):
    times_ms = write_trace(folder / "trace.jsonl", requests, per_s)
    with paced_target(folder) as url:
        cpu_s, peak_mb = watch(make_command(folder / "trace.jsonl", url), folder)
    arrivals_ms = sorted(float(line) * 1000 for line in (folder / "arrivals").read_text().split())
    late_ms = [arrived - due for arrived, due in zip(arrivals_ms, times_ms, strict=True)]
    least_ms = min(late_ms)
    print(f"{name}: {requests:,} requests at {per_s}/s; CPU {cpu_s:.1f} s; memory {peak_mb:,.0f} MB")
    _print_lag("at the target", distribution(ms - least_ms for ms in late_ms))
    _print_lag("last tenth", distribution(ms - least_ms for ms in late_ms[-requests // 10 :]))
    if make_command is tracetap_command:
        _print_lag("as reported", json.loads((folder / "out").read_text())["send_lag_ms"])


def _print_lag(label, ms):
    print(f"  lag {label}: p50 {ms['p50']:.2f}, p99 {ms['p99']:.2f}, max {ms['max']:.1f} ms")


def memory(folder):
    for requests in (5000, 50_000):
        write_trace(folder / "trace.jsonl", requests, 600)
        with paced_target(folder, 2, 0.01) as url:
            _, peak_mb = watch(tracetap_command(folder / "trace.jsonl", url), folder)
        print(f"tracetap: {requests:,} requests; memory {peak_mb:,.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["lag", "aiperf", "memory"])
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--rate", type=int, default=500)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "lag" in given.parts:
            lag("tracetap", tracetap_command, Path(folder), given.requests, given.rate)
        if "aiperf" in given.parts:
            lag("AIPerf", aiperf_command, Path(folder), given.requests, given.rate)
        if "memory" in given.parts:
            memory(Path(folder))


if __name__ == "__main__":
    main()
