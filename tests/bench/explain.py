"""How long `tracetap explain` takes on a day of captures.

./run.sh python -m tests.bench.explain [FOLDER]      with a FOLDER, the day is made once and kept there
"""

import random
import resource
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path

from tests.support.processes import tracetap
from tests.support.records import START_S, make_record
from tracetap_record.times import format_timestamp
from tracetap_store.jsonl import encode_record
from tracetap_store.manifest import Manifest
from tracetap_store.segment_format import SEALED, new_stem, write_lines
from tracetap_store.store import FolderStore, Segment

DAY_S, SEGMENT_S, REPLICAS, PER_SEGMENT = 86_400, 300, 4, 750  # 10 requests a second
SLOW_AT_S, SLOW_TRACE = 50_100, "51" * 16


def records(replica, start_s, dice, texts):
    for index in range(PER_SEGMENT):
        at_s = start_s + SEGMENT_S * index / PER_SEGMENT
        is_slow = (replica, at_s) == (0, SLOW_AT_S)
        prompt, output = dice.randrange(200, 1000), dice.randrange(20, 200)
        phases = {
            "queue_delay_ms": 9000 if is_slow else 2,
            "prefill_dur_ms": prompt / 10,
            "decode_dur_ms": 10 * output,
        }
        yield make_record(
            int(at_s * 10) * REPLICAS + replica,
            at_s,
            prompt,
            output,
            trace_id=SLOW_TRACE if is_slow else dice.randbytes(16).hex(),
            session_id=f"{int(at_s) // 600:08x}{dice.randrange(1000):08x}",
            instance=f"llm-{replica}",
            messages=[{"role": "user", "content": dice.choice(texts)}],
            timing={"e2e_ms": sum(phases.values()) + 3},
            server_metrics=phases,
        )


def write_day(folder):
    dice, store = random.Random(1), FolderStore(folder)
    words = ["".join(dice.choices("etaoinshrdlu", k=dice.randint(2, 9))) for _ in range(3000)]
    texts = [" ".join(dice.choices(words, k=300)) for _ in range(5000)]
    for start_s in range(0, DAY_S, SEGMENT_S):
        for replica in range(REPLICAS):
            stem = new_stem(
                datetime.fromtimestamp(START_S + start_s, UTC), f"llm-{replica}", start_s // SEGMENT_S
            )
            (path := folder / (stem + SEALED)).parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                contents = write_lines(file, map(encode_record, records(replica, start_s, dice, texts)))
            store.write_manifest(Segment(stem + SEALED, 0), contents.describe(Manifest()))


def measure(folder):
    if not any(folder.glob("*")):
        write_day(folder)
    segments = FolderStore(folder).segments()
    size_mb = sum(segment.size for segment in segments) / 1e6
    print(
        f"{len(segments) * PER_SEGMENT:,} records in {len(segments):,} segments, {size_mb:.0f} MB compressed"
    )
    for name, flags in {
        "with a hint": ["--around", format_timestamp(START_S + SLOW_AT_S + 400)],
        "without": [],
    }.items():
        began = time.monotonic()
        assert "A backlog" in tracetap("explain", SLOW_TRACE, folder, *flags).stdout
        peak_mb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        print(f"{name}: {time.monotonic() - began:.1f} s, {peak_mb:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch))
