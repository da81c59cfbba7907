"""How long the web app's screens take on a large capture, and a 2 MB conversation in Chromium.

./run.sh python -m tests.bench.web RECORDS [FOLDER]

With a FOLDER, the records are made once and kept there. They are those of `tests.bench.query chat`.
"""

import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.bench.query import RECORDS_PER_SEGMENT, SEGMENT_S, TURNS, trace_id, write_capture
from tests.support.browser import chromium_page, web_app
from tests.support.records import START_S, make_record
from tests.support.segments import write_segment

CLICK_TO_PAINT = """async ([link, shown]) => {
    const began = performance.now(), frame = () => new Promise(requestAnimationFrame);
    document.querySelector(link).click();
    while (!document.querySelector(shown)) await frame();
    await frame();
    return performance.now() - began;
}"""


def fetch_s(client, path):
    began = time.monotonic()
    while (response := client.get(path)).status_code == 202:
        pass
    assert response.status_code == 200, f"{path}: {response.status_code}"
    return time.monotonic() - began, len(response.content)


def screens(url, count):
    middle_s = round(START_S + count // 2 * SEGMENT_S / RECORDS_PER_SEGMENT["chat"])
    request = f"id={trace_id(count // 2)}&at={middle_s}"
    paths = {
        "overview": "/",
        "timeline, all": "/timeline",
        "timeline, an hour": f"/timeline?since={middle_s}&until={middle_s + 3600}",
        "timeline, a minute": f"/timeline?since={middle_s}&until={middle_s + 60}",
        "its explain, all": "/part/period",
        "its explain, a minute": f"/part/period?since={middle_s}&until={middle_s + 60}",
        "requests": "/requests",
        "requests, sorted, page 200": "/requests?sort=-ttft_ms&page=200",
        "lookup by trace id": f"/requests?trace_id={trace_id(count // 2)}",
        "a request": f"/request?{request}",
        "its explain": f"/part/explain?{request}",
        "sessions": "/sessions",
        "a session": f"/session?id={count // 2 // TURNS:016x}",
        "usage": "/usage",
        "cache": "/cache",
    }
    with httpx.Client(base_url=url, timeout=600) as client:
        print(f"{'the first screen':30}{fetch_s(client, '/')[0]:6.2f} s", flush=True)
        for name, path in paths.items():
            times_s, sizes = zip(*(fetch_s(client, path) for _ in range(3)), strict=True)
            print(f"{name:30}{statistics.median(times_s):6.2f} s, {sizes[0] >> 10:4} KB", flush=True)


def long_conversation(folder):
    dice = random.Random(1)
    words = ["".join(dice.choices("etaoinshrdlu", k=6)) for _ in range(3000)]
    turns = [" ".join(dice.choices(words, k=715)) for _ in range(401)]
    messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(turns)]
    folder.mkdir()
    write_segment(folder, [make_record(messages=messages)])
    with web_app(folder.parent, "ui", folder) as url, chromium_page() as page:
        page.goto(f"{url}/requests")
        for name, link, shown in (
            ("a 2 MB conversation", "tbody a", "#history"),
            ("its whole history", "#history summary", "#history article"),
        ):
            took_s = page.evaluate(CLICK_TO_PAINT, [link, shown]) / 1000
            print(f"{name:30}{took_s:6.2f} s, in Chromium", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        capture, records = Path(sys.argv[2] if sys.argv[2:] else Path(scratch, "chat")), int(sys.argv[1])
        if not any(capture.glob("*")):
            write_capture(capture, "chat", records)
        with web_app(Path(scratch), "ui", capture) as address:
            screens(address, records)
        long_conversation(Path(scratch, "long"))
