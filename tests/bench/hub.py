"""`hub add` on captured records of 4 KB, then queries on the result.

./run.sh python -m tests.bench.hub [--unscrubbed] [RECORDS ...]      default: 100000 1000000

The segments have manifests, as a sidecar's do. With --unscrubbed they have none, so every record is scrubbed.
"""

import hashlib
import random
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import orjson
import psutil
import zstandard

from tests.support.processes import TRACETAP
from tests.support.records import START_S
from tests.support.tools import ROOT
from tracetap_capture.scrub import RULES_VERSION
from tracetap_record.times import format_timestamp
from tracetap_store.manifest import Manifest

SIDECARS, SEGMENT_RECORDS, REQUESTS_A_SECOND = 4, 20_000, 50
NAME = "flows/bench/chat/2026-03-02"
QUERIES = {
    "one trace id": ["--trace-id", f"{77_777:032x}"],
    "filters": ["--scenario", "code", "--min-input", "1990", "--max-output", "21"],
    "group by": ["SELECT scenario, count(*), avg(prompt_tokens) FROM requests GROUP BY scenario"],
    "ten longest": ["SELECT request_id FROM requests ORDER BY prompt_tokens DESC LIMIT 10"],
}


def write_captures(folder, count, sealed=True):
    """Each prompt and reply is new to the scrubber's cache. Returns the mean size of a record."""
    rng = random.Random(1)
    words = [word for word in Path(random.__file__).read_text().split() if word.isalpha()]
    prose = " ".join(rng.choices(words, k=2_000_000))
    record = orjson.loads((ROOT / "docs/examples/record-full-example.json").read_bytes())
    record |= {"tools": None, "scrubbed": None}
    size = 0

    def text(length):
        start = rng.randrange(len(prose) - length)
        return prose[start : start + length]

    def hashes(count):
        return [f"{rng.getrandbits(64):016x}" for _ in range(count)]

    def line(number):
        prompt, output = rng.randrange(200, 2000), rng.randrange(20, 400)
        usage = {"prompt_tokens": prompt, "completion_tokens": output, "total_tokens": prompt + output}
        varying = {
            "request_id": f"req_{rng.getrandbits(104):026x}",
            "trace_id": f"{number:032x}",
            "instance": f"llm-{number % SIDECARS}",
            "timestamp": format_timestamp(START_S + (number + rng.uniform(0, 200)) / REQUESTS_A_SECOND),
            "arrival_order": number,
            "session_id": f"{number // 400:08x}{number % 100:08x}",
            "scenario": rng.choice(["chat", "code", "summarization"]),
            "messages": [
                {"role": "system", "content": prose[:300]},
                {"role": "user", "content": f"{number} {text(1450)}"},
            ],
            "completion": {"finish_reason": "stop", "content": f"{number} {text(600)}", "usage": usage},
            "prefix": record["prefix"]
            | {"hashes": hashes(7), "reply_hashes": hashes(2), "chunks": hashes(5)},
        }
        return orjson.dumps(record | varying, option=orjson.OPT_APPEND_NEWLINE)

    span = SIDECARS * SEGMENT_RECORDS
    for start in range(0, count, span):
        for sidecar in range(SIDECARS):
            data = b"".join(map(line, range(start + sidecar, min(start + span, count), SIDECARS)))
            stem, packed = f"llm-{sidecar}-{start:09}", zstandard.compress(data, 1)
            (folder / f"{stem}.jsonl.zst").write_bytes(packed)
            if sealed:
                manifest = Manifest(
                    records=data.count(b"\n"),
                    size_bytes=len(packed),
                    sha256=hashlib.sha256(packed).hexdigest(),
                    scrub_rules_version=RULES_VERSION,
                )
                (folder / f"{stem}.manifest.json").write_text(manifest.model_dump_json())
            size += len(data)
    return size / count


def measure(*args):
    """Seconds, CPU seconds, and the most memory that the command and its workers held together."""
    before, started, peak = _children_cpu_s(), time.monotonic(), 0
    process = psutil.Popen([*TRACETAP, *map(str, args)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    while True:
        with suppress(subprocess.TimeoutExpired):
            errors = process.communicate(timeout=0.5)[1]
            break
        with suppress(psutil.Error):
            peak = max(peak, sum(p.memory_info().rss for p in [process, *process.children(recursive=True)]))
    assert process.returncode == 0, errors
    return time.monotonic() - started, _children_cpu_s() - before, peak


def _children_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    for count in [int(word) for word in sys.argv[1:] if word.isdigit()] or (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            captures, hub = Path(folder, "captures"), Path(folder, "hub")
            captures.mkdir()
            size = write_captures(captures, count, sealed="--unscrubbed" not in sys.argv)
            wall_s, cpu_s, peak = measure("hub", "add", captures, "--as", NAME, "--hub", hub)
            print(f"{count:,} records of {size:,.0f} bytes")
            print(f"  add: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {peak / 2**20:,.0f} MB")
            for name, query in QUERIES.items():
                times = sorted(measure("hub", "query", *query, "--hub", hub)[0] for _ in range(3))
                print(f"  query, {name}: {times[1]:.2f} s", flush=True)


if __name__ == "__main__":
    main()
