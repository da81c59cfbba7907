"""The rows of the benchmark's tables. Each takes the `Bench` and yields `Line`s."""

import statistics
import sys
import time
from dataclasses import dataclass, field

from tests.bench.traffic import load

MB = 10**6
EVENTS = 300


@dataclass
class Line:
    measure: str
    figures: dict[str, float] | str  # by contender, or about tracetap alone
    target: str
    met: bool
    spread: list[float] = field(default_factory=list)  # tracetap's figure in each round


def compared(measure, rounds, target, met):
    medians = {name: statistics.median(figures) for name, figures in rounds.items()}
    return Line(measure, medians, target, met(medians), rounds["tracetap"])


def p99(values):
    return statistics.quantiles(values, n=100)[98]


def cpu(bench):
    def microseconds_per_event(contender):
        before_s = contender.cpu_s()
        load.streams(contender.port, 128, EVENTS, rate=60)
        return (contender.cpu_s() - before_s) / (128 * EVENTS) * 1e6

    def met(of):
        return of["tracetap"] <= min(2 * of["nginx"], of.get("LiteLLM", float("inf")) / 10)

    rounds = bench.interleaved(microseconds_per_event, ["nginx", "mitmdump", "LiteLLM", "tracetap"])
    measure = "CPU per event, µs (128 streams of 300 events, 4 KB prompts)"
    yield compared(measure, rounds, "at most 2× nginx and a tenth of LiteLLM", met)


def latency(bench):
    def median_ms(contender):
        return statistics.median(load.in_turn(contender.port, [load.request() for _ in range(300)]))

    rounds = bench.interleaved(median_ms, bench.EVERYONE, streams=False)
    measure = "Median latency of a plain request, ms"
    yield compared(measure, rounds, "at most 4× nginx", lambda of: of["tracetap"] <= 4 * of["nginx"])


def _gap_ms(contender, beside=()):
    return p99(load.streams(contender.port, 300, events=150, rate=30, beside=beside))


def gaps(bench):
    rounds = bench.interleaved(_gap_ms, bench.EVERYONE, once=["mitmdump", "LiteLLM"])
    measure = "p99 gap between events, ms (300 streams at 30 a second)"
    yield compared(measure, rounds, "within 5 ms of nginx", lambda of: of["tracetap"] <= of["nginx"] + 5)


def big_prompts(bench):
    def growth_ms(contender):
        prompts = [load.request(MB, events=10, rate=30) for _ in range(5)]
        without = _gap_ms(contender)
        contender.settle()
        return _gap_ms(contender, prompts) - without

    rounds = bench.interleaved(growth_ms, ["tracetap"])
    measure = "Growth of that gap with a 1 MB prompt each second, ms"
    yield compared(measure, rounds, "under 5 ms", lambda of: of["tracetap"] < 5)


def _cost(bench, work):
    """CPU seconds, peak megabytes and unrecorded requests of `work(port)` on a new sidecar."""
    with bench.fresh_tracetap() as tracetap:
        before_s = tracetap.cpu_s()
        work(tracetap.port)
        return tracetap.cpu_s() - before_s, tracetap.peak_mb(), tracetap.unrecorded()


def thousand(bench):
    _, peak_mb, missing = _cost(bench, lambda port: load.streams(port, 1000, EVENTS, rate=30))
    result = f"all served, {1000 - missing:,} recorded, peak {peak_mb:.0f} MB"
    yield Line(
        "1,000 streams of 300 events", result, "all recorded, under 400 MB", not missing and peak_mb < 400
    )


def scaling(bench):
    works = {
        "prompt (100 KB to 1 MB)": lambda port, n: load.in_turn(
            port, [load.request(n * MB // 10) for _ in range(30)]
        ),
        "reply (300 to 3,000 events)": lambda port, n: load.streams(port, 32, n * EVENTS, rate=300),
        "streams (50 to 500)": lambda port, n: load.streams(port, n * 50, EVENTS, rate=40),
    }
    for name, work in works.items():
        small, large = (_cost(bench, lambda port, n=n, work=work: work(port, n)) for n in (1, 10))
        cpu_ratio, memory_ratio = large[0] / small[0], large[1] / small[1]
        result = f"{cpu_ratio:.1f}× the CPU; peak {small[1]:.0f} to {large[1]:.0f} MB"
        met = max(cpu_ratio, memory_ratio) <= 10 and not large[2]
        yield Line(f"Ten times the {name}", result, "at most 10× each", met)


def soak(bench):
    tenth, memory_mb = bench.soak_requests // 10, []
    with bench.fresh_tracetap() as tracetap:
        for _ in range(10):
            load.in_turn(tracetap.port, (load.request(400) for _ in range(tenth)), connections=8)
            tracetap.settle()
            memory_mb.append(tracetap.memory_mb())
            print("  MB:", *(each.memory_info().rss >> 20 for each in tracetap.processes()), file=sys.stderr)
        missing = tracetap.unrecorded()
    warm, middle, last = memory_mb[1], memory_mb[4], memory_mb[9]
    result = (
        f"{warm:.0f} MB after a fifth, {middle:.0f} after half, {last:.0f} at the end; {missing:,} unrecorded"
    )
    yield Line(
        f"{10 * tenth:,} requests",
        result,
        "flat (within 5% from half way)",
        last <= 1.05 * middle and not missing,
    )


def size(bench):
    ready_s, idle_mb = [], []
    for _ in range(bench.rounds):
        with bench.fresh_tracetap() as tracetap:
            time.sleep(2)
            ready_s.append(tracetap.ready_s)
            idle_mb.append(tracetap.memory_mb())
    ready, idle = statistics.median(ready_s), statistics.median(idle_mb)
    yield Line("From start to ready", f"{ready:.1f} s", "under 3 s", ready < 3)
    yield Line("Idle memory of both processes", f"{idle:.0f} MB", "under 200 MB", idle < 200)


ROWS = {row.__name__: row for row in (cpu, latency, gaps, big_prompts, thousand, scaling, soak, size)}
