"""Fit a profile on light runs of real vLLM, and predict the heavier ones. Needs the public runs.

Prints the table of docs/simulator.md. Each figure comes from `tracetap calibrate` and `tracetap simulate`.
"""

import argparse
import json
import math
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np

from tests.support.processes import tracetap
from tests.support.tools import shared
from tracetap import read
from tracetap_record import fields

SUSTAINED_TTFT_MS = 2000  # A rate is sustainable while p95 TTFT stays under this.
SCOUT_KV_TOKENS = 1_000_000  # Not recorded, and never reached: the heaviest run holds about 230,000.


def rate_of(path):
    return float(path.name.removeprefix("rate-").removesuffix(".jsonl.zst"))


def runs_in(name):
    return sorted(shared(f"data/loads/{name}").iterdir(), key=rate_of)


def figures(path):
    """Mean time per token, mean total time and p95 TTFT, in milliseconds."""
    records = list(read(path))
    tpots = [ms for record in records if (ms := fields.tpot_ms(record)) is not None]
    ttfts, totals = ([measure(record) for record in records] for measure in (fields.ttft_ms, fields.e2e_ms))
    return np.array([np.mean(tpots), np.mean(totals), np.percentile(ttfts, 95)])


def sustainable_rate(rates, ttfts_ms):
    """Interpolated on the logarithm of TTFT. None if no run passes the limit."""
    for (low, low_ms), (high, high_ms) in pairwise(zip(rates, ttfts_ms, strict=True)):
        if high_ms > SUSTAINED_TTFT_MS:
            return low + (high - low) * math.log(SUSTAINED_TTFT_MS / low_ms) / math.log(high_ms / low_ms)
    return None


def calibrated(profile, runs, *flags):
    return json.loads(tracetap("calibrate", *runs, "--out", profile, *flags, "--json").stdout)["profiles"][0]


def predict(folder, name, fitted, kv_tokens, replicas=1):
    runs, profile, out = runs_in(name), folder / "profile.json", folder / "out.jsonl"
    calibrated(profile, runs[:fitted], "--kv-tokens", kv_tokens, "--replicas", replicas)
    print(f"\n{name}, {kv_tokens:,} KV tokens")
    ttfts_ms = []
    for run in runs:
        tracetap("simulate", run, "--profile", profile, "--replicas", replicas, "--out", out)
        measured, predicted = figures(run), figures(out)
        ttfts_ms.append((measured[2], predicted[2]))
        errors = " | ".join(f"{error:+.1%}" for error in predicted / measured - 1)
        print(
            f"| {rate_of(run):g}{'*' * (run in runs[:fitted])} | {measured[2]:,.0f} | {errors} |", flush=True
        )
    rates = [sustainable_rate(list(map(rate_of, runs)), side) for side in zip(*ttfts_ms, strict=True)]
    print("sustainable rate, measured and predicted:", *(f"{rate:.3f}" if rate else "-" for rate in rates))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fitted", type=int, default=2, help="How many of the lightest runs to fit.")
    parser.add_argument(
        "--kv-tokens", type=int, help="The 70B's. Default: inferred from its three lightest runs."
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, single = Path(scratch), "llama70b-a100-tp2"
        kv_tokens = given.kv_tokens or calibrated(folder / "kv.json", runs_in(single)[:3])["kv_tokens"]
        print("| rate | measured p95 TTFT (ms) | time per token | total time | p95 TTFT |")
        predict(folder, single, given.fitted, kv_tokens)
        predict(folder, f"{single}-two-replicas", given.fitted, kv_tokens, replicas=2)
        predict(folder, "llama4-scout-h100-tp4", given.fitted, SCOUT_KV_TOKENS)
