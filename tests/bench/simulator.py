"""Time and peak memory of the lab's commands, start-up and reading included. Needs the public traces."""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.support.processes import TRACETAP
from tests.support.tools import shared
from tracetap.output import print_table

MILLION_S = 182_000  # at the conversation trace's 5.5 requests a second


def measure(label, *args):
    start = time.monotonic()
    process = subprocess.Popen(
        [*TRACETAP, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"failed: tracetap {' '.join(map(str, args))}"
    return [label, time.monotonic() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss // 1024]


def rows(folder, with_million):
    conv = shared("data/azure2023_conv.csv.zst")
    for policy in ("static", "fcfs", "sjf", "priority"):
        yield measure(f"simulate, {policy}", "simulate", conv, "--policy", policy)
    yield measure("cache, Mooncake", "cache", shared("data/mooncake_conversation.jsonl.zst"))
    for label, profile in (("measured sizes", "llama2-70b-h100"), ("with sensitivity", "llama-8b-pro6000")):
        yield measure(f"plan, {label}", "plan", conv, "--gpus", 8, "--profile", profile)
    yield measure("size", "size", conv, "--profile", "llama2-70b-h100", "--slo", "ttft=1000,tpot=50")
    if with_million:
        million = folder / "million.jsonl.zst"
        yield measure(
            "synth, a million", "synth", conv, "--duration", MILLION_S, "--rate", 5.5, "--out", million
        )
        yield measure("simulate, a million", "simulate", million, "--out", folder / "results.jsonl.zst")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-million", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        measured = rows(Path(scratch), not parser.parse_args().no_million)
        print_table(("command", "wall (s)", "CPU (s)", "peak memory (MB)"), measured)
