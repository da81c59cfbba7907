"""The recorder under agent traffic, and how soon a record shows.

    ./run.sh python -m tests.bench.agents [--sessions 50] [--tokens 100000] [--rate 10]

Interleaved sessions resend their growing history through a sidecar with the tokenizer on. Their text is the
source code of Python's own library, none of it used twice.
"""

import argparse
import json
import os
import statistics
import sysconfig
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import orjson
import psutil

from tests.support.exchanges import answer, assistant, user
from tests.support.servers import llama_tokenizer, sidecar
from tracetap_store.data import read
from tracetap_store.follow import FollowNotice, follow

TURNS = 20
CHARS_PER_TOKEN = 3.7


class Engine(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        body = json.dumps(answer("I will read the next file.")).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    def log_message(self, *_):
        pass


def source_code(chars):
    texts = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).rglob("*.py")):
        if chars > 0 and "site-packages" not in path.parts:
            texts.append(path.read_text(errors="replace"))
            chars -= len(texts[-1])
    return "".join(texts)


def watch(source, shown):
    for item in follow([source], from_start=False):
        if item is not None and not isinstance(item, FollowNotice):
            shown[item["trace_id"]] = time.monotonic()


def send(tap, options):
    """Return when each request's reply ended, by trace id."""
    step = int(options.tokens * CHARS_PER_TOKEN / TURNS)
    text = source_code(step * TURNS * options.sessions)
    histories = [[{"role": "system", "content": "You are a coding agent."}] for _ in range(options.sessions)]
    ended, start = {}, time.monotonic()
    with httpx.Client(timeout=60) as client:
        for number in range(TURNS * options.sessions):
            history = histories[number % options.sessions]
            history.append(user(text[number * step : (number + 1) * step]))
            body = orjson.dumps({"model": "agent", "messages": history})
            time.sleep(max(0, start + number / options.rate - time.monotonic()))
            reply = client.post(f"{tap.url}/v1/chat/completions", content=body).raise_for_status()
            ended[reply.headers["x-trace-id"]] = time.monotonic()
            history.append(assistant("I will read the next file."))
    return ended


def measure(folder, upstream, content, options):
    with sidecar(folder, upstream, "--tokenizer", llama_tokenizer(), "--content", content) as tap:
        (recorder,) = psutil.Process(tap.process.pid).children()
        shown = {"sidecar": {}, "folder": {}}
        for source, times in zip((tap.admin, str(tap.out)), shown.values(), strict=True):
            threading.Thread(target=watch, args=(source, times), daemon=True).start()
        cpu_before, start = sum(recorder.cpu_times()[:2]), time.monotonic()
        ended = send(tap, options)
        time.sleep(1)
        seconds, cpu = time.monotonic() - start, sum(recorder.cpu_times()[:2]) - cpu_before
        memory = [process.memory_info().rss / 1e6 for process in (psutil.Process(tap.process.pid), recorder)]
        lost = tap.metric("tracetap_requests_lost_total")
        tap.process.terminate()
        tap.process.wait()
    lengths = [record["recount"]["prompt_tokens"] for record in read(str(tap.out))]
    disk = sum(path.stat().st_size for path in tap.out.rglob("*.zst"))
    each, last_turn = disk / len(ended), statistics.mean(lengths[-options.sessions :])
    print(f"content {content}: {len(ended)} sent in {seconds:.0f} s, {len(lengths)} written, {lost:.0f} lost")
    print(f"  prompts: mean {statistics.mean(lengths):,.0f} tokens, last turn {last_turn:,.0f}")
    print(f"  recorder: {cpu / seconds:.0%} of a core, {memory[1]:.0f} MB; proxy: {memory[0]:.0f} MB")
    print(f"  disk: {each / 1e3:.1f} KB a request, {each * options.rate * 86400 / 1e9:.1f} GB a day")
    for name, times in shown.items():
        cuts = statistics.quantiles([1000 * (at - ended[trace_id]) for trace_id, at in times.items()], n=100)
        print(f"  tail of the {name}: {len(times)} shown, median {cuts[49]:.0f} ms, p99 {cuts[98]:.0f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=50)
    parser.add_argument("--tokens", type=int, default=100_000)
    parser.add_argument("--rate", type=float, default=10)
    parser.add_argument("--content", nargs="+", default=["scrubbed", "none"])
    options = parser.parse_args()
    os.environ.setdefault("TRACETAP_SECRET", "a benchmark's secret")
    with ThreadingHTTPServer(("127.0.0.1", 0), Engine) as engine, tempfile.TemporaryDirectory() as folder:
        threading.Thread(target=engine.serve_forever, daemon=True).start()
        for content in options.content:
            measure(Path(folder) / content, f"http://127.0.0.1:{engine.server_port}", content, options)


if __name__ == "__main__":
    main()
