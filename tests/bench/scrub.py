"""The scrubber's start-up, its speed on mixed text with the cache off, and its growth on awkward input.

./run.sh python -m tests.bench.scrub [TEXT_FILE...]

Without files, the text is 36% Python from the standard library, and from the public data in ../shared 30%
English chat, 22% Chinese and 11% Russian prose, and 1% texts that are dense in personal data.
"""

import base64
import json
import random
import sys
import sysconfig
import time
from pathlib import Path

import zstandard

from tests.support.tools import shared
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.keys import Keys

TOTAL_BYTES, MESSAGE_BYTES = 5_000_000, 4096
REPEATS = 5


def unpacked(name):
    with zstandard.open(shared(f"data/{name}.zst")) as file:
        return file.read().decode()


def messages_of(text, share):
    """Pieces of 4 KB that make up this share of the whole. A short text is gone through again."""
    data = text.encode()
    wanted = int(TOTAL_BYTES * share)
    data *= wanted // len(data) + 1
    return [data[at : at + MESSAGE_BYTES].decode(errors="ignore") for at in range(0, wanted, MESSAGE_BYTES)]


def mixed_text():
    labelled = [json.loads(line) for line in shared("pii/dev.jsonl").read_bytes().splitlines()]
    chats = json.loads(unpacked("sharegpt_format_glaive_toolcall.json"))
    passages = unpacked("longbench_v1_passage_retrieval_zh_head20.jsonl").splitlines()
    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    parts = {
        "Python": (0.36, [path.read_text() for path in modules]),
        "English": (0.30, [turn["value"] for chat in chats for turn in chat["conversations"]]),
        "Chinese": (0.22, [json.loads(line)["context"] for line in passages]),
        "Russian": (0.11, [row["text"] for row in labelled if row["source"].startswith("factrueval")]),
        "dense": (0.01, [row["text"] for row in labelled[::3] if row["source"].startswith("model")]),
    }
    return {name: messages_of("\n".join(texts), share) for name, (share, texts) in parts.items()}


def awkward_inputs(size):
    rng = random.Random(0)
    units = [
        "1",
        "1 ",
        "12.5, ",
        "a",
        "@",
        "a@b.co ",
        "\\",
        "\\u4e2d",
        "%41",
        '"',
        "password ",
        "password=",
        "sk-",
    ]
    units += ["eyJabcde", "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq", "name,phone\n", "<EMAIL_00000000>"]
    inputs = {repr(unit)[:24]: unit * (size // len(unit)) for unit in [*units, "路1号", "Mr ", "１"]}
    noise = rng.randbytes(size)
    return inputs | {"base64": base64.b64encode(noise).decode()[:size], "hex": noise.hex()[:size]}


def cpu_s(scrubber, texts):
    start = time.process_time()
    for text in texts:
        scrubber.text(text)
    return time.process_time() - start


def megabytes(texts):
    return sum(len(text.encode()) for text in texts) / 1e6


def print_speeds(scrubber, parts):
    seconds = {name: min(cpu_s(scrubber, texts) for _ in range(REPEATS)) for name, texts in parts.items()}
    for name, texts in parts.items():
        print(f"  {name:<28}{megabytes(texts) / seconds[name]:6.1f} MB/s")
    print(f"  {'all':<28}{sum(map(megabytes, parts.values())) / sum(seconds.values()):6.1f} MB/s")


def main():
    start = time.process_time()
    from tracetap_capture.scrub import Scrubber

    scrubber = Scrubber(Keys("bench"), ScrubSettings(scrub_cache=0))
    print(f"Start: {time.process_time() - start:.2f} s of CPU")
    files = {name: messages_of(Path(name).read_text(), 1 / len(sys.argv[1:])) for name in sys.argv[1:]}
    parts = files or mixed_text()
    print(f"4 KB messages, cache off, best of {REPEATS}:")
    print_speeds(scrubber, parts)

    rng = random.Random(0)
    terms = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(7, 16))) for _ in range(100_000)]
    start = time.process_time()
    with_terms = Scrubber(Keys("bench"), ScrubSettings(scrub_cache=0, scrub_terms=terms))
    print(f"With 100,000 terms, which take {time.process_time() - start:.2f} s to load:")
    print_speeds(with_terms, parts)

    print(
        "Awkward input: speed on 200,000 characters, and time over that for a quarter of them (4 is linear):"
    )
    small, large = awkward_inputs(50_000), awkward_inputs(200_000)
    for name, text in large.items():
        quarter, whole = cpu_s(scrubber, [small[name]]), cpu_s(scrubber, [text])
        print(f"  {name:<28}{megabytes([text]) / whole:6.1f} MB/s {whole / quarter:5.1f}")


if __name__ == "__main__":
    main()
