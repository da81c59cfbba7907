import shlex
import signal
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from tracetap.output import remark

_NEXT_STEPS = (
    ("tail {out} --no-follow --where 'queue_delay_ms > 50'", "filter the capture"),
    ("explain {trace} {out}", "why was the slowest request slow?"),
    ("report {out} --html report.html", "plots, in one file"),
    ("simulate {out} --policy static,fcfs,sjf", "what would another scheduler do?"),
    ("run --upstream http://127.0.0.1:8000", "record your own engine"),
)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the demo's records.")] = Path(
        "demo-captures"
    ),
    requests: Annotated[
        int, typer.Option(min=1, max=100_000, metavar="N", help="How many requests to send.")
    ] = 24,
) -> None:
    """Watch invented traffic pass through a sidecar to the simulated engine. It needs no GPU."""
    from tracetap.views.stream import RecordPrinter
    from tracetap_lab.demo.live import run_demo
    from tracetap_record.fields import ttft_ms

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped too.
    remark("Starting the simulated engine and a sidecar...", "dim")
    printer, scrubbed, slowest = RecordPrinter(text=True), Counter[str](), (0.0, "")
    with closing(run_demo([sys.executable, "-m", "tracetap"], out, requests)) as records:
        for record in records:
            printer.show(record)
            scrubbed.update(record.get("scrubbed") or {})
            slowest = max(slowest, (ttft_ms(record) or 0, record.get("trace_id") or ""))
    kinds = ", ".join(f"{count} {kind}" for kind, count in scrubbed.most_common())
    print(f"\nRecorded {requests} requests in {out}, with simulated timings. Scrubbed: {kinds}.\n\nTry next:")
    for command, purpose in _NEXT_STEPS:
        print(f"  # {purpose}\n  tracetap {command.format(out=shlex.quote(str(out)), trace=slowest[1])}")
