import shlex
import signal
import sys
import threading
import webbrowser
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from tracetap.commands.ui import DEFAULT_LISTEN, ListenFlag, WebApp
from tracetap.output import progress, remark
from tracetap_record.plurals import plural

_NEXT_STEPS = (
    ("demo --ui", "an hour of several teams, in a browser"),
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
    ui: Annotated[
        bool,
        typer.Option(
            "--ui",
            help=(
                "Open the web app on an invented hour of traffic with an incident, instead of sending "
                "requests."
            ),
        ),
    ] = False,
    listen: ListenFlag = DEFAULT_LISTEN,
) -> None:
    """Watch invented traffic pass through a sidecar to the simulated engine. It needs no GPU."""
    if ui:
        _open_web_app(out / "teams", listen)
    else:
        _send_traffic(out, requests)


def _open_web_app(folder: Path, listen: str) -> None:
    app = WebApp(listen)  # First, because it names the extra that brings the libraries below.
    from tracetap_lab.demo.simulated import NOTICE, write_demo_capture
    from tracetap_record.times import format_timestamp

    with progress() as update:
        start_s, end_s = write_demo_capture(folder, update).incident_s
    remark(f"{NOTICE} It is in {folder}.")
    since, until = format_timestamp(start_s - 180), format_timestamp(end_s + 240)
    incident = f"{app.url}/timeline?since={since}&until={until}"
    remark(f"The incident: {incident}")
    # In a thread, because a browser that runs in the terminal does not return until it is closed.
    opener = threading.Thread(target=webbrowser.open, args=(incident,), daemon=True)
    app.serve([str(folder)], when_ready=opener.start if sys.stdout.isatty() else str)


def _send_traffic(out: Path, requests: int) -> None:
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
    print(
        f"\nRecorded {plural(requests, 'request')} in {out}, with simulated timings. Scrubbed: "
        f"{kinds}.\n\nTry next:"
    )
    for command, purpose in _NEXT_STEPS:
        print(f"  # {purpose}\n  tracetap {command.format(out=shlex.quote(str(out)), trace=slowest[1])}")
