"""The scrubber's start, memory and speed on new text, on a history it has seen, and on awkward input.

./run.sh python -m tests.bench.scrub [--awkward] [TEXT_FILE...]

Agent traffic is made from Python's standard library: files as a tool reads them, edits as JSON arguments,
listings, search results and the modules' documentation. Prose is from the public data in ../shared. Each text
is scrubbed once, in 4 KB messages, after a tenth of it has filled the caches of words.
"""

import ast
import base64
import json
import random
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import orjson
import psutil
import zstandard

from tests.support.labelled import own_rows
from tests.support.tools import shared
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.keys import Keys

MESSAGE_BYTES, HISTORY_MESSAGES = 4096, 100
LIBRARY = Path(sysconfig.get_path("stdlib"))


def unpacked(name):
    with zstandard.open(shared(f"data/{name}.zst")) as file:
        return file.read().decode()


def messages_of(text):
    data = text.encode()
    return [
        data[at : at + MESSAGE_BYTES].decode(errors="ignore") for at in range(0, len(data), MESSAGE_BYTES)
    ]


def agent_traffic():
    """By size: 60% files read, 15% edits, 15% what commands print, 10% prose."""
    rng, sources = random.Random(0), [path.read_text() for path in sorted(LIBRARY.glob("*.py"))]
    code = messages_of("\n".join(sources))
    printed = subprocess.check_output(["sh", "-c", "ls -lR .; grep -n 'raise ' *.py"], cwd=LIBRARY, text=True)
    prose = "\n".join(ast.get_docstring(ast.parse(source)) or "" for source in sources)
    rng.shuffle(code)
    texts = code[:240] + [json.dumps({"path": "a.py", "new_text": piece}) for piece in code[240:300]]
    texts += rng.sample(messages_of(printed), 60) + messages_of(prose)[:40]
    return rng.sample(texts, len(texts))


def prose():
    sets = (shared(f"pii/{name}.jsonl").read_bytes().splitlines() for name in ("dev", "test"))
    labelled = [json.loads(line) for lines in sets for line in lines]
    chats = json.loads(unpacked("sharegpt_format_glaive_toolcall.json"))
    passages = unpacked("longbench_v1_passage_retrieval_zh_head20.jsonl").splitlines()
    texts = {
        "English chat": [turn["value"] for chat in chats for turn in chat["conversations"]],
        "Chinese encyclopedia": [json.loads(line)["context"] for line in passages],
        "Russian news": [row["text"] for row in labelled if row["source"].startswith("factrueval")],
        "dense in personal data": [row["text"] for row in labelled[::3] if row["source"].startswith("model")],
    }
    return {name: messages_of("\n".join(lines)) for name, lines in texts.items()}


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
    units += [
        "Anna ",
        "Anna Weber, ",
        "王伟",
        "田中さん",
        "राहुल ",
        "1 Elm St, ",
        "rue A 1 ",
        "/home/ovesk/",
        "\x1b[0m",
    ]
    units += ["a+bb+", "aB3dE6gH9j" * 6 + "\n", "A", "Aa-", "市1-1", " tom", "name  phone\n"]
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


def history_ms(scrubber, texts):
    """The least CPU that a turn takes whose 400 KB of messages were all seen before."""
    body, times = orjson.dumps({"messages": [{"role": "user", "content": text} for text in texts]}), []
    for _ in range(20):
        record, start = orjson.loads(body), time.process_time()
        scrubber.record(record)
        times.append(1000 * (time.process_time() - start))
    return min(times)


def print_growth(scrubber):
    print("Speed on 100,000 characters, and time over that for a quarter of them (4 is linear):")
    small, large = awkward_inputs(25_000), awkward_inputs(100_000)
    for name, text in large.items():
        quarter, whole = cpu_s(scrubber, [small[name]]), cpu_s(scrubber, [text])
        print(f"  {name:<28}{megabytes([text]) / whole:6.2f} MB/s {whole / quarter:5.1f}")


def main():
    files = {name: messages_of(Path(name).read_text()) for name in sys.argv[1:] if name != "--awkward"}
    parts = files or {"agent traffic": agent_traffic(), **prose()}
    start, memory = time.process_time(), psutil.Process().memory_info().rss
    from tracetap_capture.scrub import Scrubber
    from tracetap_capture.scrub.rules import RULES

    scrubber = Scrubber(Keys("bench"), ScrubSettings(scrub_cache=0))
    print(f"Start: {time.process_time() - start:.2f} s of CPU")
    if "--awkward" in sys.argv:
        return print_growth(scrubber)
    cpu_s(scrubber, [row["text"] for row in own_rows(held_out=False)])
    for rule in RULES:  # Patterns are compiled on first use.
        list(rule.find("password 1234567 x", 14))
    for texts in parts.values():
        cpu_s(scrubber, texts[::10])
        del texts[::10]
    for name, texts in parts.items():
        print(f"  {name:<28}{megabytes(texts) / cpu_s(scrubber, texts):6.1f} MB/s")
    print(f"Memory without the cache: {(psutil.Process().memory_info().rss - memory) / 1e6:.0f} MB")
    history = next(iter(parts.values()))[:HISTORY_MESSAGES]
    print(f"A history seen before: {history_ms(Scrubber(Keys('bench'), ScrubSettings()), history):.2f} ms")


if __name__ == "__main__":
    main()
