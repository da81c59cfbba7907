"""Does a profile from one llama.cpp capture predict another load? Run it on an idle machine.

It captures a light load, calibrates, and then both simulates and twice replays that capture faster.
The two replays are identical, so their difference is what no model can predict.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from tests.support.processes import tracetap
from tests.support.records import make_record
from tests.support.servers import llama_server, sidecar
from tracetap.output import print_table
from tracetap_analysis.slo import Slo
from tracetap_analysis.tally import tally
from tracetap_store.data import read
from tracetap_store.jsonl import write_records

BUSY_SHARE = 0.45  # of the capture's time, if no requests overlapped
PROMPT_TOKENS, OUTPUT_TOKENS = (40, 100), (4, 20)


def seconds_alone(url):
    """How long a middling request takes here, so that the load suits the machine."""
    took = []
    for _ in range(3):
        body = {"prompt": " word" * 46, "max_tokens": 12, "ignore_eos": True, "cache_prompt": False}
        start = time.monotonic()
        httpx.post(f"{url}/v1/completions", json=body, timeout=60).raise_for_status()
        took.append(time.monotonic() - start)
    return median(took)


def capture(folder, seconds):
    with llama_server(folder) as url, sidecar(folder, url) as proxy:
        dice, rate_per_s, at_s, load = random.Random(1), BUSY_SHARE / seconds_alone(url), 0, []
        while at_s < seconds:
            load.append(
                make_record(len(load), at_s, dice.randint(*PROMPT_TOKENS), dice.randint(*OUTPUT_TOKENS))
            )
            at_s += dice.expovariate(rate_per_s)
        write_records(folder / "load.jsonl", load)
        tracetap("replay", folder / "load.jsonl", "--target", proxy.url, "--out", folder / "light")
        proxy.stop()
    return proxy.out


def figures(data):
    summary = tally(read(data), Slo()).summary()
    return {
        f"{name} {rank}": summary[name][rank] for name in ("ttft_ms", "e2e_ms") for rank in ("p50", "p95")
    }


def main(folder, seconds, speed):
    folder.mkdir(exist_ok=True)
    captured = capture(folder, seconds)
    for name in ("first", "second"):
        with llama_server(folder) as url:  # A fresh server has a cold cache.
            tracetap(
                "replay", captured, "--target", url, "--speed", speed, "--warmup", 2, "--out", folder / name
            )
    profile, predicted = folder / "profile.json", folder / "predicted.jsonl"
    print(tracetap("calibrate", captured, "--out", profile).stdout)
    tracetap("simulate", captured, "--profile", profile, "--speed", speed, "--out", predicted)
    light, first, second, model = map(figures, (captured, folder / "first", folder / "second", predicted))
    rows = []
    for name in model:
        mean = (first[name] + second[name]) / 2
        error, spread = 100 * (model[name] / mean - 1), 100 * abs(first[name] - second[name]) / mean
        rows.append([name, light[name], first[name], second[name], model[name], error, spread])
    columns = ("", "capture", "replay 1", "replay 2", "predicted", "error (%)", "spread (%)")
    print_table(columns, rows, f"{sum(1 for _ in read(captured))} requests at {speed} times their speed")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=100, help="length of the capture")
    parser.add_argument("--speed", type=float, default=1.5)
    parser.add_argument("--keep", type=Path, help="a new folder for the records")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.keep or Path(scratch), arguments.seconds, arguments.speed)
