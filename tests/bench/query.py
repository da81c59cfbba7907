"""How long questions take, against DuckDB scanning the same segments for the same answer.

./run.sh python -m tests.bench.query chat|agent RECORDS [FOLDER]

Chat records take 4 KB and agent records 400 KB. With a FOLDER, they are made once and kept there.
Each later question is asked five times, and the median is shown.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

import orjson

from tests.support.records import START_S
from tests.support.tools import ROOT
from tracetap_record.times import format_timestamp
from tracetap_store.jsonl import encode_record
from tracetap_store.manifest import Manifest
from tracetap_store.segment_format import SEALED, new_stem, write_lines
from tracetap_store.store import FolderStore, Segment

RECORDS_PER_SEGMENT = {"chat": 3334, "agent": 200}
SEGMENT_S, TURNS = 300, 20
EXAMPLE = orjson.loads((ROOT / "docs/examples/record-full-example.json").read_bytes())
QUESTION = "SELECT model, count(*) AS n, quantile_cont({}, 0.95) AS p95 FROM {} GROUP BY 1 ORDER BY 1"
SCAN = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())"


def trace_id(number):
    return random.Random(number).randbytes(16).hex()


def record(kind, number, dice, texts):
    """The full example record, with its own ids, numbers and text."""
    session, turn = divmod(number, TURNS)
    if kind == "agent":  # A long history, and a little more in each turn.
        said = [texts[(session * 211 + index) % len(texts)] for index in range(200 + turn)]
    else:
        said = [dice.choice(texts)]
    prompt, output, ttft_ms = dice.randrange(200, 1000), dice.randrange(20, 200), dice.uniform(20, 900)
    usage = {"prompt_tokens": prompt, "completion_tokens": output, "cached_tokens": prompt // 2}
    phases = {"queue_delay_ms": ttft_ms / 3, "prefill_dur_ms": ttft_ms / 2, "decode_dur_ms": output * 9.5}
    return EXAMPLE | {
        "request_id": f"req_{dice.randbytes(13).hex()}",
        "trace_id": trace_id(number),
        "timestamp": format_timestamp(START_S + number * SEGMENT_S / RECORDS_PER_SEGMENT[kind]),
        "arrival_order": number,
        "session_id": f"{session:016x}",
        "model": f"model-{number % 3}",
        "labels": {"team": f"team-{session % 4}"},
        "messages": [{"role": "user", "content": text} for text in said],
        "completion": EXAMPLE["completion"] | {"usage": usage},
        "timing": EXAMPLE["timing"]
        | {"ttft_ms": round(ttft_ms, 1), "e2e_ms": round(ttft_ms + output * 10, 1)},
        "server_metrics": EXAMPLE["server_metrics"] | {name: round(ms, 1) for name, ms in phases.items()},
    }


def write_capture(folder, kind, count):
    dice, store, size = random.Random(1), FolderStore(folder), RECORDS_PER_SEGMENT[kind]
    words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(2, 9))) for _ in range(3000)]
    texts = [" ".join(dice.choices(words, k=290)) for _ in range(1000)]
    for index, first in enumerate(range(0, count, size)):
        stem = new_stem(datetime.fromtimestamp(START_S + index * SEGMENT_S, UTC), "llm-0", index)
        (path := folder / (stem + SEALED)).parent.mkdir(parents=True, exist_ok=True)
        records = (record(kind, number, dice, texts) for number in range(first, min(first + size, count)))
        with path.open("wb") as file:
            contents = write_lines(file, map(encode_record, records))
        store.write_manifest(Segment(stem + SEALED, 0), contents.describe(Manifest(segment=path.name)))


def run(*arguments):
    """Wall seconds, CPU seconds and MB."""
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def timed(name, *arguments, times=1):
    wall_s, cpu_s, megabytes = sorted(run(*arguments) for _ in range(times))[times // 2]
    print(f"{name:28}{wall_s:6.2f} s, {cpu_s:6.2f} s of CPU, {megabytes:4} MB", flush=True)


def measure(folder, kind, count):
    if not any(folder.glob("*")):
        write_capture(folder, kind, count)
    for table in folder.rglob(".*"):
        table.unlink()
    segments = f"read_json('{folder}/*/*{SEALED}')"
    timed("DuckDB on the segments", "-c", SCAN, QUESTION.format("timing.ttft_ms", segments))
    question = ("sql", QUESTION.format("ttft_ms", "requests"), folder)
    timed("first question", "-m", "tracetap", *question)
    ask_again(folder, count, question)


def ask_again(folder, count, question):
    for name, arguments in {
        "the same again": question,
        "one record by trace id": ("tail", folder, "--no-follow", "--trace-id", trace_id(count // 2)),
        "explain": ("explain", trace_id(count // 2), folder),
        "top": ("top", folder, "--json"),
        "usage": ("usage", folder),
        "report": ("report", folder, "--by", "team"),
        "report --json": ("report", folder, "--by", "team", "--json"),
    }.items():
        timed(name, "-m", "tracetap", *arguments, times=5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[3] if sys.argv[3:] else scratch), sys.argv[1], int(sys.argv[2]))
