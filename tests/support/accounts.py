"""The sidecar's account of its requests, and faults to put it to the test."""

import hashlib
import json
import textwrap
from collections import Counter

import httpx
import psutil

from tests.support.processes import wait_for

_http = httpx.Client(timeout=120)


def ask(tap, text="Hello there.", **fields):
    """One chat request, which must be served whatever the recorder's state."""
    headers = fields.pop("headers", None)
    body = {"model": "m", "messages": [{"role": "user", "content": text}], "max_tokens": 3, **fields}
    reply = _http.post(f"{tap.url}/v1/chat/completions", json=body, headers=headers)
    assert reply.status_code == 200, reply.text
    return reply


def recorder_of(tap):
    (recorder,) = psutil.Process(tap.process.pid).children()
    return recorder


def lost(tap, reason):
    return tap.metric("tracetap_requests_lost_total", reason=reason)


def at_rest(tap, seen):
    """Wait until each of that many requests has met its fate, and return the counts from the metrics."""
    names = {"written": "records_written", "left_out": "requests_left_out", "lost": "requests_lost"}

    def fates():
        counts = {fate: tap.metric(f"tracetap_{name}_total") for fate, name in names.items()}
        return sum(counts.values()) >= seen and counts

    counts = wait_for(fates, f"the fates of {seen} requests")
    assert sum(counts.values()) == tap.metric("tracetap_requests_seen_total") == seen
    assert tap.metric("tracetap_buffer_bytes") == 0
    return counts


def manifests(folder):
    """All manifests, each checked against its segment. Nothing may be left open."""
    found = []
    for path in sorted(folder.rglob("*.manifest.json")):
        manifest = json.loads(path.read_text())
        data = path.with_name(manifest["segment"]).read_bytes()
        assert (manifest["sha256"], manifest["size_bytes"]) == (hashlib.sha256(data).hexdigest(), len(data))
        found.append(manifest)
    assert sum(path.is_file() for path in folder.rglob("*")) == 2 * len(found)
    return found


def manifest_totals(folder):
    """Such as {"seen": 3, "written": 2, "disk_full": 1}."""
    totals = Counter()
    for manifest in manifests(folder):
        counts = manifest["counts"]
        assert counts["seen"] == counts["written"] + sum((counts["left_out"] | counts["lost"]).values())
        totals.update(counts["left_out"] | counts["lost"], seen=counts["seen"], written=counts["written"])
    return dict(totals)


def sabotage(folder, code):
    """The environment in which the recorder runs this code first."""
    (folder / "sabotage").mkdir()
    guard = "import sys\nif 'tracetap_exporters.recorder_main' in sys.orig_argv:\n"
    (folder / "sabotage/sitecustomize.py").write_text(guard + textwrap.indent(textwrap.dedent(code), "    "))
    return {"PYTHONPATH": str(folder / "sabotage")}
