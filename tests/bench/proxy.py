"""tracetap against a direct connection, nginx, mitmdump and LiteLLM. See docs/performance.md.

./run.sh python -m tests.bench.proxy [ROW...] [--rounds N] [--no-litellm] [--soak-requests N]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.bench.traffic import contenders, heavy, load, rows
from tests.support.processes import free_port, running
from tests.support.tools import ROOT

ROWS = rows.ROWS | heavy.ROWS


class Bench:
    EVERYONE = ("direct", "nginx", "mitmdump", "LiteLLM", "tracetap")

    def __init__(self, options, stack):
        self.rounds, self.soak_requests = options.rounds, options.soak_requests
        self._absent = {"LiteLLM"} if options.no_litellm else set()
        self._stack, self._running = stack, {}
        self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._engine = free_port()
        command = [sys.executable, "-m", "tests.bench.traffic.engine", self._engine]
        ready_url = f"http://127.0.0.1:{self._engine}/version"
        stack.enter_context(
            running(command, self._folder / "engine.log", ready_url, {"PYTHONPATH": str(ROOT)})
        )

    def interleaved(self, measure, names, streams=True, once=("LiteLLM",)):
        """Each contender's figure in each round. Those that take minutes run only once."""
        present = {name: self._shared(name, streams) for name in names if name not in self._absent}
        figures = defaultdict(list)
        for _ in range(self.rounds):
            for name, contender in present.items():
                if name not in once or not figures[name]:
                    figures[name].append(measure(contender))
                    contender.settle()
                    print(f"  {name}: {figures[name][-1]:.2f}", file=sys.stderr)
        assert not present["tracetap"].unrecorded(), "tracetap left work undone"
        return figures

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self._folder))

    def fresh_tracetap(self, *flags):
        return self._warmed(lambda folder, engine: contenders.tracetap(folder, engine, *flags))

    def _shared(self, name, streams):
        start = getattr(contenders, "streaming_mitmdump" if name == "mitmdump" and streams else name.lower())
        if start not in self._running:
            self._running[start] = self._stack.enter_context(self._warmed(start))
        return self._running[start]

    @contextmanager
    def _warmed(self, start):
        with start(self.new_folder(), self._engine) as contender:
            load.in_turn(contender.port, [load.request(), load.request(events=5, rate=1000)] * 5)
            contender.settle()
            yield contender


def figure(value):
    return (
        ""
        if value is None
        else f"{value:,.0f}"
        if abs(value) >= 100
        else f"{value:.{1 if abs(value) >= 3 else 2}f}"
    )


def cells(line):
    if isinstance(line.figures, str):
        results = [line.figures]
    else:
        results = [figure(line.figures.get(name)) for name in Bench.EVERYONE]
        if len(line.spread) > 1:
            results[-1] += f" ({figure(min(line.spread))} to {figure(max(line.spread))})"
    return [line.measure, *results, line.target, "yes" if line.met else "**no**"]


def print_tables(lines):
    for columns, kind in ((Bench.EVERYONE, dict), (["tracetap"], str)):
        if body := [cells(line) for line in lines if isinstance(line.figures, kind)]:
            head = ["Measure", *columns, "Target", "Met"]
            for row in (head, ["---"] * len(head), *body):
                print("|", " | ".join(row), "|")
            print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"default: all of {', '.join(ROWS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-litellm", action="store_true")
    parser.add_argument("--soak-requests", type=int, default=200_000)
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row {unknown.pop()}: choose from {', '.join(ROWS)}")
    for installer in ["nginx"] if options.no_litellm else ["nginx", "litellm"]:
        subprocess.run([ROOT / f".ci/install/{installer}.sh"], check=True, stdout=sys.stderr)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    lines = []
    with ExitStack() as stack:
        bench = Bench(options, stack)
        try:
            for name in options.rows or ROWS:
                print(f"{time.strftime('%X')} {name}...", file=sys.stderr)
                lines += ROWS[name](bench)
        finally:
            print_tables(lines)


if __name__ == "__main__":
    main()
