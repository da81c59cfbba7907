"""A scrubber for tests, and the public labelled set's verdict on `tracetap scrub`."""

import json
import subprocess
import sys

from tests.support.processes import tracetap
from tests.support.tools import shared
from tracetap_capture.scrub import PLACEHOLDER, Scrubber
from tracetap_capture.settings.scrub import ScrubSettings
from tracetap_record.keys import Keys


def new_scrubber(secret="a secret", names=False, **settings):
    return Scrubber(Keys(secret), ScrubSettings(**settings), names)


def kinds_only(text):
    """`<EMAIL>` for each `<EMAIL_3fa2c19b>`."""
    return PLACEHOLDER.sub(r"<\g<kind>>", text)


def scores(folder, *flags):
    """Recall by kind, and `no_span_changed`, as the set's own scorer counts them."""
    labelled, scrubbed = shared("pii/dev.jsonl"), folder / "scrubbed.txt"
    texts = [json.dumps(json.loads(line)["text"]) for line in labelled.read_bytes().splitlines()]
    scrubbed.write_text(tracetap("scrub", "--jsonl", *flags, input="\n".join(texts), timeout=1500).stdout)
    table = subprocess.check_output([sys.executable, shared("pii/score.py"), labelled, scrubbed], text=True)
    rows = (line.replace("/", " ").split() for line in table.splitlines())
    return {kind: int(count) / int(total) for kind, count, total, _ in rows}
